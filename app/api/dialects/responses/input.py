"""Input items as chat messages. Items' ids and statuses are left out: clients change them between turns.

For the client's own compaction the model writes a summary, which the client keeps in an item that it never reads.
"""

import mimetypes
import re
from collections.abc import Callable, Sequence

from app.api.body import MAX_MESSAGES, optional, required
from app.api.dialects.fields import not_empty, objects, one_of, unsupported, unsupported_type
from app.api.dialects.responses.tools import CUSTOM, FUNCTION, SEARCH_TOOL, Tool, Toolbox
from app.api.dialects.translation import (
    ASK_FOR_A_SUMMARY,
    SUMMARY_LABEL,
    file_part,
    latest_message,
    left_out,
    tool_call,
)
from app.api.errors import bad_request
from engines.chat.json import Json, arguments_of, as_json, without_none
from engines.chat.labels import REFERENCE, content_of, labelled, tool_result
from engines.chat.messages import BREAK, Message, part_text, text_part

ROLES = ("user", "assistant", "system", "developer")
NOT_QUOTED = ("id", "status", "encrypted_content")
INLINE_DATA = re.compile(r"(data:[\w/+.-]{1,100};base64,)[\w+/=]+")
# Records of what a hosted tool did elsewhere. What the model made of them is in the message that follows.
HOSTED_RECORDS = frozenset(
    {
        "web_search_call",
        "file_search_call",
        "code_interpreter_call",
        "image_generation_call",
        "mcp_list_tools",
        "mcp_call",
        "mcp_approval_request",
        "mcp_approval_response",
    }
)
TEXT_FIELDS = {"input_text": "text", "output_text": "text", "text": "text", "refusal": "refusal"}
CIPHERTEXT = "gAAAAA"  # how OpenAI's begins
SUMMARY_MARK = "failwise-summary:"


class InputReader:
    """One message for each item. Joining a reply's items, and putting roles in order, come later."""

    def __init__(self, body: Json, earlier: Sequence[Json], toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self.wants_compaction = False
        self.settings: Json = {}  # top-level fields that its items have changed
        self._is_older = self._is_latest = False  # where the item being read stands to the user's latest message
        instructions = optional(body, "instructions", str)
        self.messages: list[Message] = [{"role": "system", "content": instructions}] if instructions else []
        placed = [*objects(earlier, "previous_response"), *objects(input_items(body), "input")]
        if len(placed) > MAX_MESSAGES:
            raise bad_request(f"input has more than {MAX_MESSAGES} items, with those that it inherits.", "input")
        latest = latest_message([_speaker(item) for item, _ in placed])
        for number, (item, where) in enumerate(placed):
            self._is_older = number < latest.start
            self._is_latest = number in latest
            self.messages += self._read(item, where)
        if not self.messages:
            raise bad_request("input must hold a message.", "input")
        if self.wants_compaction:
            self.messages.append({"role": "user", "content": ASK_FOR_A_SUMMARY})

    def _read(self, item: Json, where: str) -> list[Message]:
        kind = optional(item, "type", str, where) or "message"
        if kind in READERS:
            return READERS[kind](self, item, where)
        if kind in HOSTED_RECORDS:
            return []
        if self._is_older:
            return [_quoted(item)]
        raise unsupported_type(kind, where, "chat has no such item")

    def message(self, item: Json, where: str) -> list[Message]:
        role = one_of(item.get("role"), ROLES, f"{where}.role")
        return [{"role": role, "content": content_of(read_parts(item, "content", where, self._is_latest))}]

    def agent_message(self, item: Json, where: str) -> list[Message]:
        """Another agent's task or report. It is what the model must answer, so it stands as the user's."""
        author = optional(item, "author", str, where)
        heading = text_part(f"[From the agent {author}.]" if author else "[From another agent.]")
        parts = [] if item.get("content") is None else read_parts(item, "content", where, self._is_latest)
        return [{"role": "user", "content": content_of([heading, *parts])}]

    def reasoning(self, item: Json, where: str) -> list[Message]:
        content, summary = (_thoughts(item, name, where) for name in ("content", "summary"))
        text = content or summary
        return [{"role": "assistant", "content": "", "reasoning_content": text}] if text else []

    def function_call(self, item: Json, where: str) -> list[Message]:
        return self._call(_tool(FUNCTION, item, where), _arguments(item, where), item, where)

    def custom_call(self, item: Json, where: str) -> list[Message]:
        arguments = as_json({"input": required(item, "input", str, where)})
        return self._call(_tool(CUSTOM, item, where), arguments, item, where)

    def search_call(self, item: Json, where: str) -> list[Message]:
        if not _client_searched(item, where):
            return []
        return self._call(SEARCH_TOOL, as_json(item.get("arguments") or {}), item, where)

    def _call(self, tool: Tool, arguments: str, item: Json, where: str) -> list[Message]:
        call = tool_call(not_empty(item, "call_id", where), self._toolbox.flat_name(tool), arguments)
        return [{"role": "assistant", "content": "", "tool_calls": [call]}]

    def output(self, item: Json, where: str) -> list[Message]:
        return tool_result(optional(item, "call_id", str, where) or "", read_parts(item, "output", where))

    def search_output(self, item: Json, where: str) -> list[Message]:
        names = self._toolbox.add(required(item, "tools", list, where), f"{where}.tools")
        found = f"These tools can now be called: {', '.join(names)}" if names else "No tool was found."
        return tool_result(item["call_id"], [text_part(found)]) if _client_searched(item, where) else []

    def additional_tools(self, item: Json, where: str) -> list[Message]:
        self._toolbox.add(required(item, "tools", list, where), f"{where}.tools")
        return []

    def configuration_update(self, item: Json, where: str) -> list[Message]:
        self.settings |= without_none({name: optional(item, name, dict, where) for name in ("reasoning", "text")})
        self._toolbox.update(optional(item, "tools", dict, where) or {}, f"{where}.tools")
        return []

    def compaction_trigger(self, item: Json, where: str) -> list[Message]:
        self.wants_compaction = True
        return []

    def summary(self, item: Json, where: str) -> list[Message]:
        return [{"role": "user", "content": summary_of_item(item, where)}]


READERS: dict[str, Callable[[InputReader, Json, str], list[Message]]] = {
    "message": InputReader.message,
    "agent_message": InputReader.agent_message,
    "reasoning": InputReader.reasoning,
    "function_call": InputReader.function_call,
    "function_call_output": InputReader.output,
    "custom_tool_call": InputReader.custom_call,
    "custom_tool_call_output": InputReader.output,
    "tool_search_call": InputReader.search_call,
    "tool_search_output": InputReader.search_output,
    "additional_tools": InputReader.additional_tools,
    "configuration_update": InputReader.configuration_update,
    "compaction_trigger": InputReader.compaction_trigger,
    "compaction": InputReader.summary,
}


def input_items(body: Json) -> list[Json]:
    items = body.get("input")
    if items is None and body.get("previous_response_id"):
        return []
    if isinstance(items, str):
        return [{"role": "user", "content": items}]
    if not isinstance(items, list):
        raise bad_request("input must be a string or an array.", "input")
    if len(items) > MAX_MESSAGES:
        raise bad_request(f"input has more than {MAX_MESSAGES} items.", "input")
    return [item for item, _ in objects(items, "input")]


def is_reference(item: Json) -> bool:
    return item.get("type") == "item_reference" or (not item.get("type") and item.keys() - {"type"} == {"id"})


def as_stored(items: list[Json], stem: str) -> list[Json]:
    """As `input_items` lists them. An item keeps its own id unless it repeats one, as a client pages by them."""
    stored: dict[str, Json] = {}
    for place, item in enumerate(items):
        own = item.get("id")
        item_id = own if own and isinstance(own, str) and own not in stored else f"item_{stem}i{place}"
        stored[item_id] = _in_full(item, item_id)
    return list(stored.values())


def _in_full(item: Json, item_id: str) -> Json:
    full = {**without_none(item), "type": item.get("type") or "message", "id": item_id}
    if full["type"] != "message" or not isinstance(full["content"], str):
        return full
    part = {"type": "output_text", "annotations": []} if item["role"] == "assistant" else {"type": "input_text"}
    return {"status": "completed", **full, "content": [part | {"text": item["content"]}]}


def _speaker(item: Json) -> object:
    return "user" if item.get("type") == "agent_message" else item.get("role")


def _quoted(item: Json) -> Message:
    """An unknown item of an earlier turn. Refusing it would fail every later turn, and dropping it could lose text."""
    fields = as_json({name: value for name, value in item.items() if name not in NOT_QUOTED})
    text = "An earlier item of this conversation: " + INLINE_DATA.sub(r"\1[left out]", fields)
    return labelled({"role": "user", "content": text}, REFERENCE)


def _tool(kind: str, call: Json, where: str) -> Tool:
    return Tool(kind, not_empty(call, "name", where), optional(call, "namespace", str, where) or "")


def _arguments(call: Json, where: str) -> str:
    """Templates parse them, so one call that is no JSON object would fail every later turn."""
    text = required(call, "arguments", str, where)
    return (
        text
        if text.strip() and arguments_of(text) is not None
        else as_json({"arguments": text} if text.strip() else {})
    )


def _client_searched(item: Json, where: str) -> bool:
    """A hosted search has no call id."""
    return bool(optional(item, "call_id", str, where)) and item.get("execution") != "server"


def _thoughts(item: Json, name: str, where: str) -> str:
    parts = objects(optional(item, name, list, where), f"{where}.{name}")
    return BREAK.join(required(part, "text", str, place) for part, place in parts)


def read_parts(item: Json, name: str, where: str, is_latest: bool = False) -> list[Json]:
    value = item.get(name)
    where = f"{where}.{name}"
    if isinstance(value, str):
        return [text_part(value)]
    if not isinstance(value, list):
        raise bad_request(f"{where} must be a string or an array.", where)
    return [_part(part, place, is_latest) for part, place in objects(value, where)]


def _part(part: Json, where: str, is_latest: bool) -> Json:
    kind = required(part, "type", str, where)
    if kind in TEXT_FIELDS:
        return text_part(required(part, TEXT_FIELDS[kind], str, where))
    if kind in PART_READERS:
        return PART_READERS[kind](part, where, is_latest)
    note = left_out("A part", kind, unsupported_type(kind, where, "send text, an image or a file"), is_latest)
    return text_part(part["text"]) if part_text(part) else note


def _image(part: Json, where: str, is_latest: bool) -> Json:
    if part.get("file_id") and not part.get("image_url"):
        refusal = unsupported(f"{where}.file_id", None, "failwise stores no files, so send image_url")
        return left_out("An image", required(part, "file_id", str, where), refusal, is_latest)
    detail = {"detail": part["detail"]} if part.get("detail") in ("low", "high") else {}
    return {"type": "image_url", "image_url": {"url": required(part, "image_url", str, where), **detail}}


def _file(part: Json, where: str, is_latest: bool) -> Json:
    name, data, url, stored = (
        optional(part, key, str, where) for key in ("filename", "file_data", "file_url", "file_id")
    )
    if (inline := data or url or "").startswith("data:"):
        return file_part(name, inline)
    if data:
        return file_part(name, f"data:{mimetypes.guess_type(name or '')[0] or 'application/pdf'};base64,{data}")
    if not (url or stored):
        raise bad_request(f"{where}.file_data is required.", f"{where}.file_data")
    field = f"{where}.file_url" if url else f"{where}.file_id"
    refusal = unsupported(field, None, "failwise fetches and stores no files, so send file_data")
    return left_out("A file", url or name or stored, refusal, is_latest)


def _encrypted(part: Json, where: str, is_latest: bool) -> Json:
    """Codex passes on what one agent wrote to another under this name. Only OpenAI's own service encrypts it."""
    text = required(part, "encrypted_content", str, where)
    if not text.startswith(CIPHERTEXT):
        return text_part(text)
    refusal = unsupported(f"{where}.encrypted_content", None, "only the service that wrote it can read it")
    return left_out("An encrypted message", None, refusal, is_latest)


PART_READERS = {"input_image": _image, "input_file": _file, "encrypted_content": _encrypted}


def compaction_item(summary: str) -> Json:
    return {"id": "cmp_", "type": "compaction", "encrypted_content": SUMMARY_MARK + summary}


def summary_of_item(item: Json, where: str) -> str:
    content = required(item, "encrypted_content", str, where)
    if not content.startswith(SUMMARY_MARK):
        why = "only the service that wrote it can read it, so start a new conversation"
        raise unsupported(f"{where}.encrypted_content", None, why)
    return SUMMARY_LABEL + content.removeprefix(SUMMARY_MARK)
