"""What the service sees of the plugins."""

import asyncio
import copy
import dataclasses
import logging
import os
import time
import traceback
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextvars import ContextVar, copy_context
from functools import partial
from typing import TYPE_CHECKING, Any

from app.config import Config, ConfigError
from app.config.errors import KeyPath, dotted
from app.config.values import BUILT_IN_COMPRESSION
from app.core.logs import log
from app.core.masking import Mask
from app.plugins import sources
from app.plugins.clone import Template
from app.plugins.context import PluginContext, Registered, RunTask
from app.plugins.conversations import Conversations
from app.plugins.faults import Faults, Kind, LoadError
from app.plugins.hooks import Hook
from app.plugins.limits import Limits
from app.plugins.tasks import COMPRESSION, Task, TaskSettings, layered
from app.plugins.threads import PluginCall, SideLoop, on_loop
from engines.chat.messages import Message
from engines.context.contract import ContextEngine, Job
from engines.context.summarize import SummarizeEngine
from engines.context.trim import TrimEngine
from engines.context.units import in_marked_order

if TYPE_CHECKING:
    from app.core.records import Serving

Ask = Callable[[TaskSettings, list[Message], "Serving | None"], Awaitable[str]]

STAND_IN = "summarize"

# Runs tasks for the request on whose behalf a plugin's code is running.
_for_request: ContextVar[RunTask] = ContextVar("for_request")


class Plugins:
    def __init__(
        self,
        config: Config,
        ask: Ask,
        on_error: Callable[[str, str], None],
        *,
        environ: Mapping[str, str] = os.environ,
        clock: Callable[[], float] = time.monotonic,
        limits: Limits | None = None,
    ) -> None:
        self._config, self._ask, self._on_error, self._environ = config, ask, on_error, environ
        self._limits = limits or Limits()
        self._built_in: dict[str, ContextEngine] = {"summarize": SummarizeEngine(), "trim": TrimEngine()}
        self._tasks = {COMPRESSION.key: COMPRESSION}
        self._templates: dict[str, Template] = {}
        self._hooks: list[Hook] = []
        self._sides: list[SideLoop] = []
        self._conversations = Conversations(self._limits, clock)
        self._settings = self._layered(config)
        self._engine = self._chosen_engine(config)
        self.load_errors: list[LoadError] = []

    async def load(self) -> None:
        for index, source in enumerate(self._config.plugins):
            await self._load(source, self._config.place("plugins", index))
        self.reconfigure(self._config)

    def reconfigure(self, config: Config) -> None:
        settings = self._layered(config)
        engines = [*BUILT_IN_COMPRESSION, *self._templates]
        self._check_known(config, ("compression", "engine"), config.compression.engine, engines)
        for key in config.tasks:
            self._check_known(config, ("tasks", key), key, self._tasks)
        engine = self._chosen_engine(config)
        if engine != self._engine:
            self._conversations.evict_all()
        self._settings, self._engine = settings, engine

    async def aclose(self) -> None:
        await asyncio.gather(*(hook.aclose() for hook in self._hooks))
        if self._engine in self._templates:
            self._engine = STAND_IN  # A clone made from here on would never be shut down.
        await self._conversations.aclose()
        for side in self._sides:
            side.stop()

    @property
    def tasks(self) -> list[Task]:
        return list(self._tasks.values())

    def task(self, key: str) -> TaskSettings:
        if key not in self._settings:
            raise ValueError(f"no auxiliary task is called {key!r}; the tasks are: {', '.join(self._settings)}")
        return copy.deepcopy(self._settings[key])

    async def run_task(self, key: str, messages: list[Message], serving: "Serving | None") -> str:
        return await self._ask(self.task(key), messages, serving)

    @property
    def has_hooks(self) -> bool:
        return bool(self._hooks)

    def after_answer(self, fields: dict[str, Any], serving: "Serving", size: int) -> None:
        """Returns at once. The callbacks copy `fields` later, so the caller must not change them."""
        context = copy_context()
        context.run(_for_request.set, partial(self.run_task, serving=serving))
        for hook in self._hooks:
            longest_task = max((self._settings[key].timeout for key in hook.tasks), default=0)
            context.run(hook.fire, fields, size, self._limits.hook_seconds + longest_task)

    def engine_name(self, conversation: str) -> str:
        return STAND_IN if self._conversations.has_failed(conversation) else self._engine

    def touch(self, conversation: str) -> None:
        self._conversations.touch(conversation)

    async def compress(self, conversation: str, messages: list[Message], job: Job) -> tuple[str, list[Message]]:
        name = self._engine
        if name == "off":
            return name, messages
        if template := self._templates.get(name):
            ordered = await asyncio.to_thread(in_marked_order, messages)  # as its result must be
            if result := await self._compress_on_clone(conversation, template, ordered, job):
                return name, result
            name = STAND_IN
        return name, await self._built_in[name].compress(messages, job)

    async def _compress_on_clone(
        self, conversation: str, template: Template, messages: list[Message], job: Job
    ) -> list[Message] | None:
        seconds = self._limits.compress_timeouts * self._settings[COMPRESSION.key].timeout
        its_job = dataclasses.replace(job, run_task=partial(self._run_for_plugin, asyncio.get_running_loop()))
        token = _for_request.set(job.run_task)
        try:
            return await self._conversations.clone_for(conversation, template).compress(messages, its_job, seconds)
        finally:
            _for_request.reset(token)
            self.touch(conversation)

    async def _run_for_plugin(self, home: asyncio.AbstractEventLoop, key: str, messages: list[Message]) -> str:
        """Called on a plugin's thread. The connections to the backends belong to the service's loop."""
        run = _for_request.get(partial(self.run_task, serving=None))
        own = copy.deepcopy(messages)

        async def at_home() -> str:
            return await run(key, own)

        return await on_loop(home, at_home())

    async def _load(self, source: str, place: str) -> None:
        faults, own = Faults(sources.label(source), self._on_error), Registered()
        run_task = partial(self._run_for_plugin, asyncio.get_running_loop())
        ctx = PluginContext(faults.plugin, own, self.tasks, list(self._templates), run_task)
        side = self._new_side(faults, "hook")
        call = PluginCall(lambda: sources.find_register(source)(ctx), side)
        in_time = await call.ends_within(self._limits.load_seconds)
        own.closed = True
        if in_time and call.error is None:
            self._accept(own, faults, side)
            return
        side.stop()
        error = call.error if in_time else None
        late = f"still loading after {self._limits.load_seconds:g} s"
        cause = "".join(traceback.format_exception_only(error)).strip() if in_time else late
        cause = Mask.of(self._config).keys(cause)
        self.load_errors.append(LoadError(faults.plugin, cause, place))
        faults.report("load", _at(place, cause), error)

    def _accept(self, own: Registered, faults: Faults, side: SideLoop) -> None:
        self._tasks |= own.tasks
        self._hooks += [Hook(callback, faults, side, self._limits, list(own.tasks)) for callback in own.callbacks]
        for name, engine in own.engines.items():
            # A request waits for an engine, so it cannot share a loop that a hook may block.
            self._templates[name] = Template(name, engine, faults, self._new_side(faults, "compress"))
            self._conversations.protect(self._templates[name])
        log("plugin loaded", plugin=faults.plugin)

    def _new_side(self, faults: Faults, kind: Kind) -> SideLoop:
        self._sides.append(SideLoop(faults, kind))
        return self._sides[-1]

    def _layered(self, config: Config) -> dict[str, TaskSettings]:
        return {key: layered(task, config.tasks.get(key), self._environ) for key, task in self._tasks.items()}

    def _chosen_engine(self, config: Config) -> str:
        name = config.compression.engine
        return name if name in BUILT_IN_COMPRESSION or name in self._templates else STAND_IN

    def _check_known(self, config: Config, setting: KeyPath, name: str, known: Collection[str]) -> None:
        if name in known:
            return
        cause = f"there is none named {name!r}; the known names are: {', '.join(known)}"
        if not self.load_errors:
            raise ConfigError(config.describe(setting, cause))
        # It may be the broken plugin's, and a broken plugin must not stop the service.
        log("setting ignored", logging.WARNING, cause=_at(config.place(*setting), f"{dotted(setting)}: {cause}"))


def _at(place: str, cause: str) -> str:
    return f"{cause} ({place})" if place else cause
