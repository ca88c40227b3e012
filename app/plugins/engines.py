"""A plugin's context engine: a template, and a clone of it for each conversation."""

import asyncio
import copy
import json
import math
from collections.abc import Callable
from typing import Any

import msgspec
from cachetools import TTLCache

from app.plugins.isolation import Kind, Limits, PluginCall, PluginError, Worker
from engines.chat.messages import Message
from engines.chat.roles import disorder
from engines.context.contract import Job


class PluginEngine:
    def __init__(self, template: Any, worker: Worker, limits: Limits, clock: Callable[[], float]) -> None:
        self.template = template
        self.worker = worker
        self.limits = limits
        self.taken = {id(None), id(template)}  # what a new clone must not be; living clones are added
        self._clones = _Clones(limits.conversations, limits.idle_seconds, clock)
        self._sweep()

    def has_failed(self, conversation: str) -> bool:
        clone = self._clones.get(conversation)
        return clone is not None and clone.failed

    def touch(self, conversation: str) -> None:
        if clone := self._clones.get(conversation):
            self._clones[conversation] = clone

    async def compress(self, conversation: str, messages: list[Message], job: Job, seconds: float) -> list[Message]:
        """Empty if the conversation's clone has failed, now or earlier."""
        clone = self._clones[conversation] = self._clones.get(conversation) or _Clone(self)
        try:
            return await clone.compress(messages, job, seconds)
        finally:
            self.touch(conversation)

    def evict_all(self) -> None:
        self._clones.expire(math.inf)

    async def aclose(self) -> None:
        self._next_sweep.cancel()
        self.evict_all()
        await self.worker.drain(self.limits.shutdown_seconds)

    def _sweep(self) -> None:
        self._clones.expire()
        self._next_sweep = asyncio.get_running_loop().call_later(self.limits.sweep_seconds, self._sweep)


class _Clones(TTLCache[str, "_Clone"]):
    """A clone leaves by one of these two methods, and so it is shut down exactly once."""

    def popitem(self) -> tuple[str, "_Clone"]:
        conversation, clone = super().popitem()
        clone.start_shutdown()
        return conversation, clone

    def expire(self, time: float | None = None) -> list[tuple[str, "_Clone"]]:
        expired = list(super().expire(time))
        for _, clone in expired:
            clone.start_shutdown()
        return expired


class _Clone:
    """Made on first use. After its first fault it is not asked again."""

    def __init__(self, owner: PluginEngine) -> None:
        self.failed = False
        self._owner = owner
        self._engine: Any = None
        self._latest: PluginCall | None = None  # until there is an engine, the call that makes it
        self._turn = asyncio.Lock()  # First come, first served: a shutdown waits for every use that came before it.

    async def compress(self, messages: list[Message], job: Job, seconds: float) -> list[Message]:
        async with self._turn:
            if self.failed:
                return []
            try:
                if self._engine is None:
                    await self._make()
                elif self._latest:  # The call for a client that left may still be running.
                    await self._latest.wait(seconds)
                given = await self._call(lambda: self._engine.compress(copy.deepcopy(messages), job)).result(seconds)
                check = PluginCall(lambda: _checked(given, job), self._owner.worker)
                result: list[Message] | str = await check.result(seconds)
                if isinstance(result, str):
                    raise PluginError(result)
                return result
            except PluginError as error:
                self._fail("clone" if self._engine is None else "compress", error)
                return []

    def start_shutdown(self) -> None:
        self._owner.worker.in_background(self._shut_down())

    async def _make(self) -> None:
        making = self._latest or self._call(lambda: _cloned(self._owner.template))
        if not self._adopt(await making.result(self._owner.limits.clone_seconds)):
            raise PluginError("clone_for_agent must return a new engine: not None, the template or another clone")

    def _adopt(self, engine: object) -> bool:
        if is_new := id(engine) not in self._owner.taken:
            self._owner.taken.add(id(engine))
            self._engine = engine
        return is_new

    async def _shut_down(self) -> None:
        try:
            async with self._turn:
                if self._latest is None:
                    return
                await self._latest.ended.wait()
                # A clone that came too late to serve is still shut down.
                if self._engine is not None or self._adopt(self._latest.value):
                    call = self._call(lambda: self._engine.shutdown() if hasattr(self._engine, "shutdown") else None)
                    await call.result(self._owner.limits.shutdown_seconds)
        except PluginError as error:
            self._fail("shutdown", error)
        except asyncio.CancelledError:
            self._owner.worker.report("shutdown", "still running at the stop")
            raise
        if self._engine is not None:
            self._owner.taken.discard(id(self._engine))

    def _call(self, function: Callable[[], object]) -> PluginCall:
        self._latest = PluginCall(function, self._owner.worker)
        return self._latest

    def _fail(self, kind: Kind, error: PluginError) -> None:
        self.failed = True
        self._owner.worker.report(kind, str(error), error.__cause__)


def _cloned(template: Any) -> object:
    return template.clone_for_agent() if hasattr(template, "clone_for_agent") else copy.deepcopy(template)


def _checked(given: object, job: Job) -> list[Message] | str:
    """A copy that the engine can no longer change, or what is wrong with its result."""
    try:
        text = json.dumps(given, allow_nan=False, ensure_ascii=False)
        messages: list[Message] = msgspec.json.decode(text.encode(errors="replace"))
    except (TypeError, ValueError, RecursionError, msgspec.DecodeError):
        return "the result is not JSON"
    if fault := disorder(messages):
        return fault
    size = job.count(messages)
    return messages if size <= job.budget else f"the result takes {size} tokens, and the budget is {job.budget}"
