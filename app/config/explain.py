"""Pydantic's findings in the user's terms. None repeats a value, which may be a key."""

import re
from collections.abc import Iterator
from typing import get_args, get_origin

from pydantic import BaseModel, ValidationError

from app.config.errors import BadEntry, BadSetting, KeyPath, nearest
from app.config.models import Config

WORDING = {
    "missing": "is missing",
    "greater_than": "must be more than {gt:g}",
    "greater_than_equal": "cannot be less than {ge:g}",
    "less_than_equal": "cannot be more than {le:g}",
    "literal_error": "must be {expected}",
    "enum": "must be {expected}",
    "tuple_type": "needs a list: [a, b], or a dash before each item",
    "dict_type": "needs entries written as 'name: value'",
    "model_type": "needs settings written as 'key: value'",
}


def problems(error: ValidationError) -> Iterator[tuple[KeyPath, KeyPath, str]]:
    """For each fault: the path that gives its line, the path to print, and the cause."""
    for detail in error.errors():
        path = detail["loc"]
        raised = detail.get("ctx", {}).get("error")
        if detail["type"] == "extra_forbidden":
            yield path, path[:-1], _unknown_key(path[:-1], str(path[-1]))
        elif isinstance(raised, BadEntry):
            yield path + raised.path, path, str(raised)
        elif isinstance(raised, BadSetting):
            yield path + raised.path, path + raised.path, str(raised)
        else:
            wording = WORDING.get(detail["type"], "").format(**detail.get("ctx", {}))
            yield path, path, str(raised or wording or detail["msg"])


def sections(
    model: type[BaseModel] = Config, path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], type[BaseModel]]]:
    """Each section with its path, where NAME stands for a name that the user chooses, and N for a place in a list."""
    yield path, model
    for key, field in model.model_fields.items():
        inner = field.annotation
        entry = list[str]()
        if get_origin(inner) is dict:
            inner = get_args(inner)[1]
            entry = ["NAME"]
        elif get_origin(inner) is tuple:
            inner = get_args(inner)[0]
            entry = ["N"]
        if isinstance(inner, type) and issubclass(inner, BaseModel):
            yield from sections(inner, (*path, key, *entry))


def _unknown_key(section: KeyPath, key: str) -> str:
    known = next((list(model.model_fields) for path, model in sections() if path[:1] == section[:1]), [])
    word, *rest = re.split(r"[:=\s]", key, maxsplit=1)
    if rest and word in known:
        return f"'{word}' needs a colon and a space after it"
    # A stray API key can land where a key belongs, so only what looks like a setting is repeated.
    harmless = re.fullmatch(r"[A-Za-z_]{1,24}", key) or (not rest and nearest(key, known, cutoff=0.7))
    cause = f"unknown key '{key}'" if harmless else "unknown key"
    return f"{cause}; the nearest known key is '{nearest(word, known)}'"
