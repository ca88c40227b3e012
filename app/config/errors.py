"""What goes wrong with a config, and where."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

KeyPath = tuple[str | int, ...]


class ConfigError(Exception):
    """Its text is the whole message for the user: where, and why."""


class NoBackends(ConfigError):
    """Nothing names a backend."""


class BadSetting(ValueError):
    """A validator's complaint about something below the value that it was given."""

    def __init__(self, path: KeyPath, cause: str) -> None:
        super().__init__(cause)
        self.path = path


def nearest(word: str, known: Iterable[str], cutoff: float = 0.0) -> str | None:
    matches = get_close_matches(word.lower(), list(known), n=1, cutoff=cutoff)
    return matches[0] if matches else None


def shown(name: str) -> str:
    """A name fit for a message: a URL written in its place may hold a password or a key."""
    return re.sub(r"(?s)(?<=://).+|.*:.*@.*", "...", name)[:80]


def dotted(path: KeyPath) -> str:
    return ".".join(shown(part) for part in path if isinstance(part, str))


class BadEntry(BadSetting):
    """Its line is given and its name is not, as what stands there may be a key."""
