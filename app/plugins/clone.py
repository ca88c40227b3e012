"""One conversation's clone of a plugin's context engine."""

import asyncio
import copy
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from app.plugins.faults import Faults, Kind
from app.plugins.limits import Limits
from app.plugins.threads import PluginCall, SideLoop
from engines.chat.messages import Message
from engines.chat.roles import disorder
from engines.context.contract import Job


@dataclass(frozen=True, slots=True)
class Template:
    name: str
    engine: Any
    faults: Faults
    side: SideLoop


class Clone:
    """Made on first use. After its first fault it is not asked again."""

    def __init__(self, template: Template, taken: set[int], limits: Limits) -> None:
        self.failed = False
        self._template, self._limits = template, limits
        self._taken = taken  # the ids of every template and living clone
        self._engine: Any = None
        self._making: PluginCall | None = None
        self._latest: PluginCall | None = None
        self._turn = asyncio.Lock()  # First come, first served: a shutdown waits for every use that came before it.

    @property
    def in_use(self) -> bool:
        return self._turn.locked()

    async def compress(self, messages: list[Message], job: Job, seconds: float) -> list[Message] | None:
        async with self._turn:
            if not self.failed and self._engine is None:
                await self._make()
            # The call for a client that left may still be running.
            if not self.failed and self._latest and not await self._latest.ends_within(seconds):
                self._fail("compress", f"an earlier call is still running after {seconds:g} s")
            return None if self.failed else await self._compress(messages, job, seconds)

    async def shut_down(self) -> None:
        try:
            async with self._turn:
                if self._latest:
                    await self._latest.ended.wait()
                self._adopt()  # A clone that came too late to serve is still shut down.
                if self._engine is not None:
                    await self._shut_down(self._engine)
        except asyncio.CancelledError:
            self._template.faults.report("shutdown", "still running at the stop")
            raise

    async def _make(self) -> None:
        self._making = making = self._making or self._start(lambda: _cloned(self._template.engine))
        if await self._succeeds("clone", making, self._limits.clone_seconds) and not self._adopt():
            self._fail("clone", "clone_for_agent must return a new engine: not None, the template or another clone")

    def _adopt(self) -> bool:
        making, self._making = self._making, None
        if making is None or making.value is None or id(making.value) in self._taken:
            return False
        self._engine = making.value
        self._taken.add(id(self._engine))
        return True

    async def _compress(self, messages: list[Message], job: Job, seconds: float) -> list[Message] | None:
        call = self._start(lambda: self._engine.compress(copy.deepcopy(messages), job))
        if not await self._succeeds("compress", call, seconds):
            return None
        given, call.value = call.value, None  # An idle clone holds no history on our account.
        check = PluginCall(lambda: _checked(given, job), self._template.side)
        if not await self._succeeds("compress", check, seconds):
            return None
        result: list[Message] | str = check.value
        if isinstance(result, str):
            self._fail("compress", result)
            return None
        return result

    async def _shut_down(self, engine: Any) -> None:
        call = self._start(lambda: engine.shutdown() if hasattr(engine, "shutdown") else None)
        await self._succeeds("shutdown", call, self._limits.shutdown_seconds)
        self._taken.discard(id(engine))
        self._engine = None

    def _start(self, function: Callable[[], object]) -> PluginCall:
        self._latest = PluginCall(function, self._template.side)
        return self._latest

    async def _succeeds(self, kind: Kind, call: PluginCall, seconds: float) -> bool:
        if not await call.ends_within(seconds):
            self._fail(kind, f"still running after {seconds:g} s")
        elif call.error is not None:
            self._fail(kind, error=call.error)
            call.error = None  # Its traceback holds the history.
        else:
            return True
        return False

    def _fail(self, kind: Kind, cause: str | None = None, error: BaseException | None = None) -> None:
        self.failed = True
        self._template.faults.report(kind, cause, error)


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
