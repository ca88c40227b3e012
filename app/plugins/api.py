"""What a plugin meets: how its register() is found, and the `ctx` that it is given."""

import copy
import importlib
import importlib.util
import itertools
import re
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from pydantic import ValidationError

from app.config import CompressionConfig, TaskConfig
from engines.chat.messages import Message

HOOKS = ("post_llm_call",)
ENTRY_POINTS = "failwise.plugins"
OUR_PACKAGES = ("app", "classifier", "engines")

RunTask = Callable[[str, list[Message]], Awaitable[str]]

_numbers = itertools.count(1)


@dataclass(frozen=True, slots=True, kw_only=True)
class Task:
    key: str
    display_name: str
    description: str
    defaults: TaskConfig
    plugin: str | None = None


class PluginContext:
    """Keeps what is registered until register() has returned, so that a plugin that fails leaves nothing behind."""

    def __init__(self, plugin: str, taken_tasks: list[Task], taken_engines: list[str], run_task: RunTask) -> None:
        self.callbacks: list[Callable[..., object]] = []
        self.engines: dict[str, object] = {}
        self.tasks: dict[str, Task] = {}
        self.closed = False
        self._plugin = plugin
        self._taken_tasks = taken_tasks
        self._taken_engines = taken_engines
        self._run_task = run_task

    def register_hook(self, name: str, callback: Callable[..., object]) -> None:
        self._check_open()
        if name not in HOOKS:
            raise ValueError(f"there is no hook called {name!r}; the hooks are: {', '.join(HOOKS)}")
        if not callable(callback):
            raise ValueError(f"the callback for {name} is not callable")
        self.callbacks.append(callback)

    def register_context_engine(self, template: object) -> None:
        self._check_open()
        name = getattr(template, "name", None)
        if isinstance(template, type):
            raise ValueError(f"register an instance of {template.__name__}, not the class")
        if not isinstance(name, str) or not callable(getattr(template, "compress", None)):
            raise ValueError("a context engine needs a `name` that is text, and a `compress` method")
        if name in self._taken_engines:
            raise ValueError(f"the engine name {name!r} is taken")
        if not _can_be_chosen(name):
            raise ValueError(f"compression.engine could not choose an engine called {name!r}")
        self.engines[name] = template

    def register_auxiliary_task(
        self, key: str, display_name: str = "", description: str = "", defaults: dict[str, Any] | None = None
    ) -> None:
        self._check_open()
        if not isinstance(key, str) or not re.fullmatch(r"[A-Za-z0-9_]+", key):
            raise ValueError(f"a task's key holds only letters, digits and underscores, unlike {key!r}")
        for task in (*self._taken_tasks, *(own for own in self.tasks.values() if own.key != key)):
            if task.key.upper() == key.upper():  # They would share their variables.
                raise ValueError(f"the task {task.key!r} belongs to {task.plugin or 'failwise'}")
        if not (isinstance(display_name, str) and isinstance(description, str)):
            raise ValueError(f"the display_name and description of the task {key!r} must be text")
        try:
            checked = TaskConfig.model_validate(copy.deepcopy(defaults))
        except ValidationError as error:
            causes = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
            raise ValueError(f"the defaults of the task {key!r} are wrong: {causes}") from None
        self.tasks[key] = Task(
            key=key, display_name=display_name or key, description=description, defaults=checked, plugin=self._plugin
        )

    async def run_auxiliary_task(self, key: str, messages: list[Message]) -> str:
        return await self._run_task(key, messages)

    def _check_open(self) -> None:
        if self.closed:
            raise RuntimeError("a plugin can register only while its register() runs")


def _can_be_chosen(name: str) -> bool:
    try:
        return name.isprintable() and CompressionConfig(engine=name).engine == name
    except ValueError:
        return False


def find_register(source: str) -> Callable[..., object]:
    found = _from_file(source) if source.endswith(".py") else _installed(source)
    register = getattr(found, "register", found)  # An entry point may name the function itself.
    if not callable(register):
        raise ImportError("it has no register(ctx) function")
    return register


def _installed(name: str) -> object:
    from importlib.metadata import entry_points  # Slow to import, and needed only here.

    entry = next(iter(entry_points(group=ENTRY_POINTS, name=name)), None)
    if (package := (entry.module if entry else name).partition(".")[0]) in OUR_PACKAGES:
        raise ImportError(f"{package!r} is the name of one of failwise's own packages: give the plugin's file instead")
    return entry.load() if entry else importlib.import_module(name)


def _from_file(path: str) -> ModuleType:
    # A name of its own, so that a file called json.py replaces no module.
    spec = importlib.util.spec_from_file_location(f"failwise_plugin_{next(_numbers)}", path)
    assert spec and spec.loader  # Always so for a .py path.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
