"""Finds a plugin's register(): in a file, at an entry point or in a module."""

import importlib
import importlib.util
import itertools
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

ENTRY_POINTS = "failwise.plugins"
OUR_PACKAGES = ("app", "classifier", "engines")

_numbers = itertools.count(1)


def label(source: str) -> str:
    """What logs and metrics call the plugin."""
    return Path(source).stem if source.endswith(".py") else source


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
