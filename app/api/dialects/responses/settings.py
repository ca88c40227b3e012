"""A request's top-level settings, and how a response repeats them. Open Responses requires each field there."""

from app.api.body import optional, required
from app.api.dialects.fields import one_of, sampling, unsupported
from engines.chat.json import Json, section, without_none

NEEDS_STORAGE = {
    "conversation": "failwise stores only responses, so use previous_response_id",
    "background": "wait for the response, or stream it",
    "prompt": "failwise stores no templates, so send the text in instructions",
}
DEFAULTS: Json = {
    "instructions": None,
    "max_output_tokens": None,
    "parallel_tool_calls": True,
    "temperature": 1.0,  # these two may not be null, and the box does not tell its own
    "top_p": 1.0,
    "tool_choice": "auto",
}
# These are refused or dropped, so the request does not change them.
FIXED: Json = {
    "background": False,
    "frequency_penalty": 0.0,
    "max_tool_calls": None,
    "presence_penalty": 0.0,
    "service_tier": "default",
    "top_logprobs": 0,
    "truncation": "disabled",
}
LABELS = ("previous_response_id", "prompt_cache_key", "safety_identifier")
FUNCTION_FIELDS: Json = dict.fromkeys(("description", "parameters", "strict"))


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


def echoed(body: Json) -> Json:
    """Of a body whose tools, text and reasoning have been checked."""
    reasoning = body.get("reasoning")
    return {
        **{name: default if body.get(name) is None else body[name] for name, default in DEFAULTS.items()},
        **{name: body[name] if isinstance(body.get(name), str) else None for name in LABELS},
        **FIXED,
        "metadata": optional(body, "metadata", dict) or {},
        "reasoning": None if reasoning is None else {"effort": None, "summary": None} | reasoning,
        "text": _text(section(body, "text")),
        "tools": [FUNCTION_FIELDS | tool if tool["type"] == "function" else tool for tool in body.get("tools") or ()],
    }


def _text(text: Json) -> Json:
    form = text.get("format") or {"type": "text"}
    if form["type"] == "json_schema":
        form = form | {"description": form.get("description"), "strict": bool(form.get("strict"))}
    return {"format": form} | ({"verbosity": text["verbosity"]} if text.get("verbosity") else {})
