"""Reading a translated request's fields, and refusing by name what a local box cannot do."""

from collections.abc import Collection, Iterator, Sequence

from app.api.body import checked, optional, required
from app.api.errors import ApiError, bad_request
from engines.chat.json import Json

MAX_QUOTED = 80  # characters of a client's own words that an error repeats


def unsupported(where: str, value: str | None, why: str) -> ApiError:
    what = where if value is None else f"{where} {value[:MAX_QUOTED]!r}"
    return ApiError(400, f"{what} is not supported: {why}.", "unsupported", param=where)


def unsupported_type(kind: str, where: str, why: str) -> ApiError:
    return unsupported(f"{where}.type", kind, why)


def objects(values: Sequence[object] | None, where: str) -> Iterator[tuple[Json, str]]:
    """Each object of an array, with its place."""
    for number, value in enumerate(values or ()):
        place = f"{where}[{number}]"
        yield checked(value, dict, place), place


def one_of(value: object, allowed: Collection[str], where: str) -> str:
    if isinstance(value, str) and value in allowed:
        return value
    raise bad_request(f"{where} must be one of {', '.join(allowed)}.", where)


def not_empty(holder: Json, name: str, where: str) -> str:
    if value := required(holder, name, str, where):
        return value
    raise bad_request(f"{where}.{name} must not be empty.", f"{where}.{name}")


def sampling(body: Json, limit_name: str) -> Json:
    """The settings that both dialects have, as chat completions spell them."""
    limit = optional(body, limit_name, int)
    if limit is not None and limit < 1:
        raise bad_request(f"{limit_name} must be at least 1.", limit_name)
    return {"max_tokens": limit, "temperature": _number(body, "temperature"), "top_p": _number(body, "top_p")}


def _number(body: Json, name: str) -> float | None:
    value = body.get(name)
    if value is None or type(value) is int or type(value) is float:
        return value
    raise bad_request(f"{name} must be a number.", name)
