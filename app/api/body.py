"""Reads a client's JSON, and names the field that is wrong."""

import itertools
import re
from typing import Any, TypeVar

import msgspec

from app.api.errors import ApiError, bad_request
from engines.chat.json import MAX_DEPTH, Json, is_too_deep

T = TypeVar("T")

KIND_NAMES = {dict: "an object", list: "an array", str: "a string", int: "an integer", bool: "true or false"}
HIGH = rb"[89ab][0-9a-f]{2}"
LOW = rb"[c-f][0-9a-f]{2}"
HALF_A_PAIR = re.compile(rb"\\ud(?:%b(?!\\ud%b)|(?<!\\ud%b\\ud)%b)" % (HIGH, LOW, HIGH, LOW), re.IGNORECASE)
MAX_HALVES = 10_000
MAX_VALUES = 1_000_000  # each takes some 70 bytes once parsed, however short it is. An agent sends 50,000 at most
MAX_MESSAGES = 50_000


def parse_object(raw: bytes | bytearray) -> Json:
    if _has_too_many_values(raw):
        raise bad_request(f"The body has more than {MAX_VALUES:,} values.")
    try:
        body = _decode(raw)
    except RecursionError:
        raise too_deep() from None
    except ValueError as error:
        raise bad_request(f"The body is not valid JSON: {error}") from None
    if not isinstance(body, dict):
        raise bad_request("The body must be a JSON object.")
    if isinstance(body.get("messages"), list) and len(body["messages"]) > MAX_MESSAGES:
        raise bad_request(f"messages has more than {MAX_MESSAGES} items.", "messages")
    if is_too_deep(body):
        raise too_deep()
    return body


def _has_too_many_values(raw: bytes | bytearray) -> bool:
    """Each value follows a comma or an opening bracket. Those inside strings are told apart only where it matters."""
    if len(raw) <= MAX_VALUES or _separators(raw) <= MAX_VALUES:
        return False
    unescaped = raw.replace(b"\\\\", b"").replace(b'\\"', b"")
    if unescaped.count(b'"') > 4 * MAX_VALUES:  # a value and its name have four at most
        return True
    return _separators(b"".join(unescaped.split(b'"')[::2])) > MAX_VALUES


def _separators(raw: bytes | bytearray) -> int:
    return raw.count(b",") + raw.count(b"{") + raw.count(b"[")


def _decode(raw: bytes | bytearray) -> Any:
    try:
        return msgspec.json.decode(raw)
    except msgspec.DecodeError:
        # JavaScript clients cut strings in the middle of an emoji, and then send that half with every later turn.
        return msgspec.json.decode(_without_halves(raw))


def _without_halves(raw: bytes | bytearray) -> bytearray:
    mended = bytearray(raw)
    for half in itertools.islice(HALF_A_PAIR.finditer(raw), MAX_HALVES):
        before = raw[max(0, half.start() - 64) : half.start()]
        if (len(before) - len(before.rstrip(b"\\"))) % 2 == 0:  # or else its backslash is itself escaped
            mended[half.start() : half.end()] = rb"\ufffd"
    return mended


def too_deep() -> ApiError:
    return bad_request(f"The body is nested more than {MAX_DEPTH} levels deep.")


def check_shape(value: object, shape: Any, where: str) -> None:
    """For a long list: it runs in C, and works out the field's name only when there is a fault."""
    try:
        msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        fault, _, path = str(error).partition(" - at `$")
        where += path.rstrip("`")
        if missing := re.search(r"missing required field `(\w+)`", fault):
            raise bad_request(f"{where}.{missing[1]} is required.", f"{where}.{missing[1]}") from None
        raise bad_request(f"{where} has the wrong type. {fault}.", where) from None


def checked(value: object, kind: type[T], where: str) -> T:
    if type(value) is kind:
        return value
    raise bad_request(f"{where} is required." if value is None else f"{where} must be {KIND_NAMES[kind]}.", where)


def required(holder: Json, name: str, kind: type[T], where: str = "") -> T:
    value = holder.get(name)
    return value if type(value) is kind else checked(value, kind, f"{where}.{name}" if where else name)


def optional(holder: Json, name: str, kind: type[T], where: str = "") -> T | None:
    return None if holder.get(name) is None else required(holder, name, kind, where)
