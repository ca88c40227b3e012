"""Input items as chat messages. Items' ids and statuses are left out: clients change them between turns."""

from collections.abc import Callable

from app.api.dialects.fields import not_empty, objects, one_of, unsupported, unsupported_type
from app.api.dialects.responses import compaction
from app.api.dialects.responses.settings import NOT_STORED
from app.api.dialects.responses.tools import CUSTOM, FUNCTION, SEARCH_TOOL, Tool, Toolbox
from app.api.dialects.translation import content_of, tool_call, tool_result
from app.api.errors import bad_request
from app.api.parsing import MAX_MESSAGES, optional, required
from app.upstream.shapes import arguments_of
from engines.context.contract import Message
from engines.context.messages import BREAK, as_json, text_part
from engines.inference import Json

ROLES = ("user", "assistant", "system", "developer")
TEXT_FIELDS = {"input_text": "text", "output_text": "text", "text": "text", "refusal": "refusal"}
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


class History:
    """One message for each item. Joining a reply's items, and putting roles in order, come later."""

    def __init__(self, body: Json, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self.wants_compaction = False
        instructions, items = optional(body, "instructions", str), body.get("input")
        if isinstance(items, str):
            items = [{"role": "user", "content": items}]
        if not isinstance(items, list):
            raise bad_request("input must be a string or an array.", "input")
        if len(items) > MAX_MESSAGES:
            raise bad_request(f"input has more than {MAX_MESSAGES} items.", "input")
        self.messages: list[Message] = [{"role": "system", "content": instructions}] if instructions else []
        for item, where in objects(items, "input"):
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
        raise unsupported_type(kind, where, NOT_STORED if kind == "item_reference" else "chat has no such item")

    def message(self, item: Json, where: str) -> list[Message]:
        role = one_of(item.get("role"), ROLES, f"{where}.role")
        return [{"role": role, "content": content_of(_parts(item, "content", where))}]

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
        return tool_result(optional(item, "call_id", str, where) or "", _parts(item, "output", where))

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


READERS: dict[str, Callable[[History, Json, str], list[Message]]] = {
    "message": History.message,
    "reasoning": History.reasoning,
    "function_call": History.function_call,
    "function_call_output": History.output,
    "custom_tool_call": History.custom_call,
    "custom_tool_call_output": History.output,
    "tool_search_call": History.search_call,
    "tool_search_output": History.search_output,
    "additional_tools": History.additional_tools,
    "compaction_trigger": History.compaction_trigger,
    "compaction": History.summary,
}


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


def _parts(item: Json, name: str, where: str) -> list[Json]:
    value, where = item.get(name), f"{where}.{name}"
    if isinstance(value, str):
        return [text_part(value)]
    if not isinstance(value, list):
        raise bad_request(f"{where} must be a string or an array.", where)
    return [_part(part, place) for part, place in objects(value, where)]


def _part(part: Json, where: str) -> Json:
    kind = required(part, "type", str, where)
    if kind in TEXT_FIELDS:
        return text_part(required(part, TEXT_FIELDS[kind], str, where))
    if kind != "input_image":
        raise unsupported_type(kind, where, "send text or an image")
    if part.get("file_id") and not part.get("image_url"):
        raise unsupported(f"{where}.file_id", None, "failwise stores no files, so send image_url")
    detail = {"detail": part["detail"]} if part.get("detail") in ("low", "high") else {}
    return {"type": "image_url", "image_url": {"url": required(part, "image_url", str, where), **detail}}
