"""Gives values the types that a tool's schema declares, where a value can mean only one thing.

A value stays as it is where its type is allowed, where no type is declared, and where it is not of a declared type.
"""

import json
from collections.abc import Callable
from typing import Any

from app.output.call_formats.cursor import Mismatch
from app.output.call_formats.values import CONSTANTS, DEEPEST_ARGUMENT, Untyped, whole_json
from engines.chat.json import Json, section

MAX_BRANCHES = 256  # also ends a cycle of references
KINDS = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object", type(None): "null"}
ANY_TYPE = {"type": ["string", *KINDS.values()]}
TYPING_KEYWORDS = frozenset({"type", "enum", "const", "$ref", "anyOf", "oneOf", "allOf"})


class WrittenFloat(float):
    """It keeps its digits, as 1.10 may turn out to be a version."""

    text: str

    def __init__(self, text: str) -> None:
        self.text = text


Convert = Callable[[Any, list[Json]], Any]


def typed(arguments: Json, schema: Json) -> Json:
    """Only the values that were written as bare text."""

    def convert(value: Any, branches: list[Json]) -> Any:
        return _from_text(str(value), branches) if isinstance(value, Untyped) else value

    result: Json = _each_value(arguments, _branches([schema], schema), schema, convert)
    return result


def coerced(arguments: Json, schema: Json) -> Json:
    """Any value of the wrong type. A null where none is allowed is a value that was left out."""
    result: Json = _each_value(arguments, _branches([schema], schema), schema, _as_declared)
    return result


def _each_value(value: Any, branches: list[Json], root: Json, convert: Convert, depth: int = 0) -> Any:
    value = convert(value, branches) if depth else value
    if depth > DEEPEST_ARGUMENT:
        return value
    if isinstance(value, list):
        inner = _branches([branch.get("items") for branch in branches if "prefixItems" not in branch], root)
        return [_each_value(each, inner, root, convert, depth + 1) for each in value]
    if not isinstance(value, dict):
        return value
    required = [name for branch in branches for name in _listed(branch.get("required"))]
    members = {key: _branches(_of_member(branches, key), root) for key in value}
    return {
        key: _each_value(each, members[key], root, convert, depth + 1)
        for key, each in value.items()
        if each is not None or convert is not _as_declared or key in required or _allows(members[key], "null")
    }


def _as_declared(value: Any, branches: list[Json]) -> Any:
    if isinstance(value, str):
        members = _members(branches)
        alike = [each for each in members if isinstance(each, str) and each.casefold() == value.casefold()]
        is_free = any(each.get("type") == "string" and "enum" not in each and "const" not in each for each in branches)
        return alike[0] if len(alike) == 1 and not is_free else _from_text(value, branches)
    kind = "number" if isinstance(value, float) else KINDS[type(value)]
    is_whole = kind == "number" and value.is_integer() and _allows(branches, "integer")
    if value is None or is_whole or _allows(branches, kind) or not _allows(branches, "string"):
        return value
    if isinstance(value, list) and not any(isinstance(each, dict | list) for each in value):
        return value  # it could be meant as lines, as words, or as its one item
    return value.text if isinstance(value, WrittenFloat) else json.dumps(value, ensure_ascii=False)


def _members(branches: list[Json]) -> list[Any]:
    return [each for branch in branches for each in _listed(branch.get("enum", branch.get("const", [])))]


def _allows(branches: list[Json], kind: str) -> bool:
    kinds = [each for branch in branches for each in _listed(branch.get("type")) if each]
    kinds += [KINDS.get(type(member), "string") for member in _members(branches)]
    kinds += ["null" for branch in branches if branch.get("nullable") is True]
    return not kinds or kind in kinds or (kind == "integer" and "number" in kinds)


def _of_member(branches: list[Json], key: str) -> list[Any]:
    """No pattern is run, so beside one it is not known which keys are additional."""
    return [
        section(each, "properties").get(key, None if "patternProperties" in each else each.get("additionalProperties"))
        for each in branches
    ]


def _from_text(text: str, branches: list[Json]) -> Any:
    if _allows(branches, "string") and (text in _members(branches) or not _members(branches)):
        return text
    if any("string" in _listed(branch.get("type")) and "enum" not in branch for branch in branches):
        return text
    word = text.strip()
    try:
        value = CONSTANTS[word] if word in CONSTANTS else whole_json(word)
    except Mismatch:
        return text
    kind = KINDS.get(type(value), "string")
    return value if kind != "string" and _allows(branches, kind) else text


def _branches(schemas: list[Any], root: Json) -> list[Json]:
    """These schemas, and all that they combine or refer to."""
    found = [schema for schema in schemas if isinstance(schema, dict)]
    for schema in found:
        if len(found) >= MAX_BRANCHES:
            break
        inner = [each for key in ("anyOf", "oneOf", "allOf") for each in _listed(schema.get(key))[:MAX_BRANCHES]]
        found += [each for each in (*inner, _referred(schema.get("$ref"), root)) if each and isinstance(each, dict)]
        if "type" not in schema and any(map(_has_no_type, _listed(schema.get("anyOf"))[:MAX_BRANCHES])):
            found.append(ANY_TYPE)
    return found


def _has_no_type(schema: Any) -> bool:
    return schema is True or (isinstance(schema, dict) and TYPING_KEYWORDS.isdisjoint(schema))


def _referred(reference: Any, root: Json) -> Json | None:
    if not isinstance(reference, str) or not f"{reference}/".startswith("#/"):
        return None
    for step in reference.split("/")[1:]:
        root = section(root, step.replace("~1", "/").replace("~0", "~"))
    return root


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
