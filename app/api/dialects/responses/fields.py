"""Reading a request's fields, and refusing by name what a local box cannot do."""

from collections.abc import Iterator

from app.api.errors import ApiError, bad_request
from app.api.parsing import checked, optional, required
from engines.inference import Json

MAX_QUOTED = 64
NOT_STORED = "failwise stores nothing, so send the whole conversation in input"
NEEDS_STORAGE = {
    "previous_response_id": NOT_STORED,
    "conversation": NOT_STORED,
    "background": "failwise stores nothing, so wait for the response or stream it",
    "prompt": "failwise stores no templates, so send the text in instructions",
}


def unsupported(what: str, where: str, why: str) -> ApiError:
    return ApiError(400, f"{what} is not supported: {why}.", "unsupported", param=where)


def unsupported_type(kind: str, where: str, why: str) -> ApiError:
    return unsupported(f"{where}.type {kind[:MAX_QUOTED]!r}", f"{where}.type", why)


def refuse_storage(body: Json) -> None:
    for name, why in NEEDS_STORAGE.items():
        if body.get(name):
            raise unsupported(name, name, why)


def objects(values: list[object] | None, where: str) -> Iterator[tuple[Json, str]]:
    """Each object of an array, with its place."""
    for number, value in enumerate(values or ()):
        place = f"{where}[{number}]"
        yield checked(value, dict, place), place


def one_of(value: object, allowed: tuple[str, ...], where: str) -> str:
    if isinstance(value, str) and value in allowed:
        return value
    raise bad_request(f"{where} must be one of {', '.join(allowed)}.", where)


def not_empty(holder: Json, name: str, where: str) -> str:
    if value := required(holder, name, str, where):
        return value
    raise bad_request(f"{where}.{name} must not be empty.", f"{where}.{name}")


def without_none(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def generation_fields(body: Json) -> Json:
    """As chat completions spell them."""
    limit = optional(body, "max_output_tokens", int)
    if limit is not None and limit < 1:
        raise bad_request("max_output_tokens must be at least 1.", "max_output_tokens")
    sampling = {name: _number(body, name) for name in ("temperature", "top_p")}
    return {"max_tokens": limit, **sampling, "response_format": _response_format(body)}


def _number(body: Json, name: str) -> float | None:
    value = body.get(name)
    if value is None or type(value) is int or type(value) is float:
        return value
    raise bad_request(f"{name} must be a number.", name)


def _response_format(body: Json) -> Json | None:
    where = "text.format"
    wanted = optional(optional(body, "text", dict) or {}, "format", dict, "text")
    if wanted is None:
        return None
    kind = one_of(wanted.get("type"), ("text", "json_object", "json_schema"), f"{where}.type")
    if kind != "json_schema":
        return None if kind == "text" else {"type": kind}
    schema = {
        "name": required(wanted, "name", str, where),
        "description": optional(wanted, "description", str, where),
        "schema": required(wanted, "schema", dict, where),
        "strict": optional(wanted, "strict", bool, where),
    }
    return {"type": kind, "json_schema": without_none(schema)}
