"""A Messages request, as a chat request. A field that is not read here is dropped."""

from app.api.body import checked, optional, required
from app.api.dialects.fields import sampling, unsupported_type
from app.api.dialects.messages.history import history_of
from app.api.dialects.messages.tools import tool_fields
from app.api.dialects.translation import chat_request
from engines.chat.json import Json


def to_chat(body: Json) -> Json:
    required(body, "max_tokens", int)
    _refuse_stored_history(body)
    fields = {
        "model": required(body, "model", str),
        **sampling(body, "max_tokens"),
        "top_k": optional(body, "top_k", int),
        "stop": _stops(body) or None,
        "response_format": _response_format(body),
        **tool_fields(body),
    }
    return chat_request(history_of(body), fields, optional(body, "stream", bool))


def to_prompt(body: Json) -> Json:
    """Only what takes room in the window."""
    return chat_request(history_of(body), tool_fields(body), streams=False)


def wants_thinking(body: Json) -> bool:
    thinking = optional(body, "thinking", dict)
    return thinking is None or required(thinking, "type", str, "thinking") != "disabled"


def _refuse_stored_history(body: Json) -> None:
    """A request that creates a thread holds the whole conversation. One that continues it holds only the new turn."""
    thread = optional(body, "thread", dict)
    if thread is not None and (kind := required(thread, "type", str, "thread")) != "create":
        raise unsupported_type(kind, "thread", "failwise stores nothing, so send the whole conversation")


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
        raise unsupported_type(kind, where, "the one format is json_schema")
    schema = required(wanted, "schema", dict, where)
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
