"""Input items as chat messages. Items' ids and statuses are left out: clients change them between turns."""

import re
from collections.abc import Callable

from app.api.body import MAX_MESSAGES, optional, required
from app.api.dialects.attachments import latest_message
from app.api.dialects.fields import not_empty, objects, one_of, unsupported_type
from app.api.dialects.responses import compaction
from app.api.dialects.responses.content import read_parts
from app.api.dialects.responses.settings import NOT_STORED
from app.api.dialects.responses.tools import CUSTOM, FUNCTION, SEARCH_TOOL, Tool, Toolbox
from app.api.dialects.translation import content_of, tool_call, tool_result
from app.api.errors import bad_request
from engines.chat.json import Json, arguments_of, as_json
from engines.chat.labels import REFERENCE, labelled
from engines.chat.messages import BREAK, Message, text_part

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


class InputReader:
    """One message for each item. Joining a reply's items, and putting roles in order, come later."""

    def __init__(self, body: Json, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self.wants_compaction = False
        self._is_older = self._is_latest = False  # where the item being read stands to the user's latest message
        instructions, items = optional(body, "instructions", str), body.get("input")
        if isinstance(items, str):
            items = [{"role": "user", "content": items}]
        if not isinstance(items, list):
            raise bad_request("input must be a string or an array.", "input")
        if len(items) > MAX_MESSAGES:
            raise bad_request(f"input has more than {MAX_MESSAGES} items.", "input")
        self.messages: list[Message] = [{"role": "system", "content": instructions}] if instructions else []
        placed = list(objects(items, "input"))
        latest = latest_message([_speaker(item) for item, _ in placed])
        for number, (item, where) in enumerate(placed):
            self._is_older, self._is_latest = number < latest.start, number in latest
            self.messages += self._read(item, where)
        if not self.messages:
            raise bad_request("input must hold a message.", "input")
        if self.wants_compaction:
            self.messages.append({"role": "user", "content": compaction.ASK})

    def _read(self, item: Json, where: str) -> list[Message]:
        kind = optional(item, "type", str, where) or (
            "item_reference" if item.keys() - {"type"} == {"id"} else "message"
        )
        if kind in READERS:
            return READERS[kind](self, item, where)
        if kind in HOSTED_RECORDS:
            return []
        if self._is_older and kind != "item_reference":
            return [_quoted(item)]
        raise unsupported_type(kind, where, NOT_STORED if kind == "item_reference" else "chat has no such item")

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

    def compaction_trigger(self, item: Json, where: str) -> list[Message]:
        self.wants_compaction = True
        return []

    def summary(self, item: Json, where: str) -> list[Message]:
        return [{"role": "user", "content": compaction.summary_in(item, where)}]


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
    "compaction_trigger": InputReader.compaction_trigger,
    "compaction": InputReader.summary,
}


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
