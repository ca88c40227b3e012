"""A backend's `paid`: true, false, or a cap."""

from typing import Annotated, NamedTuple

from pydantic import PlainValidator

from app.config import values as v
from app.config.errors import BadSetting
from app.config.section import BadEntry

CAP = "daily_tokens"


class Payment(NamedTuple):
    daily_tokens: int | None = None


def _payment(value: object) -> Payment | None:
    if value is None or isinstance(value, Payment):
        return value
    if not isinstance(value, dict):
        if (word := str(value).strip().lower()) not in v.SWITCH:
            raise ValueError(f"needs true, false or a cap, such as {{{CAP}: 2000000}}")
        return Payment() if v.SWITCH[word] else None
    if stray := next((key for key in value if key != CAP), None):
        raise BadEntry((stray,), f"has an unknown key; the only key under paid is '{CAP}'")
    try:
        # An empty cap must not pass for no cap.
        tokens = v.whole_number(value.get(CAP))
    except ValueError as error:
        raise BadSetting((CAP,), f"{error}; for no cap, write paid: true") from None
    if tokens < 0:
        raise BadSetting((CAP,), "cannot be less than 0")
    return Payment(tokens)


_CAPPED = {
    "type": "object",
    "properties": {CAP: {"type": ["integer", "string"]}},
    "required": [CAP],
    "additionalProperties": False,
}
Paid = Annotated[Payment | None, PlainValidator(_payment), v.written_as({"type": "boolean"}, _CAPPED)]
