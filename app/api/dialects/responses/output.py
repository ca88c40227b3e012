"""An answer as output items, with its usage and the reason why it stopped."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from app.api.dialects.responses.tools import CUSTOM, SEARCH, Toolbox
from app.recovery.answer import Answer, Piece, new_id
from engines.context.size import history_tokens, message_tokens, text_tokens, value_tokens
from engines.inference import Json
from engines.inference.base import count, section

AT_THE_LIMIT = "max_output_tokens"
INCOMPLETE_REASONS = {"length": AT_THE_LIMIT, "content_filter": "content_filter"}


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
TEXT = Voice("msg_", MESSAGE, {"type": "output_text", "annotations": []}, "output_text", event_fields={"logprobs": []})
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


def voiced(pieces: Iterable[Piece], reasoning: Voice) -> Iterator[tuple[Voice, str]]:
    for piece in pieces:
        if piece.text:
            yield reasoning if piece.is_reasoning else TEXT, piece.text
        if piece.extra and (refusal := piece.extra.get("refusal")) and isinstance(refusal, str):
            yield REFUSAL, refusal


def incomplete_reason(answer: Answer, limit: int | None) -> str | None:
    choice = answer.choices[0]
    # Some servers finish with "tool_calls" whenever there is one, even if the limit cut it.
    spent = limit is not None and (answer.tokens("completion_tokens") or 0) >= limit
    if spent and choice.tool_calls and _object_in(choice.tool_calls[-1]["function"]["arguments"]) is None:
        return AT_THE_LIMIT
    return INCOMPLETE_REASONS.get(choice.finish_reason)


def call_item(call: Json, toolbox: Toolbox) -> Json:
    tool, arguments = toolbox.called(call["function"]["name"]), call["function"]["arguments"]
    common = {"call_id": new_id("call_"), "status": "completed"}
    if tool.kind == SEARCH:
        search = {"execution": "client", "arguments": _object_in(arguments) or {}}
        return {"id": new_id("tsc_"), "type": "tool_search_call", **common, **search}
    common |= {"name": tool.name, "namespace": tool.namespace} if tool.namespace else {"name": tool.name}
    if tool.kind == CUSTOM:
        return {"id": new_id("ctc_"), "type": "custom_tool_call", **common, "input": _custom_input(arguments)}
    return {"id": new_id("fc_"), "type": "function_call", **common, "arguments": arguments or "{}"}


def _custom_input(arguments: str) -> str:
    """Models also rename the one argument, or write the raw input in place of JSON."""
    fields = _object_in(arguments) or {}
    value = next(iter(fields.values())) if len(fields) == 1 else fields.get("input")
    return value if isinstance(value, str) else arguments


def _object_in(arguments: str) -> Json | None:
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(arguments, type=dict)
    return None


def usage_of(answer: Answer, request: Json) -> Json:
    """What the backend did not count is estimated: Codex decides by these figures when to compact."""
    choice = answer.choices[0]
    said = {"role": "assistant", "content": choice.text, "reasoning": choice.reasoning, "tool_calls": choice.tool_calls}
    prompt = answer.tokens("prompt_tokens") or round(
        history_tokens(request["messages"]) + value_tokens(request.get("tools"))
    )
    output = answer.tokens("completion_tokens") or round(message_tokens(said))
    thought = count(section(answer.usage or {}, "completion_tokens_details").get("reasoning_tokens"))
    return {
        "input_tokens": prompt,
        "input_tokens_details": {"cached_tokens": answer.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": output,
        "output_tokens_details": {"reasoning_tokens": min(output, thought or round(text_tokens(choice.reasoning)))},
        "total_tokens": prompt + output,
    }
