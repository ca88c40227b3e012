"""The parts of a chat request, as the translated dialects build them.

Clients send their whole history each turn, so refusing an old attachment that chat has no form for would end the
conversation. It becomes a note. One in the user's latest message is refused, as an answer without it would be a
pretence.
"""

from collections.abc import Sequence

import msgspec

from app.api.errors import ApiError, bad_request
from engines.chat.json import Json, without_none
from engines.chat.messages import Message, text_part
from engines.context.units import in_marked_order

MAX_NAMED = 300  # characters of a name or URL in a note
ASK_FOR_A_SUMMARY = (
    "This conversation is about to be replaced by your summary of it. Write that summary now: the task, what has been "
    "done and found, the decisions made, exact names and paths, and what is left to do. Write nothing else."
)
SUMMARY_LABEL = "[Summary of the conversation so far]\n"


def named_event(data: Json) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (data["type"].encode(), msgspec.json.encode(data))


def tool_call(call_id: str, name: str, arguments: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def function_tool(name: str, description: str | None, parameters: Json, strict: bool | None) -> Json:
    # Some templates fail without a description.
    function = {"name": name, "description": description or "", "parameters": parameters, "strict": strict or None}
    return {"type": "function", "function": without_none(function)}


def offer(tools: list[Json], choice: str | None, parallel: bool | None) -> Json:
    """llama-server ignores a choice by name. To force a tool, offer it alone and require a call."""
    if choice == "required" and not tools:
        raise bad_request("tool_choice requires a call, but there is no tool to call.", "tool_choice")
    return {"tools": tools, "tool_choice": choice, "parallel_tool_calls": parallel} if tools else {}


def chat_request(messages: list[Message], fields: Json, streams: bool | None) -> Json:
    """Passes a strict template. Fields that are None are left out."""
    end = len(messages)
    # A reply that broke before its text is no prefill. Codex retries with the reasoning that it got.
    while end > 1 and ends_in_prefill(messages[end - 1 : end]) and not messages[end - 1]["content"]:
        end -= 1
    messages = in_marked_order(messages[:end])
    # Some llama-server builds repeat a prefill in an unstreamed reply. A stream holds only the new text.
    stream = {"stream": True, "stream_options": {"include_usage": True}} if streams or ends_in_prefill(messages) else {}
    return {"messages": messages, **without_none(fields), **stream}


def ends_in_prefill(messages: list[Message]) -> bool:
    return bool(messages) and messages[-1]["role"] == "assistant" and not messages[-1].get("tool_calls")


def file_part(name: str | None, data_url: str) -> Json:
    return {"type": "file", "file": {"filename": name or "document.pdf", "file_data": data_url}}


def left_out(what: str, name: str | None, refusal: ApiError, is_latest: bool) -> Json:
    if is_latest:
        raise refusal
    named = f" ({name[:MAX_NAMED]})" if name else ""
    return text_part(f"[{what}{named} was left out here, as it cannot be sent to this model.]")


def latest_message(roles: Sequence[object]) -> range:
    """The places of the user's last turn, which a client may send as several messages in a row."""
    end = next((place + 1 for place in reversed(range(len(roles))) if roles[place] == "user"), 0)
    start = end
    while start and roles[start - 1] in ("user", "system", "developer"):
        start -= 1
    return range(start, end)
