"""The settings that a response repeats. Open Responses requires each field, even where the request had none."""

from app.api.body import optional
from engines.chat.json import Json, section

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
    "previous_response_id": None,
    "service_tier": "default",
    "store": False,
    "top_logprobs": 0,
    "truncation": "disabled",
}
LABELS = ("prompt_cache_key", "safety_identifier")
FUNCTION_FIELDS: Json = dict.fromkeys(("description", "parameters", "strict"))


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
