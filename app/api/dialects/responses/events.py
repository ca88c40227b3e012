"""A response's items as they grow, and the numbered events that tell of them."""

import io
import itertools
from dataclasses import dataclass, field

from app.api.dialects.responses.output import Voice
from app.api.dialects.translation import named_event
from engines.chat.answer import new_id
from engines.chat.json import Json

# For each kind of call: the field that arrives in deltas, and the name of those events.
STREAMED_FIELDS = {
    "function_call": ("arguments", "function_call_arguments"),
    "custom_tool_call": ("input", "custom_tool_call_input"),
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
    def __init__(self) -> None:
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
        events, self._unsent = self._unsent, []
        return b"".join(map(named_event, events))

    def say(self, voice: Voice, text: str) -> None:
        """A change of voice opens a new item, since one that is done cannot grow."""
        item = self._open if self._open and self._open.voice is voice else self._begin(voice)
        item.text.write(text)
        self.tell(f"{voice.text_event}.delta", **item.place, delta=text, **voice.event_fields)

    def _begin(self, voice: Voice) -> OpenItem:
        self.close("completed")
        item_id, index = new_id(voice.id_prefix), len(self._items)
        place = {"item_id": item_id, "output_index": index, f"{voice.parts_field}_index": 0}
        self.tell("output_item.added", output_index=index, item=voice.item_with(item_id, None, "in_progress"))
        self.tell(f"{voice.part_event}.added", **place, part=voice.part_with(""))
        self._open = OpenItem(voice, item_id, place)
        return self._open

    def close(self, status: str) -> None:
        item, self._open = self._open, None
        if item:
            voice, text = item.voice, item.text.getvalue()
            self.tell(f"{voice.text_event}.done", **item.place, **{voice.text_field: text}, **voice.event_fields)
            self.tell(f"{voice.part_event}.done", **item.place, part=voice.part_with(text))
            self._done(item.so_far(status))

    def add(self, item: Json) -> None:
        """An item that is whole already."""
        self.close("completed")
        index = len(self._items)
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
