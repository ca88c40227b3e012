"""One post_llm_call callback. Each has a backlog of its own, so that a stuck one costs the others nothing."""

import asyncio
import copy
from collections.abc import Callable
from typing import Any

from app.plugins.faults import Faults
from app.plugins.limits import Limits
from app.plugins.threads import Background, PluginCall, SideLoop


class Hook:
    def __init__(
        self, callback: Callable[..., object], faults: Faults, side: SideLoop, limits: Limits, tasks: list[str]
    ) -> None:
        self.tasks = tasks  # the keys that its plugin registered
        self._callback, self._faults, self._side, self._limits = callback, faults, side, limits
        self._turns = asyncio.Semaphore(limits.hook_calls)
        self._background = Background()
        self._calls = self._bytes = 0
        self._dropping = self._closed = False

    def fire(self, fields: dict[str, Any], size: int, seconds: float) -> None:
        if self._closed or self._is_full(size):
            self._drop("failwise is stopping" if self._closed else "its backlog is full")
            return
        if not self._calls:
            self._dropping = False
        self._calls += 1
        self._bytes += size
        self._background.start(self._deliver(fields, size, seconds))

    async def aclose(self) -> None:
        self._closed = True
        await self._background.finish(self._limits.drain_seconds)

    def _is_full(self, size: int) -> bool:
        """A request of any size fits an empty backlog."""
        over = self._calls >= self._limits.backlog_calls or self._bytes + size > self._limits.backlog_bytes
        return over and self._calls > 0

    def _drop(self, cause: str) -> None:
        if self._dropping:  # One line in the log, until the backlog has cleared.
            self._faults.count(self._faults.plugin, "hook_dropped")
        else:
            self._faults.report("hook_dropped", cause)
        self._dropping = True

    async def _deliver(self, fields: dict[str, Any], size: int, seconds: float) -> None:
        try:
            await self._turns.acquire()
        except asyncio.CancelledError:
            self._drop("failwise is stopping")
            raise
        try:
            await self._watch(PluginCall(lambda: self._callback(**copy.deepcopy(fields)), self._side), seconds)
        finally:
            self._turns.release()
            self._calls -= 1
            self._bytes -= size

    async def _watch(self, call: PluginCall, seconds: float) -> None:
        try:
            in_time = await call.ends_within(seconds)
        except asyncio.CancelledError:
            self._faults.report("hook_timeout", "still running at the stop")
            raise
        if not in_time:
            self._faults.report("hook_timeout", f"still running after {seconds:g} s")
            await call.ended.wait()  # It keeps its turn, which bounds the threads that can hang.
        elif call.error is not None:
            self._faults.report("hook", error=call.error)
