"""Auxiliary tasks: what is registered, and the layers of their settings."""

import copy
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from app.config import ConfigError, TaskConfig
from app.config.explain import problems
from engines.context.contract import SUMMARY_TASK

DEFAULT_MODEL = "auto"
DEFAULT_TIMEOUT = 60.0


@dataclass(frozen=True, slots=True)
class TaskSettings:
    key: str
    model: str
    timeout: float
    extra_body: dict[str, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True, slots=True)
class Task:
    key: str
    display_name: str
    description: str
    defaults: TaskConfig
    plugin: str | None = None


COMPRESSION = Task(SUMMARY_TASK, "Compression", "Summarises the older part of a conversation.", TaskConfig(timeout=300))


def check_key(key: object, taken: Iterable[Task]) -> None:
    if not isinstance(key, str) or not re.fullmatch(r"[A-Za-z0-9_]+", key):
        raise ValueError(f"a task's key holds only letters, digits and underscores, unlike {key!r}")
    for task in taken:
        if task.key.upper() == key.upper():  # They would share their variables.
            raise ValueError(f"the task {task.key!r} belongs to {task.plugin or 'failwise'}")


def checked_defaults(key: str, defaults: object) -> TaskConfig:
    try:
        return TaskConfig.model_validate(copy.deepcopy(defaults))
    except ValidationError as error:
        causes = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        raise ValueError(f"the defaults of the task {key!r} are wrong: {causes}") from None


def layered(task: Task, written: TaskConfig | None, environ: Mapping[str, str]) -> TaskSettings:
    model, timeout = DEFAULT_MODEL, DEFAULT_TIMEOUT
    extra_body: dict[str, Any] = {}
    variables = (_from_variable(task.key, setting, environ) for setting in ("model", "timeout"))
    for layer in (task.defaults, written or TaskConfig(), *variables):
        model, timeout = layer.model or model, layer.timeout or timeout
        extra_body |= layer.extra_body
    return TaskSettings(task.key, model, timeout, extra_body)


def _from_variable(key: str, setting: str, environ: Mapping[str, str]) -> TaskConfig:
    variable = f"FAILWISE_AUXILIARY_{key}_{setting}".upper()
    try:
        return TaskConfig.model_validate({setting: environ.get(variable, "").strip() or None})
    except ValidationError as error:
        raise ConfigError(f"{variable}: {'; '.join(cause for _, _, cause in problems(error))}") from None
