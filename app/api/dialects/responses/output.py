"""An answer as output items, the numbered events that tell of them as they grow, and its usage."""

import io
import itertools
from dataclasses import KW_ONLY, dataclass, field

from app.api.dialects.base import ToolCall, tokens_of
from app.api.dialects.responses.tools import CUSTOM, SEARCH, Toolbox
from app.api.dialects.translation import named_event
from engines.chat.answer import Answer, new_id
from engines.chat.json import Json, count, section
from engines.chat.size import text_tokens

INCOMPLETE_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}
MESSAGE = {"type": "message", "role": "assistant"}
THOUGHT = {"type": "reasoning", "summary": []}
TEXT_PART = {"type": "output_text", "annotations": [], "logprobs": []}
# For each kind of call: the field that arrives in deltas, and the name of those events.
STREAMED_FIELDS = {
    "function_call": ("arguments", "function_call_arguments"),
    "custom_tool_call": ("input", "custom_tool_call_input"),
}


@dataclass(frozen=True, slots=True)
class Voice:
    """One kind of text: the item and the part that hold it, and the names of its events."""

    id_prefix: str
    item: Json
    part: Json
    text_event: str
    _: KW_ONLY
    text_field: str = "text"
    parts_field: str = "content"
    part_event: str = "content_part"
    event_fields: Json = field(default_factory=dict)

    def part_with(self, text: str) -> Json:
        return {**self.part, self.text_field: text}

    def item_with(self, item_id: str, text: str | None, status: str) -> Json:
        parts = [] if text is None else [self.part_with(text)]
        return {"id": item_id, **self.item, "status": status, self.parts_field: parts}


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


def call_item(call: ToolCall, toolbox: Toolbox) -> Json:
    """Its id is only the prefix, until `Events.add`."""
    tool = toolbox.called(call.name)
    common = {"call_id": new_id("call_"), "status": "completed"}
    if tool.kind == SEARCH:
        search = {"execution": "client", "arguments": call.fields}
        return {"id": "tsc_", "type": "tool_search_call", **common, **search}
    common |= {"name": tool.name, "namespace": tool.namespace} if tool.namespace else {"name": tool.name}
    if tool.kind == CUSTOM:
        return {"id": "ctc_", "type": "custom_tool_call", **common, "input": _custom_input(call)}
    return {"id": "fc_", "type": "function_call", **common, "arguments": call.arguments}


def _custom_input(call: ToolCall) -> str:
    """Models also rename the one argument."""
    fields = call.fields
    value = next(iter(fields.values())) if len(fields) == 1 else fields.get("input")
    return value if isinstance(value, str) else call.arguments


def usage_of(answer: Answer, request: Json) -> Json:
    choice = answer.choices[0]
    (prompt, output) = tokens_of(answer, request)
    thought = count(section(answer.usage or {}, "completion_tokens_details").get("reasoning_tokens"))
    return {
        "input_tokens": prompt,
        "input_tokens_details": {"cached_tokens": answer.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": output,
        "output_tokens_details": {"reasoning_tokens": min(output, thought or round(text_tokens(choice.reasoning)))},
        "total_tokens": prompt + output,
    }


@dataclass(slots=True)
class OpenItem:
    voice: Voice
    id: str
    place: Json  # the fields by which an event points at its one part
    text: io.StringIO = field(default_factory=lambda: io.StringIO(newline=""))

    def so_far(self, status: str) -> Json:
        return self.voice.item_with(self.id, self.text.getvalue(), status)


class Events:
    def __init__(self, stem: str) -> None:
        """`stem` is what the response's id has after its prefix."""
        self._stem = stem
        self._items: list[Json] = []
        self._open: OpenItem | None = None
        self._numbers = itertools.count()
        self._unsent: list[Json] = []

    @property
    def items(self) -> list[Json]:
        return [*self._items, self._open.so_far("incomplete")] if self._open else list(self._items)

    def tell(self, name: str, **fields: object) -> None:
        self._unsent.append({"type": f"response.{name}", "sequence_number": next(self._numbers), **fields})

    def take(self) -> bytes:
        events = self._unsent
        self._unsent = []
        return b"".join(map(named_event, events))

    def say(self, voice: Voice, text: str) -> None:
        """A change of voice opens a new item, since one that is done cannot grow."""
        item = self._open if self._open and self._open.voice is voice else self._begin(voice)
        item.text.write(text)
        self.tell(f"{voice.text_event}.delta", **item.place, delta=text, **voice.event_fields)

    def _begin(self, voice: Voice) -> OpenItem:
        self.close("completed")
        index = len(self._items)
        item_id = f"{voice.id_prefix}{self._stem}o{index}"
        place = {"item_id": item_id, "output_index": index, f"{voice.parts_field}_index": 0}
        self.tell("output_item.added", output_index=index, item=voice.item_with(item_id, None, "in_progress"))
        self.tell(f"{voice.part_event}.added", **place, part=voice.part_with(""))
        self._open = OpenItem(voice, item_id, place)
        return self._open

    def close(self, status: str) -> None:
        item = self._open
        self._open = None
        if item:
            voice = item.voice
            text = item.text.getvalue()
            self.tell(f"{voice.text_event}.done", **item.place, **{voice.text_field: text}, **voice.event_fields)
            self.tell(f"{voice.part_event}.done", **item.place, part=voice.part_with(text))
            self._done(item.so_far(status))

    def add(self, item: Json) -> None:
        """An item that is whole already."""
        self.close("completed")
        index = len(self._items)
        item = item | {"id": f"{item['id']}{self._stem}o{index}"}
        if item["type"] in STREAMED_FIELDS:
            name, event = STREAMED_FIELDS[item["type"]]
            self.tell("output_item.added", output_index=index, item={**item, name: "", "status": "in_progress"})
            self.tell(f"{event}.delta", item_id=item["id"], output_index=index, delta=item[name])
            self.tell(f"{event}.done", item_id=item["id"], output_index=index, **{name: item[name]})
        else:
            self.tell("output_item.added", output_index=index, item=item)
        self._done(item)

    def _done(self, item: Json) -> None:
        self.tell("output_item.done", output_index=len(self._items), item=item)
        self._items.append(item)
