"""A request's top-level settings."""

from app.api.body import optional, required
from app.api.dialects.fields import one_of, sampling, unsupported, without_none
from engines.chat.json import Json

NOT_STORED = "failwise stores nothing, so send the whole conversation in input"
NEEDS_STORAGE = {
    "previous_response_id": NOT_STORED,
    "conversation": NOT_STORED,
    "background": "failwise stores nothing, so wait for the response or stream it",
    "prompt": "failwise stores no templates, so send the text in instructions",
}


def refuse_storage(body: Json) -> None:
    for name, why in NEEDS_STORAGE.items():
        if body.get(name):
            raise unsupported(name, None, why)


def generation_fields(body: Json) -> Json:
    """As chat completions spell them."""
    return {**sampling(body, "max_output_tokens"), "response_format": _response_format(body)}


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
