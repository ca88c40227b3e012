"""Types for values that were written as bare text.

A value stays a string where a string is allowed, where no type is declared, and where it is not of a declared type.
"""

from typing import Any

from app.output.call_formats.cursor import Mismatch
from app.output.call_formats.values import CONSTANTS, Untyped, whole_json
from engines.chat.json import Json, section

MAX_BRANCHES = 256  # also ends a cycle of references
KINDS = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object", type(None): "null"}


def typed(arguments: Json, schema: Json) -> Json:
    result: Json = _typed(arguments, _branches([schema], schema), schema)
    return result


def _typed(value: Any, branches: list[Json], root: Json) -> Any:
    if isinstance(value, dict):
        return {key: _typed(each, _branches(_of_member(branches, key), root), root) for key, each in value.items()}
    if isinstance(value, list):
        inner = _branches([branch.get("items") for branch in branches], root)
        return [_typed(each, inner, root) for each in value]
    return _converted(str(value), branches) if isinstance(value, Untyped) else value


def _of_member(branches: list[Json], key: str) -> list[Any]:
    return [section(branch, "properties").get(key, branch.get("additionalProperties")) for branch in branches]


def _converted(text: str, branches: list[Json]) -> Any:
    members = [each for branch in branches for each in _listed(branch.get("enum", branch.get("const", [])))]
    kinds = [kind for branch in branches for kind in _listed(branch.get("type"))]
    kinds += [KINDS.get(type(member)) for member in members]
    if "string" in kinds or text in members:
        return text
    word = text.strip()
    try:
        value = CONSTANTS[word] if word in CONSTANTS else whole_json(word)
    except Mismatch:
        return text
    kind = KINDS.get(type(value), "string")
    return value if kind in kinds or (kind == "integer" and "number" in kinds) else text


def _branches(schemas: list[Any], root: Json) -> list[Json]:
    """These schemas, and all that they combine or refer to."""
    found = [schema for schema in schemas if isinstance(schema, dict)]
    for schema in found:
        if len(found) >= MAX_BRANCHES:
            break
        inner = [each for key in ("anyOf", "oneOf", "allOf") for each in _listed(schema.get(key))[:MAX_BRANCHES]]
        found += [each for each in (*inner, _referred(schema.get("$ref"), root)) if each and isinstance(each, dict)]
    return found


def _referred(reference: Any, root: Json) -> Json | None:
    if not isinstance(reference, str) or not f"{reference}/".startswith("#/"):
        return None
    for step in reference.split("/")[1:]:
        root = section(root, step.replace("~1", "/").replace("~0", "~"))
    return root


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
