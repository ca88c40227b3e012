"""A Messages request, as a chat request. A field that is not read here is dropped."""

from app.api.dialects.messages.blocks import unsupported
from app.api.dialects.messages.history import history_of
from app.api.dialects.messages.tools import tool_fields
from app.api.dialects.translation import chat_request
from app.api.errors import bad_request
from app.api.parsing import checked, optional, required
from engines.context.contract import Message
from engines.context.size import history_tokens, value_tokens
from engines.inference import Json


def to_chat(body: Json) -> Json:
    fields = {
        "model": required(body, "model", str),
        "max_tokens": _max_tokens(body),
        "temperature": _number(body, "temperature"),
        "top_p": _number(body, "top_p"),
        "top_k": optional(body, "top_k", int),
        "stop": _stops(body) or None,
        "response_format": _response_format(body),
        **tool_fields(body),
    }
    messages = history_of(body)
    # Some llama-server builds repeat a prefill in an unstreamed reply. A stream holds only the new text.
    streams = optional(body, "stream", bool) or ends_in_prefill(messages)
    return chat_request(messages, fields, streams)


def ends_in_prefill(messages: list[Message]) -> bool:
    return bool(messages) and messages[-1]["role"] == "assistant" and "tool_calls" not in messages[-1]


def to_prompt(body: Json) -> Json:
    """Only what takes room in the window."""
    return chat_request(history_of(body), tool_fields(body), streams=False)


def prompt_size(request: Json) -> float:
    """The estimated tokens of a translated request."""
    return value_tokens(request.get("tools")) + history_tokens(request["messages"])


def wants_thinking(body: Json) -> bool:
    thinking = optional(body, "thinking", dict)
    return thinking is None or required(thinking, "type", str, "thinking") != "disabled"


def _max_tokens(body: Json) -> int:
    if (limit := required(body, "max_tokens", int)) < 1:
        raise bad_request("max_tokens must be 1 or more.", "max_tokens")
    return limit


def _number(body: Json, name: str) -> float | None:
    value = body.get(name)
    if value is not None and type(value) not in (int, float):
        raise bad_request(f"{name} must be a number.", name)
    return value


def _stops(body: Json) -> list[str]:
    stops = optional(body, "stop_sequences", list) or []
    return [stop for number, stop in enumerate(stops) if checked(stop, str, f"stop_sequences[{number}]")]


def _response_format(body: Json) -> Json | None:
    config = optional(body, "output_config", dict) or {}
    where = "output_format" if config.get("format") is None else "output_config.format"  # the first is the older name
    wanted = body.get(where) if where == "output_format" else config["format"]
    if wanted is None:
        return None
    if (kind := required(checked(wanted, dict, where), "type", str, where)) != "json_schema":
        raise unsupported(f"{where}.type", kind, "The one format is json_schema.")
    schema = required(wanted, "schema", dict, where)
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
