"""Values and sections, as people type them. No message here repeats a value, which may be a key."""

import math
import re
from typing import Annotated, Any, ClassVar, NamedTuple
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    WithJsonSchema,
    model_validator,
)

from app.config.errors import BadEntry, BadSetting

SECONDS_IN = {
    unit: seconds
    for seconds, units in {
        0.001: ("ms",),
        1: ("", "s", "sec", "secs", "second", "seconds"),
        60: ("m", "min", "mins", "minute", "minutes"),
        3600: ("h", "hr", "hour", "hours"),
    }.items()
    for unit in units
}
SWITCH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
STATE_SCHEMES = ("redis", "rediss", "valkey", "valkeys")
IN_MEMORY = "memory"
STATE_FILE = r"^[^:]+\.(db|sqlite3?)$"  # narrow, so that a mistyped address does not become a file
BUILT_IN_COMPRESSION = ("summarize", "trim", "off")
CAP = "daily_tokens"

_NUMBER = r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?"
_VARIABLE = {"type": "string", "pattern": r"\$\{\w+\}"}
_TEXT = {"type": ["string", "number"]}


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True, validate_default=True)

    shorthand: ClassVar[str | None] = None  # The key that a bare value stands for.
    never_empty: ClassVar[tuple[str, ...]] = ()  # Taken as absent, these would lift a limit in silence.

    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, value: object) -> object:
        """An empty section or setting means its default."""
        if value is None:
            return {}
        if isinstance(value, dict):
            for key in cls.never_empty:
                if key in value and value[key] is None:
                    raise BadSetting((key,), "is empty; give it a value, or leave it out")
            return {key: item for key, item in value.items() if item is not None or key not in cls.model_fields}
        return {cls.shorthand: value} if cls.shorthand else value


class Payment(NamedTuple):
    daily_tokens: int | None = None


def is_off(value: object) -> bool:
    return value is False or (isinstance(value, str) and value.strip().lower() in ("", "off", "false", "none"))


def none_if_off(value: object) -> object:
    return None if is_off(value) else value


def text(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError("needs one piece of text")
    if not (stripped := str(value).strip()):
        raise ValueError("is empty")
    return stripped


def listed(value: object) -> object:
    """One string stands for a list, which commas divide, so that a variable can hold several items."""
    if isinstance(value, str):
        return [item for item in value.split(",") if item.strip()] or [""]
    return [value] if isinstance(value, int | float) else value


def _names(value: object) -> object:
    return () if is_off(value) else listed(value)


def _keys(value: object) -> object:
    if is_off(value):  # An empty variable must not open the door, nor the word "off" become the key.
        raise ValueError("is empty or off; give a key, or write [] for no keys")
    return listed(value)


def _key(value: object) -> str:
    key = text(value)
    if not (key.isascii() and key.isprintable()):
        raise ValueError("holds a line break or a character that is not ASCII, which an HTTP header cannot carry")
    return key


def _none_if_blank(value: object) -> object:
    return None if isinstance(value, str) and not value.strip() else value


def _switch(value: object) -> bool:
    if (word := str(value).strip().lower()) not in SWITCH:
        raise ValueError("needs true or false")
    return SWITCH[word]


def _seconds(value: object) -> float:
    typed = str(value).strip().lower()
    if not (match := re.fullmatch(rf"({_NUMBER}) *([a-z]*)", typed)) or match[2] not in SECONDS_IN:
        raise ValueError("needs a number of seconds, or one number with a unit, such as 1.5, 500ms, 30s or 2m")
    return _finite(float(match[1]) * SECONDS_IN[match[2]])


def _megabytes(value: object) -> float:
    if not (match := re.fullmatch(rf"({_NUMBER}) *(?:mb?|mib)?", str(value).strip().lower())):
        raise ValueError("needs a number of megabytes, such as 64")
    return _finite(float(match[1]))


def _finite(number: float) -> float:
    if not math.isfinite(number):
        raise ValueError("is too large")
    return number


def whole_number(value: object) -> int:
    typed = str(value).strip().lower()
    if match := re.fullmatch(r"(\d{1,6}) *k", typed):
        raise ValueError(f"{typed} is ambiguous: write {int(match[1]) * 1000} or {int(match[1]) * 1024}")
    # 32.000 is left out: to some it is 32, to others 32000.
    if not re.fullmatch(r"[+-]?(\d{1,15}|\d{1,3}([,_]\d{3}){1,4})(\.0)?", typed):
        raise ValueError("needs a whole number, in plain digits")
    return int(re.sub(r"[,_]|\.0$", "", typed))


def _status(value: object) -> int:
    if not re.fullmatch(r"[2-5][0-9][0-9]", typed := str(value).strip()):
        raise ValueError("needs one HTTP status, from 200 to 599")
    return int(typed)


def snake_case(value: object) -> str:
    """A verdict's word, whatever its case and punctuation: the status page shows rate_limit as rate limit."""
    return re.sub(r"[ -]", "_", text(value).lower())


def folded(value: object) -> str:
    """A choice, whatever its case and punctuation: llama.cpp is llamacpp."""
    return re.sub(r"[ ._-]", "", text(value).lower())


def _compression_engine(value: object) -> str:
    if is_off(value) and value != "":
        return "off"
    name = text(value)
    if SWITCH.get(name.lower()):
        raise ValueError(f"needs the name of an engine: {', '.join(BUILT_IN_COMPRESSION)} or a plugin's")
    if name.lower() in SWITCH:
        return "off"
    return name.lower() if name.lower() in BUILT_IN_COMPRESSION else name


def is_state_file(state: str) -> bool:
    return bool(re.fullmatch(STATE_FILE, state)) and state.isprintable()


def _state(value: object) -> str | None:
    if value is None or value == "":  # as from a variable that is not set
        return None
    if is_off(value) or (state := text(value)).lower() == IN_MEMORY:
        return IN_MEMORY
    return state if is_state_file(state) else _state_url(state)


def _state_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in STATE_SCHEMES and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        schemes = ", ".join(STATE_SCHEMES)
        raise ValueError(
            "needs memory, a file whose name ends in .db, .sqlite or .sqlite3, "
            f"or a URL such as redis://host:6379 ({schemes}), with any password percent-encoded"
        )
    if not re.fullmatch(r"/?[0-9]*/?", parts.path):
        raise ValueError("only a database's number may follow the host, as in redis://host:6379/1")
    return parts.scheme + url[len(parts.scheme) :]


def _payment(value: object) -> Payment | None:
    if value is None or isinstance(value, Payment):
        return value
    if not isinstance(value, dict):
        if (word := str(value).strip().lower()) not in SWITCH:
            raise ValueError(f"needs true, false or a cap, such as {{{CAP}: 2000000}}")
        return Payment() if SWITCH[word] else None
    if stray := next((key for key in value if key != CAP), None):
        raise BadEntry((stray,), f"has an unknown key; the only key under paid is '{CAP}'")
    try:
        # An empty cap must not pass for no cap.
        tokens = whole_number(value.get(CAP))
    except ValueError as error:
        raise BadSetting((CAP,), f"{error}; for no cap, write paid: true") from None
    if tokens < 0:
        raise BadSetting((CAP,), "cannot be less than 0")
    return Payment(tokens)


def _unique(items: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(items))


def written_as(*forms: dict[str, Any]) -> WithJsonSchema:
    """For editors, which see what is typed and not what it becomes."""
    return WithJsonSchema({"anyOf": [*forms, _VARIABLE]})


_OFF = {"enum": [False, "off"]}
_TIME = {"type": "string", "pattern": rf"^[0-9.]+ *({'|'.join(SECONDS_IN)})$"}
_POSITIVE = {"type": "number", "exclusiveMinimum": 0}
_COUNT = {"type": "integer", "minimum": 1}
_LIST = {"type": "array", "items": _TEXT}
_CAPPED = {
    "type": "object",
    "properties": {CAP: {"type": ["integer", "string"]}},
    "required": [CAP],
    "additionalProperties": False,
}

Text = Annotated[str, BeforeValidator(text), WithJsonSchema(_TEXT)]
Key = Annotated[str, BeforeValidator(_key), WithJsonSchema(_TEXT)]
OptionalKey = Annotated[Key | None, BeforeValidator(_none_if_blank)]
Keys = Annotated[tuple[Key, ...], BeforeValidator(_keys), AfterValidator(_unique), written_as(_LIST, _TEXT)]
Names = Annotated[tuple[Text, ...], BeforeValidator(_names), AfterValidator(_unique), written_as(_LIST, _TEXT, _OFF)]
Switch = Annotated[bool, BeforeValidator(_switch), written_as({"type": "boolean"}, {"enum": list(SWITCH)})]
Seconds = Annotated[float, Field(gt=0), BeforeValidator(_seconds), written_as(_POSITIVE, _TIME)]
SecondsOrZero = Annotated[
    float, Field(ge=0), BeforeValidator(_seconds), written_as({"type": "number", "minimum": 0}, _TIME)
]
Megabytes = Annotated[float, Field(gt=0), BeforeValidator(_megabytes), written_as(_POSITIVE)]
MegabytesOrNone = Annotated[
    float,
    Field(ge=0),
    BeforeValidator(lambda value: 0 if is_off(value) else _megabytes(value)),
    written_as({"type": "number", "minimum": 0}, _OFF),
]
Count = Annotated[int, Field(gt=0), BeforeValidator(whole_number), written_as(_COUNT)]
OptionalCount = Annotated[Count | None, BeforeValidator(none_if_off), written_as(_COUNT, _OFF)]
Status = Annotated[int, BeforeValidator(_status), written_as({"type": "integer", "minimum": 200, "maximum": 599})]
Paid = Annotated[Payment | None, PlainValidator(_payment), written_as({"type": "boolean"}, _CAPPED)]
CompressionEngine = Annotated[str, BeforeValidator(_compression_engine), written_as(_TEXT, _OFF)]
State = Annotated[
    str | None,
    BeforeValidator(_state),
    written_as(
        {"type": "string", "pattern": f"^({'|'.join(STATE_SCHEMES)})://"},
        {"type": "string", "pattern": STATE_FILE},
        {"const": IN_MEMORY},
        _OFF,
    ),
]
