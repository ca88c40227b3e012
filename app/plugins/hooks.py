"""One post_llm_call callback. Each has a backlog of its own, so that a stuck one costs the others nothing."""

import asyncio
import copy
from collections.abc import Callable
from typing import Any

from app.plugins.isolation import Limits, PluginCall, PluginError, Worker


class Hook:
    def __init__(self, callback: Callable[..., object], worker: Worker, limits: Limits) -> None:
        self.worker = worker
        self._callback = callback
        self._limits = limits
        self._turns = asyncio.Semaphore(limits.hook_calls)
        self._calls = self._bytes = 0
        self._dropping = False

    def fire(self, fields: dict[str, Any], size: int, seconds: float) -> None:
        is_full = self._calls >= self._limits.backlog_calls or self._bytes + size > self._limits.backlog_bytes
        if self.worker.is_draining or (is_full and self._calls):  # A request of any size fits an empty backlog.
            self._drop()
            return
        if not self._calls:
            self._dropping = False
        self._calls += 1
        self._bytes += size
        self.worker.in_background(self._deliver(fields, size, seconds))

    def _drop(self) -> None:
        cause = "failwise is stopping" if self.worker.is_draining else "its backlog is full"
        if self._dropping:  # One line in the log, until the backlog has cleared.
            self.worker.count(self.worker.plugin, "hook_dropped")
        else:
            self.worker.report("hook_dropped", cause)
        self._dropping = True

    async def _deliver(self, fields: dict[str, Any], size: int, seconds: float) -> None:
        try:
            await self._turns.acquire()
        except asyncio.CancelledError:
            self._drop()
            raise
        call = PluginCall(lambda: self._callback(**copy.deepcopy(fields)), self.worker)
        try:
            await call.result(seconds)
        except asyncio.CancelledError:
            self.worker.report("hook_timeout", "still running at the stop")
            raise
        except PluginError as error:
            self.worker.report("hook" if call.ended.is_set() else "hook_timeout", str(error), error.__cause__)
            await call.ended.wait()  # It keeps its turn, which bounds the threads that can hang.
        finally:
            self._turns.release()
            self._calls -= 1
            self._bytes -= size
