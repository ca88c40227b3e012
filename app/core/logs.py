"""One line an event, for a terminal or as JSON."""

import functools
import json
import logging
import os
import re
import sys
import traceback
from datetime import datetime
from typing import Any, TextIO

from app.core.line_writer import LineWriter
from app.core.records import AttemptRecord, Outcome, RequestRecord

LOG_FORMATS = ("text", "json")
BARE_VALUE = re.compile(r"[\w./:@+-]+", re.ASCII)
logger = logging.getLogger("failwise")
_writers: dict[tuple[int, int], LineWriter] = {}  # by device and inode, so that 2>&1 keeps lines whole and in order


def log(event: str, level: int = logging.INFO, *, trace: bool = False, **fields: object) -> None:
    logger.log(level, event, exc_info=trace, extra={"fields": fields})


def configure(style: str, *, serving: bool = False) -> None:
    """A server never waits for its log. A command that ends does, which keeps the log in order with its output."""
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False  # never shown, and not free
    handler = NeverWaits() if serving else logging.StreamHandler(sys.stderr)
    logging.captureWarnings(serving)
    handler.setFormatter(JsonLines() if style == "json" else TextLines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logger.setLevel(logging.INFO)


def write_line(stream: TextIO | None, text: str) -> None:
    """Like print(), but it never waits. Python has None for a stream that was closed at the start."""
    if stream:
        _writer_for(stream).write(f"{text}\n".encode(stream.encoding, "backslashreplace"))


@functools.cache
def _writer_for(stream: TextIO) -> LineWriter:
    file = os.fstat(stream.fileno())
    key = file.st_dev, file.st_ino
    return _writers.get(key) or _writers.setdefault(key, LineWriter(stream.fileno(), _tell_dropped))


def _tell_dropped(lines: int) -> None:
    log("log lines were dropped, as they were not read", logging.WARNING, lines=lines)


class NeverWaits(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Only text is queued. A record may hold a traceback, and through it a request's body.
        try:
            line = self.format(record)
        except Exception as error:  # logging's own report would wait on stderr, and quote the arguments
            log("a log line could not be formatted", logging.ERROR, logger=record.name, error=type(error).__name__)
        else:
            write_line(sys.stderr, line)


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
    def attempt_ended(self, record: RequestRecord, attempt: AttemptRecord) -> None:
        verdict = attempt.verdict
        judged = {"reason": verdict.reason, "cause": verdict.cause, "rule": verdict.rule} if verdict else {}
        fields = {
            "request_id": record.id,
            "key_name": record.caller.name,
            "task": record.task,
            "attempt": attempt.number,
            "backend": attempt.backend,
            "model": attempt.model,
            "result": attempt.result,
            "seconds": round(attempt.seconds, 3),
            "queued": round(attempt.queued, 3) or None,
            "chosen": attempt.chosen,
            "status": attempt.status,
            **judged,
            "then": attempt.then,
            "compressed": record.compressed,
            "repaired": ",".join(record.repaired),
            "note": attempt.note,
            "detail": verdict and verdict.message,
        }
        logger.log(logging.WARNING if verdict else logging.INFO, "attempt", extra={"fields": fields})

    def request_ended(self, record: RequestRecord) -> None:
        if record.outcome in (Outcome.FAILED, Outcome.REJECTED):
            event = f"request {record.outcome}"
            fields: dict[str, Any] = {"request_id": record.id, "key_name": record.caller.name, "path": record.path}
            log(event, logging.WARNING, **fields, status=record.status, reason=record.reason)


def release_frames(error: BaseException | None) -> None:
    """Frees the frames of an error that has been dealt with. They are in a cycle with it, and hold a request's body."""
    while error:
        error.__traceback__, error = None, error.__cause__ or error.__context__
