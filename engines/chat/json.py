"""Reading JSON values whose shape nobody has checked."""

import gc
import json
from typing import Any

import msgspec

MAX_ROWS = 2000
Json = dict[str, Any]
MAX_DEPTH = 128  # a value that only just decodes would overflow the stack when it is wrapped and encoded again
decode_object = msgspec.json.Decoder(dict).decode


def json_object(text: bytes | str) -> Json:
    """Empty unless it is one."""
    try:
        return msgspec.json.decode(text, type=dict)
    except (ValueError, RecursionError):
        return {}


def rows(document: Json, key: str) -> list[Json]:
    found = document.get(key)
    return [row for row in found[:MAX_ROWS] if isinstance(row, dict)] if isinstance(found, list) else []


def section(document: Json, key: str) -> Json:
    found = document.get(key)
    return found if isinstance(found, dict) else {}


def count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 2**63 else None


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def is_too_deep(value: object) -> bool:
    level = [value]
    depth = 0
    while depth <= MAX_DEPTH and (level := gc.get_referents(*level)):  # the next level down, found in C
        depth += 1
    return depth > MAX_DEPTH


def arguments_of(text: str) -> Json | None:
    """A call's arguments, if they are a JSON object. Some servers send nothing for none."""
    try:
        fields: Json = decode_object(text) if text.strip() else {}
    except (ValueError, RecursionError):
        return None
    return None if is_too_deep(fields) else fields


def without_none(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
