"""The `ctx` that a plugin's register() is given."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from app.config import CompressionConfig
from app.config.values import BUILT_IN_COMPRESSION
from app.plugins.tasks import Task, check_key, checked_defaults
from engines.chat.messages import Message

HOOKS = ("post_llm_call",)

RunTask = Callable[[str, list[Message]], Awaitable[str]]


@dataclass(slots=True)
class Registered:
    """Held apart until register() has returned, so that a plugin that fails leaves nothing behind."""

    callbacks: list[Callable[..., object]] = field(default_factory=list)
    engines: dict[str, object] = field(default_factory=dict)
    tasks: dict[str, Task] = field(default_factory=dict)
    closed: bool = False


class PluginContext:
    def __init__(self, plugin: str, own: Registered, tasks: list[Task], engines: list[str], run_task: RunTask) -> None:
        self._plugin, self._own, self._run_task = plugin, own, run_task
        self._others_tasks, self._others_engines = tasks, engines

    def register_hook(self, name: str, callback: Callable[..., object]) -> None:
        self._check_open()
        if name not in HOOKS:
            raise ValueError(f"there is no hook called {name!r}; the hooks are: {', '.join(HOOKS)}")
        if not callable(callback):
            raise ValueError(f"the callback for {name} is not callable")
        self._own.callbacks.append(callback)

    def register_context_engine(self, template: object) -> None:
        self._check_open()
        name = getattr(template, "name", None)
        if isinstance(template, type):
            raise ValueError(f"register an instance of {template.__name__}, not the class")
        if not isinstance(name, str) or not callable(getattr(template, "compress", None)):
            raise ValueError("a context engine needs a `name` that is text, and a `compress` method")
        if name in (*BUILT_IN_COMPRESSION, *self._others_engines):
            raise ValueError(f"the engine name {name!r} is taken")
        if not _can_be_chosen(name):
            raise ValueError(f"compression.engine could not choose an engine called {name!r}")
        self._own.engines[name] = template

    def register_auxiliary_task(
        self, key: str, display_name: str = "", description: str = "", defaults: dict[str, Any] | None = None
    ) -> None:
        self._check_open()
        check_key(key, [*self._others_tasks, *(task for task in self._own.tasks.values() if task.key != key)])
        if not (isinstance(display_name, str) and isinstance(description, str)):
            raise ValueError(f"the display_name and description of the task {key!r} must be text")
        self._own.tasks[key] = Task(
            key, display_name or key, description, checked_defaults(key, defaults), self._plugin
        )

    async def run_auxiliary_task(self, key: str, messages: list[Message]) -> str:
        return await self._run_task(key, messages)

    def _check_open(self) -> None:
        if self._own.closed:
            raise RuntimeError("a plugin can register only while its register() runs")


def _can_be_chosen(name: str) -> bool:
    try:
        return name.isprintable() and CompressionConfig(engine=name).engine == name
    except ValueError:
        return False
