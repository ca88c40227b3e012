"""What the service sees of the plugins: the tasks, engines and hooks that are registered, the built-in ones too."""

import asyncio
import copy
import logging
import os
import time
import traceback
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from app.config import Config, ConfigError, TaskConfig
from app.config.errors import KeyPath, dotted
from app.config.explain import problems
from app.config.values import BUILT_IN_COMPRESSION
from app.core.logs import log
from app.core.masking import Mask
from app.core.records import Serving
from app.plugins.api import PluginContext, RunTask, Task, find_register
from app.plugins.engines import PluginEngine
from app.plugins.hooks import Hook
from app.plugins.isolation import Limits, PluginCall, PluginError, Worker
from engines.chat.messages import Message
from engines.context.contract import SUMMARY_TASK, ContextEngine, Job
from engines.context.summarize import SummarizeEngine
from engines.context.trim import TrimEngine
from engines.context.units import in_marked_order

DEFAULT_MODEL = "auto"
DEFAULT_TIMEOUT = 60.0
STAND_IN = "summarize"
COMPRESSION = Task(
    key=SUMMARY_TASK,
    display_name="Compression",
    description="Summarises the older part of a conversation.",
    defaults=TaskConfig(timeout=300),
)

# Runs tasks for the request on whose behalf a plugin's code is running.
_for_request: ContextVar[RunTask] = ContextVar("for_request")


@dataclass(frozen=True, slots=True)
class TaskSettings:
    key: str
    model: str
    timeout: float
    extra_body: dict[str, Any] = field(default_factory=dict, repr=False)


class LoadError(NamedTuple):
    plugin: str
    cause: str  # with keys masked
    place: str  # the file and line that named the plugin at the start


class Plugins:
    def __init__(
        self,
        config: Config,
        ask: Callable[[TaskSettings, list[Message], Serving | None], Awaitable[str]],
        on_error: Callable[[str, str], None],
        *,
        environ: Mapping[str, str] = os.environ,
        clock: Callable[[], float] = time.monotonic,
        limits: Limits | None = None,
    ) -> None:
        self.load_errors: list[LoadError] = []
        self._config = config
        self._ask = ask
        self._on_error = on_error
        self._environ = environ
        self._clock = clock
        self._limits = limits or Limits()
        self._built_in: dict[str, ContextEngine] = {"summarize": SummarizeEngine(), "trim": TrimEngine()}
        self._tasks = {COMPRESSION.key: COMPRESSION}
        self._engines: dict[str, PluginEngine] = {}
        self._hooks: list[Hook] = []
        self._hook_workers: list[Worker] = []
        self._chosen = STAND_IN
        self._apply(config)

    async def load(self) -> None:
        for index, source in enumerate(self._config.plugins):
            await self._load(source, self._config.place("plugins", index))
        self.reconfigure(self._config)

    def reconfigure(self, config: Config) -> None:
        self._check_known(config, ("compression", "engine"), config.compression.engine, self._engine_names())
        for key in config.tasks:
            self._check_known(config, ("tasks", key), key, self._tasks)
        self._apply(config)

    async def aclose(self) -> None:
        await asyncio.gather(*(worker.drain(self._limits.drain_seconds) for worker in self._hook_workers))
        if self._chosen in self._engines:
            self._chosen = STAND_IN  # A clone made from here on would never be shut down.
        await asyncio.gather(*(engine.aclose() for engine in self._engines.values()))
        for worker in (*self._hook_workers, *(engine.worker for engine in self._engines.values())):
            worker.stop()

    @property
    def tasks(self) -> list[Task]:
        return list(self._tasks.values())

    def task(self, key: str) -> TaskSettings:
        if key not in self._settings:
            raise ValueError(f"no auxiliary task is called {key!r}; the tasks are: {', '.join(self._settings)}")
        return copy.deepcopy(self._settings[key])

    async def run_task(self, key: str, messages: list[Message], serving: Serving | None) -> str:
        return await self._ask(self.task(key), messages, serving)

    @property
    def has_hooks(self) -> bool:
        return bool(self._hooks)

    def after_answer(self, fields: dict[str, Any], serving: Serving, size: int) -> None:
        """Returns at once. The callbacks copy `fields` later, so the caller must not change them."""
        context = copy_context()
        context.run(_for_request.set, partial(self.run_task, serving=serving))
        for hook in self._hooks:
            timeouts = (self._settings[task.key].timeout for task in self.tasks if task.plugin == hook.worker.plugin)
            context.run(hook.fire, fields, size, self._limits.hook_seconds + max(timeouts, default=0))

    def engine_name(self, conversation: str) -> str:
        engine = self._engines.get(self._chosen)
        return STAND_IN if engine and engine.has_failed(conversation) else self._chosen

    def touch(self, conversation: str) -> None:
        if engine := self._engines.get(self._chosen):
            engine.touch(conversation)

    async def compress(self, conversation: str, messages: list[Message], job: Job) -> tuple[str, list[Message]]:
        name = self._chosen
        if name == "off":
            return name, messages
        if engine := self._engines.get(name):
            ordered = await asyncio.to_thread(in_marked_order, messages)  # as its result must be
            seconds = self._limits.compress_timeouts * self._settings[COMPRESSION.key].timeout
            plugins_job = replace(job, run_task=partial(self._run_for_plugin, asyncio.get_running_loop()))
            token = _for_request.set(job.run_task)
            try:
                if result := await engine.compress(conversation, ordered, plugins_job, seconds):
                    return name, result
            finally:
                _for_request.reset(token)
            name = STAND_IN
        return name, await self._built_in[name].compress(messages, job)

    async def _run_for_plugin(self, loop: asyncio.AbstractEventLoop, key: str, messages: list[Message]) -> str:
        """Runs a task from a plugin's thread on the service's loop, which owns the connections to the backends."""
        run = _for_request.get(partial(self.run_task, serving=None))
        own = copy.deepcopy(messages)

        async def on_service_loop() -> str:
            return await run(key, own)

        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(on_service_loop(), loop))

    async def _load(self, source: str, place: str) -> None:
        plugin = Path(source).stem if source.endswith(".py") else source
        run_task = partial(self._run_for_plugin, asyncio.get_running_loop())
        ctx = PluginContext(plugin, self.tasks, self._engine_names(), run_task)
        worker = Worker(plugin, "hook", self._on_error)
        self._hook_workers.append(worker)
        try:
            await PluginCall(lambda: find_register(source)(ctx), worker).result(self._limits.load_seconds)
        except PluginError as error:
            worker.stop()
            raised = error.__cause__
            cause = "".join(traceback.format_exception_only(raised)).strip() if raised else str(error)
            cause = Mask.of(self._config).keys(cause)
            self.load_errors.append(LoadError(plugin, cause, place))
            worker.report("load", _at(place, cause), raised)
            return
        finally:
            ctx.closed = True
        self._tasks |= ctx.tasks
        self._hooks += [Hook(callback, worker, self._limits) for callback in ctx.callbacks]
        for name, template in ctx.engines.items():
            # A request waits for an engine, so it cannot share a loop that a hook may block.
            own_worker = Worker(plugin, "compress", self._on_error)
            self._engines[name] = PluginEngine(template, own_worker, self._limits, self._clock)
        log("plugin loaded", plugin=plugin)

    def _apply(self, config: Config) -> None:
        self._settings = {key: _layered(task, config, self._environ) for key, task in self._tasks.items()}
        self._chosen = config.compression.engine if config.compression.engine in self._engine_names() else STAND_IN
        for name, engine in self._engines.items():
            if name != self._chosen:
                engine.evict_all()

    def _engine_names(self) -> list[str]:
        return [*BUILT_IN_COMPRESSION, *self._engines]

    def _check_known(self, config: Config, setting: KeyPath, name: str, known: Collection[str]) -> None:
        if name in known:
            return
        cause = f"there is none named {name!r}; the known names are: {', '.join(known)}"
        if not self.load_errors:
            raise ConfigError(config.describe(setting, cause))
        # It may be the broken plugin's, and a broken plugin must not stop the service.
        log("setting ignored", logging.WARNING, cause=_at(config.place(*setting), f"{dotted(setting)}: {cause}"))


def _layered(task: Task, config: Config, environ: Mapping[str, str]) -> TaskSettings:
    """A task's defaults, then the config, then the environment."""
    layers = [task.defaults, config.tasks.get(task.key, TaskConfig())]
    for setting in ("model", "timeout"):
        variable = f"FAILWISE_AUXILIARY_{task.key}_{setting}".upper()
        try:
            layers.append(TaskConfig.model_validate({setting: environ.get(variable, "").strip() or None}))
        except ValidationError as error:
            raise ConfigError(f"{variable}: {'; '.join(cause for _, _, cause in problems(error))}") from None
    model = next((layer.model for layer in reversed(layers) if layer.model), DEFAULT_MODEL)
    timeout = next((layer.timeout for layer in reversed(layers) if layer.timeout), DEFAULT_TIMEOUT)
    return TaskSettings(task.key, model, timeout, layers[0].extra_body | layers[1].extra_body)


def _at(place: str, cause: str) -> str:
    return f"{cause} ({place})" if place else cause
