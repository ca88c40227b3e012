"""An answer as output items, with its usage and the reason why it stopped."""

import re
from dataclasses import dataclass, field

from app.api.dialects.outcome import FILTERED, LENGTH, ToolCall, tokens_of
from app.api.dialects.responses.tools import CUSTOM, SEARCH, Toolbox
from engines.chat.answer import Answer, new_id
from engines.chat.json import Json, count, section
from engines.chat.size import text_tokens

OPENS_AS_JSON = re.compile(r'\s*\{\s*("|$)')
INCOMPLETE_REASONS = {LENGTH: "max_output_tokens", FILTERED: "content_filter"}


@dataclass(frozen=True, slots=True)
class Voice:
    """One kind of text: the item and the part that hold it, and the names of its events."""

    id_prefix: str
    item: Json
    part: Json
    text_event: str
    text_field: str = "text"
    parts_field: str = "content"
    part_event: str = "content_part"
    event_fields: Json = field(default_factory=dict)

    def part_with(self, text: str) -> Json:
        return {**self.part, self.text_field: text}

    def item_with(self, item_id: str, text: str | None, status: str) -> Json:
        parts = [] if text is None else [self.part_with(text)]
        return {"id": item_id, **self.item, "status": status, self.parts_field: parts}


MESSAGE = {"type": "message", "role": "assistant"}
THOUGHT = {"type": "reasoning", "summary": []}
TEXT_PART = {"type": "output_text", "annotations": [], "logprobs": []}
TEXT = Voice("msg_", MESSAGE, TEXT_PART, "output_text", event_fields={"logprobs": []})
REFUSAL = Voice("msg_", MESSAGE, {"type": "refusal"}, "refusal", text_field="refusal")
REASONING = Voice("rs_", THOUGHT, {"type": "reasoning_text"}, "reasoning_text")
SUMMARY = Voice(
    "rs_",
    THOUGHT,
    {"type": "summary_text"},
    "reasoning_summary_text",
    parts_field="summary",
    part_event="reasoning_summary_part",
)


def is_raw_input(call: ToolCall, toolbox: Toolbox) -> bool:
    """Models also write a custom tool's input in place of JSON. What opens as JSON and is none was cut or garbled."""
    return toolbox.called(call.name).kind == CUSTOM and not OPENS_AS_JSON.match(call.arguments)


def call_item(call: ToolCall, toolbox: Toolbox) -> Json:
    tool = toolbox.called(call.name)
    common = {"call_id": new_id("call_"), "status": "completed"}
    if tool.kind == SEARCH:
        search = {"execution": "client", "arguments": call.fields}
        return {"id": new_id("tsc_"), "type": "tool_search_call", **common, **search}
    common |= {"name": tool.name, "namespace": tool.namespace} if tool.namespace else {"name": tool.name}
    if tool.kind == CUSTOM:
        return {"id": new_id("ctc_"), "type": "custom_tool_call", **common, "input": _custom_input(call)}
    return {"id": new_id("fc_"), "type": "function_call", **common, "arguments": call.arguments}


def _custom_input(call: ToolCall) -> str:
    """Models also rename the one argument."""
    fields = call.fields or {}
    value = next(iter(fields.values())) if len(fields) == 1 else fields.get("input")
    return value if isinstance(value, str) else call.arguments


def usage_of(answer: Answer, request: Json) -> Json:
    choice, (prompt, output) = answer.choices[0], tokens_of(answer, request)
    thought = count(section(answer.usage or {}, "completion_tokens_details").get("reasoning_tokens"))
    return {
        "input_tokens": prompt,
        "input_tokens_details": {"cached_tokens": answer.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": output,
        "output_tokens_details": {"reasoning_tokens": min(output, thought or round(text_tokens(choice.reasoning)))},
        "total_tokens": prompt + output,
    }
