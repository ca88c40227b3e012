"""One line an event, for a terminal or as JSON."""

import atexit
import contextlib
import functools
import io
import json
import logging
import os
import queue
import re
import select
import stat
import sys
import threading
import time
import traceback
from datetime import datetime
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any, TextIO

from app.core.records import AttemptRecord, Outcome, RequestRecord

LOG_FORMATS = ("text", "json")
BARE_VALUE = re.compile(r"[\w./:@+-]+", re.ASCII)
MAX_QUEUED_LINES = 4096
GATHER = 0.05  # seconds between writes, as waking the thread for each line costs more than the line
EXIT_WAIT = 2.0  # seconds
LOG_FILE_BYTES = 10 * 2**20
OLD_LOG_FILES = 3
logger = logging.getLogger("failwise")


def log(event: str, level: int = logging.INFO, *, trace: bool = False, **fields: object) -> None:
    logger.log(level, event, exc_info=trace, extra={"fields": fields})


def configure(style: str, *, serving: bool = False, file: Path | None = None) -> None:
    """A server never waits for its log. A command that ends does, which keeps the log in order with its output."""
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False  # never shown, and not free
    handler: logging.Handler = NeverWaits() if serving else logging.StreamHandler(sys.stderr)
    if file:
        handler = RotatedLog(file, maxBytes=LOG_FILE_BYTES, backupCount=OLD_LOG_FILES, encoding="utf-8")
    logging.captureWarnings(serving)
    handler.setFormatter(JsonLines() if style == "json" else TextLines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logger.setLevel(logging.INFO)


def write_line(stream: TextIO | None, text: str) -> None:
    """Like print(), but it never waits. Python has None for a stream that was closed at the start."""
    if stream:
        _writer_for(stream).write(f"{text}\n".encode(stream.encoding, "backslashreplace"))


@functools.cache
def _writer_for(stream: TextIO) -> "LineWriter":
    """Under 2>&1 both streams have one writer, which keeps lines whole and in order."""
    if sys.stderr and stream is not sys.stderr and os.path.sameopenfile(stream.fileno(), sys.stderr.fileno()):
        return _writer_for(sys.stderr)
    return LineWriter(stream.fileno())


class LineWriter:
    """A pipe, a socket or a terminal can stop taking bytes, so a thread writes to those. A file is written at once."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._is_file = stat.S_ISREG(os.fstat(descriptor).st_mode)
        self._waiting: queue.SimpleQueue[bytes] = queue.SimpleQueue()  # it has no lock for a finalizer to wait on
        self._refused = 0  # only callers add to it
        self._is_exiting = False
        if not self._is_file:
            self._thread = threading.Thread(target=self._keep_writing, name="line-writer", daemon=True)
            self._thread.start()
            atexit.register(self._finish)

    def write(self, line: bytes) -> None:
        if self._is_file:
            self._send(line)
        elif self._waiting.qsize() < MAX_QUEUED_LINES:
            self._waiting.put(line)
        else:
            self._refused += 1

    def _finish(self) -> None:
        self._is_exiting = True
        self._waiting.put(b"")  # wakes the thread
        self._thread.join(EXIT_WAIT)

    def _keep_writing(self) -> None:
        failed = told = 0
        while not (self._is_exiting and self._waiting.empty()):
            lines = [self._waiting.get(), *(self._waiting.get() for _ in range(self._waiting.qsize()))]
            if not self._send(b"".join(lines)):
                failed += len(lines)
            elif self._waiting.qsize() < MAX_QUEUED_LINES and (untold := self._refused + failed - told):
                told += untold
                log("log lines were dropped, as they were not read", logging.WARNING, lines=untold)
            time.sleep(GATHER)

    def _send(self, data: bytes) -> bool:
        """Not through sys.stderr: Python aborts at the exit if a stuck thread holds that buffer's lock."""
        with contextlib.suppress(OSError):  # the reader has gone or the disk is full, and serving goes on
            while data:
                try:
                    data = data[os.write(self._descriptor, data) :]
                except BlockingIOError:  # the parent process made the pipe non-blocking
                    select.select([], [self._descriptor], [])
        return not data


class NeverWaits(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Only text is queued. A record may hold a traceback, and through it a request's body.
        try:
            line = self.format(record)
        except Exception as error:  # logging's own report would wait on stderr, and quote the arguments
            log("a log line could not be formatted", logging.ERROR, logger=record.name, error=type(error).__name__)
        else:
            write_line(sys.stderr, line)


class RotatedLog(RotatingFileHandler):
    def _open(self) -> io.TextIOWrapper:
        """Standard output and error follow the log into each new file, so that all output is rotated."""
        stream = super()._open()
        for descriptor in (1, 2):
            os.dup2(stream.fileno(), descriptor)
        return stream

    def handleError(self, record: logging.LogRecord) -> None:
        """Serving goes on when the disk is full. logging's own report would quote the record's arguments."""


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
        error.__traceback__ = None
        error = error.__cause__ or error.__context__
