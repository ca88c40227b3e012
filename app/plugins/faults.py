"""Logs and counts what goes wrong in a plugin."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from app.core.logs import log

Kind = Literal["load", "hook", "hook_timeout", "hook_dropped", "clone", "compress", "shutdown"]


@dataclass(frozen=True, slots=True)
class LoadError:
    plugin: str
    cause: str  # with keys masked
    place: str  # the file and line that named the plugin at the start


@dataclass(frozen=True, slots=True)
class Faults:
    plugin: str
    count: Callable[[str, str], None]

    def report(self, kind: Kind, cause: str | None = None, error: BaseException | None = None) -> None:
        self.count(self.plugin, kind)
        if error is None:
            log("plugin failed", logging.WARNING, plugin=self.plugin, kind=kind, cause=cause)
            return
        try:
            raise error
        except BaseException:  # The log takes the type and place from the exception being handled, never its text.
            log("plugin failed", logging.WARNING, trace=True, plugin=self.plugin, kind=kind, cause=cause)
