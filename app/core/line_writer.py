"""Writes lines to stdout or stderr without ever waiting for whoever reads them.

A pipe, a socket or a terminal can stop taking bytes, so a thread writes to those. A regular file has no reader
to wait for, and is written at once, which also keeps the last lines before a crash.
"""

import atexit
import contextlib
import os
import queue
import select
import stat
import threading
import time
from collections.abc import Callable

MAX_QUEUED_LINES = 4096  # lines
GATHER = 0.05  # seconds between writes, as waking the thread for each line costs more than the line
EXIT_WAIT = 2.0  # seconds


class LineWriter:
    def __init__(self, descriptor: int, on_dropped: Callable[[int], None]) -> None:
        """`on_dropped` is told how many lines were lost, once writing works again."""
        self._descriptor, self._on_dropped = descriptor, on_dropped
        # SimpleQueue takes no lock that a finalizer which logs could already hold.
        self._waiting: queue.SimpleQueue[bytes | threading.Event] = queue.SimpleQueue()
        self._refused = 0  # only callers add to it, and only the thread reads it
        self._is_file = stat.S_ISREG(os.fstat(descriptor).st_mode)
        if not self._is_file:
            threading.Thread(target=self._keep_writing, name="line-writer", daemon=True).start()
            atexit.register(self.flush, EXIT_WAIT)

    def write(self, line: bytes) -> None:
        if self._is_file:
            self._send(line)
        elif self._waiting.qsize() < MAX_QUEUED_LINES:
            self._waiting.put(line)
        else:
            self._refused += 1

    def flush(self, seconds: float) -> bool:
        """Whether the lines so far were dealt with in that time."""
        if self._is_file:
            return True
        done = threading.Event()
        self._waiting.put(done)
        return done.wait(seconds)

    def _keep_writing(self) -> None:
        failed = told = 0
        while True:
            batch = [self._waiting.get(), *(self._waiting.get() for _ in range(self._waiting.qsize()))]
            lines = [item for item in batch if isinstance(item, bytes)]
            untold = 0
            if not self._send(b"".join(lines)):
                failed += len(lines)
            elif self._waiting.qsize() < MAX_QUEUED_LINES and (untold := self._refused + failed - told):
                told += untold
                self._on_dropped(untold)
            for flush in (item for item in batch if isinstance(item, threading.Event)):
                if untold:  # what `on_dropped` has just logged is flushed too
                    self._waiting.put(flush)
                else:
                    flush.set()
            time.sleep(GATHER)

    def _send(self, data: bytes) -> bool:
        """Not through sys.stderr: Python aborts at the exit if a stuck thread holds that buffer's lock."""
        rest = memoryview(data)
        with contextlib.suppress(OSError):  # the reader has gone or the disk is full, and serving goes on
            while rest:
                try:
                    rest = rest[os.write(self._descriptor, rest) :]
                except BlockingIOError:  # the parent process made the pipe non-blocking
                    select.select([], [self._descriptor], [])
        return not rest
