"""Whether a value breaks a client's JSON Schema. The schema is the client's text, so it is not trusted.

- Only a certain breach is reported. An invalid schema, or one that takes too many steps, is not checked.
- No pattern is run, and a `$ref` is followed only where it points into the schema itself.
- A keyword that is skipped passes. So does a keyword above it for which a pass can mean failure, such as `not`.
- Work is counted in steps of about a microsecond, so the same input gets the same result on any machine.
"""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any

from engines.chat.json import Json

MAX_STEPS = 60_000
DESCENT_STEPS = 4  # to apply a subschema, or to make an error
CHARACTERS_PER_STEP = 32
MAX_INTEGER_BITS = 256  # the time to print one grows with its square

_NEVER_RUN = {"pattern", "format", "patternProperties", "unevaluatedProperties", "unevaluatedItems", "$dynamicRef"}
_NOT_MONOTONE = {"not", "oneOf", "if", "contains"}
_VISIT_MEMBERS = {"items", "additionalItems", "contains", "additionalProperties", "propertyNames"}
_VISIT_OWN_MEMBERS = {"allOf", "anyOf", "oneOf", "prefixItems"}
_LIST_NAMES = {"dependencies", "dependentRequired"}
_ROOT_ONLY = ("$schema", "$id")  # deeper down they would change the validator, or the meaning of a `$ref`

_Keyword = Callable[[Any, Any, Any, Json], Iterator[Any]]


def breach(schema: Json, value: object) -> str | None:
    """The keyword that the value certainly breaks, or None. It is a word of the standard, never the client's."""
    _work.set(_Work())
    dialect = schema.get("$schema")
    is_old = isinstance(dialect, str) and "/draft-0" in dialect
    validator = _validator("Draft7Validator" if is_old else "Draft202012Validator")
    try:
        rules = _copied(_without_root_keys(schema), is_schema=True)
        error = next(validator(rules).iter_errors(_copied(value)), None)
        _work.set(_Work())
        if error is None or not _metaschema().is_valid(rules):
            return None
    except Exception:  # the library raises errors of any kind for an invalid schema
        return None
    return str(error.validator or "false")


class _Unchecked(Exception):
    pass


@dataclass(slots=True)
class _Work:
    steps: int = 0
    skipped: int = 0

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise _Unchecked


_work: ContextVar[_Work] = ContextVar("schema_work")


class _Copy:
    """The library prints the value and the schema into each error, which would be work that is not counted."""

    size = 1  # in steps, with all that it holds

    def __repr__(self) -> str:
        return ""


class _Text(_Copy, str):
    pass


class _Array(_Copy, list[Any]):
    pass


class _Object(_Copy, dict[str, Any]):
    def items(self) -> Any:
        """The library reads a subschema through this, unknown keywords included."""
        _work.get().spend(DESCENT_STEPS + len(self) // 4)
        return super().items()


def _copied(value: object, is_schema: bool = False) -> Any:
    work = _work.get()
    before = work.steps
    work.spend(1)
    copy: _Copy
    if isinstance(value, str):
        work.spend(len(value) // CHARACTERS_PER_STEP)
        copy = _Text(value)
    elif isinstance(value, list):
        copy = _Array(_copied(each, is_schema) for each in value)
    elif isinstance(value, dict):
        if is_schema and any(isinstance(value.get(key), str) for key in _ROOT_ONLY):
            raise _Unchecked
        copy = _Object((_copied(key), _copied(each, is_schema)) for key, each in value.items())
    elif isinstance(value, int) and value.bit_length() > MAX_INTEGER_BITS:
        raise _Unchecked
    else:
        return value
    copy.size = work.steps - before
    return copy


def _without_root_keys(schema: Json) -> Json:
    return {key: value for key, value in schema.items() if key not in _ROOT_ONLY}


@cache
def _validator(name: str) -> Any:
    import jsonschema  # here, because it takes memory that most installations never need

    base = getattr(jsonschema, name)
    keywords = {keyword: _bounded(keyword, check) for keyword, check in base.VALIDATORS.items()}
    return jsonschema.validators.extend(base, keywords)


@cache
def _metaschema() -> Any:
    """Draft 7's, with the keywords that came later. The later metaschemas need `$dynamicRef`, which is not run."""
    validator = _validator("Draft7Validator")
    known = validator.META_SCHEMA["properties"]
    alike = {
        "$defs": "definitions",
        "prefixItems": "allOf",
        "dependentSchemas": "definitions",
        "dependentRequired": "dependencies",
        "minContains": "minItems",
        "maxContains": "maxItems",
    }
    properties = known | {new: known[old] for new, old in alike.items()}
    return validator(_copied(_without_root_keys(validator.META_SCHEMA) | {"properties": properties}))


def _bounded(keyword: str, check: _Keyword) -> _Keyword:
    def bounded(validator: Any, rule: Any, value: Any, schema: Json) -> Iterator[Any]:
        work = _work.get()
        work.spend(1 + _steps(keyword, rule, value))
        if _is_skipped(keyword, rule, value, schema):
            work.skipped += 1
            return
        skipped = work.skipped
        for error in check(validator, rule, value, schema) or ():
            work.spend(2 * DESCENT_STEPS)
            if keyword in _NOT_MONOTONE and work.skipped > skipped:
                return
            yield error

    return bounded


def _is_skipped(keyword: str, rule: Any, value: object, schema: Json) -> bool:
    match keyword:
        case "$ref":
            return not (rule == "#" or rule.startswith("#/"))
        case "additionalProperties":
            return "patternProperties" in schema
        case "multipleOf":  # in binary, 0.07 is no multiple of 0.01
            return isinstance(rule, float) or isinstance(value, float)
        case "type":  # OpenAPI's way to allow null, which some engines honour
            return value is None and schema.get("nullable") is True
    return keyword in _NEVER_RUN


def _steps(keyword: str, rule: Any, value: Any) -> int:
    """The keyword's own work, without that of its subschemas."""
    if keyword in ("enum", "const"):
        return _size(rule)
    if keyword in _LIST_NAMES:
        return DESCENT_STEPS * _size(rule)
    if keyword == "uniqueItems" and rule and isinstance(value, list):
        can_be_sorted = set(map(type, value)) in ({_Text}, {int})
        return _size(value) * (2 if can_be_sorted else len(value))
    if keyword == "$ref":
        return DESCENT_STEPS + len(rule)
    if keyword in _VISIT_MEMBERS:
        return DESCENT_STEPS * _members(value)
    return DESCENT_STEPS * _members(rule) if keyword in _VISIT_OWN_MEMBERS else _members(rule) // 4


def _size(value: object) -> int:
    return value.size if isinstance(value, _Copy) else 1


def _members(value: object) -> int:
    return len(value) if isinstance(value, list | dict) else 0
