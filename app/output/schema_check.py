"""Whether a value breaks a client's JSON Schema. The schema is the client's text, so it is not trusted.

- Only a certain breach is reported. An invalid schema, or one that takes too many steps, is not checked.
- No pattern is run, and a `$ref` is followed only where it points into the schema itself.
- A keyword that is skipped passes. So does a keyword above it for which a pass can mean failure, such as `not`.
- One counter weighs each keyword call by what it reads, so the same input gets the same result on any machine.
"""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import jsonschema
from jsonschema.exceptions import best_match
from msgspec.json import encode

from engines.chat.json import Json

MAX_STEPS = 60_000  # of about a microsecond each
CALL_STEPS = 4  # to apply a subschema, or to pass an error on
LONGEST_QUOTE = 80  # characters of a path, or of the value in a message
LONGEST_MESSAGE = 240

_NEVER_RUN = {"pattern", "format", "patternProperties", "unevaluatedProperties", "unevaluatedItems", "$dynamicRef"}
_NOT_MONOTONE = {"not", "oneOf", "if", "contains"}
_READ_WHOLE = {"enum", "const", "$ref", "multipleOf", "dependencies", "dependentRequired"}
_ROOT_ONLY = ("$schema", "$id")  # deeper down they would change the validator, or the meaning of a `$ref`


class Breach(NamedTuple):
    keyword: str  # a word of the standard, never the client's, so it may be logged
    path: str  # such as edits[0].line; empty for the whole value. It and the message are only for the model
    message: str

    @property
    def where(self) -> str:
        return f" at {self.path}" if self.path else ""


def breach(schema: Json, value: object) -> Breach | None:
    """The first rule that the value certainly breaks."""
    rules = _without_root_keys(schema)
    try:
        text = encode(rules)
        if any(f'"{key}":"'.encode() in text for key in _ROOT_ONLY):
            return None
        _work.set(_Work())
        error = next(_validator("/draft-0" in str(schema.get("$schema")))(rules).iter_errors(value), None)
        _work.set(_Work())
        if error is None or not _metaschema().is_valid(rules):
            return None
        detail = best_match([error])  # under anyOf or oneOf, the branch that came nearest
        quoted = repr(detail.instance)
    except Exception:  # the library raises errors of any kind for an invalid schema
        return None
    path = "".join(f".{step}" if str(step).isidentifier() else f"[{step!r}]" for step in detail.absolute_path)
    message = _clipped(detail.message.replace(quoted, _clipped(quoted, LONGEST_QUOTE), 1), LONGEST_MESSAGE)
    return Breach(str(error.validator or "false"), _clipped(path.removeprefix("."), LONGEST_QUOTE), message)


@dataclass(slots=True)
class _Work:
    steps: int = 0
    skipped: int = 0

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise TimeoutError


_work: ContextVar[_Work] = ContextVar("schema_work")


@cache
def _validator(is_draft_7: bool) -> Any:
    def keywords_of(schema: Json) -> Iterable[tuple[str, Any]]:
        _work.get().spend(CALL_STEPS + len(schema) // 4)
        return [("$ref", schema["$ref"])] if is_draft_7 and "$ref" in schema else schema.items()

    base = jsonschema.Draft7Validator if is_draft_7 else jsonschema.Draft202012Validator
    checks = {keyword: partial(_counted, keyword, check) for keyword, check in base.VALIDATORS.items()}
    return jsonschema.validators.create(base.META_SCHEMA, checks, applicable_validators=keywords_of)


@cache
def _metaschema() -> Any:
    """Draft 7's, with the keywords that came later. The later metaschemas need `$dynamicRef`, which is not run."""
    validator = _validator(True)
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
    return validator(_without_root_keys(validator.META_SCHEMA) | {"properties": properties})


def _counted(
    keyword: str, check: Callable[..., Iterator[Any]], validator: Any, rule: Any, value: Any, schema: Json
) -> Iterator[Any]:
    work = _work.get()
    work.spend(1 + _steps(keyword, rule, value))
    if _is_skipped(keyword, rule, value, schema):
        work.skipped += 1
        return
    skipped = work.skipped
    for error in check(validator, rule, value, schema) or ():
        work.spend(CALL_STEPS + len(error.message) // 32)  # the library prints the value into each error
        if keyword in _NOT_MONOTONE and work.skipped > skipped:
            return
        yield error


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
        case "anyOf" | "oneOf" | "not" | "if" | "contains":  # the errors of a `false` here would not be counted
            return rule is False or (isinstance(rule, list) and False in rule)
    return keyword in _NEVER_RUN


def _steps(keyword: str, rule: Any, value: Any) -> int:
    """The keyword's own work, without that of its subschemas."""
    if keyword in _READ_WHOLE:
        return len(encode(rule)) // 8
    if keyword == "uniqueItems" and rule and isinstance(value, list):
        can_be_sorted = set(map(type, value)) in ({str}, {int})
        return len(encode(value)) * (1 if can_be_sorted else len(value)) // 8
    return sum(len(each) for each in (rule, value) if isinstance(each, list | dict)) // 2


def _without_root_keys(schema: Json) -> Json:
    return {key: value for key, value in schema.items() if key not in _ROOT_ONLY}


def _clipped(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest - 3]}..."
