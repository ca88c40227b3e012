"""One line an event, for a terminal or as JSON."""

import json
import logging
import re
import sys
import traceback
from datetime import datetime

from app.core.records import AttemptRecord, Outcome, Trace

FORMATS = ("text", "json")
BARE_VALUE = re.compile(r"[\w./:@+-]+", re.ASCII)

logger = logging.getLogger("failwise")


def log(event: str, level: int = logging.INFO, *, trace: bool = False, **fields: object) -> None:
    logger.log(level, event, exc_info=trace, extra={"fields": fields})


def configure(style: str) -> None:
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False  # never shown, and not free
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonLines() if style == "json" else TextLines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logger.setLevel(logging.INFO)


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created).astimezone().isoformat(timespec="milliseconds")
        head = {"time": moment, "level": record.levelname.lower(), "event": record.getMessage()}
        return json.dumps(head | _fields(record), default=str)


class TextLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = "".join(f" {name}={_quoted(str(value))}" for name, value in _fields(record).items())
        moment = self.formatTime(record, "%Y-%m-%d %H:%M:%S")
        return f"{moment} {record.levelname:<7} {printable(record.getMessage())}{fields}"


def printable(text: str) -> str:
    """Foreign text can neither start a line nor steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _quoted(value: str) -> str:
    return value if BARE_VALUE.fullmatch(value) else printable(json.dumps(value, ensure_ascii=False))


def _fields(record: logging.LogRecord) -> dict[str, object]:
    fields = {name: value for name, value in getattr(record, "fields", {}).items() if value not in (None, "")}
    if record.exc_info and (error := record.exc_info[1]):
        # An exception's own text can quote a prompt or a key, so only its type and place are told.
        frames = traceback.extract_tb(error.__traceback__)[-6:]
        fields |= {"error": type(error).__name__, "at": " < ".join(f"{f.filename}:{f.lineno}" for f in frames[::-1])}
    return fields


class RequestLog:
    def attempt_ended(self, trace: Trace, attempt: AttemptRecord) -> None:
        verdict = attempt.verdict
        judged = {"reason": verdict.reason, "cause": verdict.cause, "rule": verdict.rule} if verdict else {}
        fields = {
            "request_id": trace.id,
            "task": trace.task,
            "attempt": attempt.number,
            "backend": attempt.backend,
            "model": attempt.model,
            "result": attempt.result,
            "seconds": round(attempt.seconds, 3),
            "status": attempt.status,
            **judged,
            "then": attempt.then,
            "compressed": trace.compressed,
            "note": attempt.note,
            "detail": verdict and verdict.message,
        }
        logger.log(logging.WARNING if verdict else logging.INFO, "attempt", extra={"fields": fields})

    def request_ended(self, trace: Trace) -> None:
        if trace.outcome in (Outcome.FAILED, Outcome.REJECTED):
            event = f"request {trace.outcome}"
            log(event, logging.WARNING, request_id=trace.id, path=trace.path, status=trace.status, reason=trace.reason)
