"""What the translated dialects share."""

import msgspec

from engines.context.contract import Message
from engines.context.labels import REFERENCE, labelled
from engines.context.messages import BREAK, is_media, part_text, text_part
from engines.context.units import in_marked_order
from engines.inference import Json

SEE_NEXT = "[The image is in the next message.]"


def named_event(data: Json) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (data["type"].encode(), msgspec.json.encode(data))


def content_of(parts: list[Json]) -> str | list[Json]:
    """Plain text wherever it can be: every template takes that, and a client's respelling then changes no byte."""
    return parts if any(map(is_media, parts)) else BREAK.join(filter(None, map(part_text, parts)))


def tool_result(call_id: str, parts: list[Json]) -> list[Message]:
    """A tool message holds only text, so its images follow as the user's, marked so as not to pass for a question."""
    media = [part for part in parts if is_media(part)]
    texts = [part for part in parts if not is_media(part)] + [text_part(SEE_NEXT)] * bool(media)
    result = {"role": "tool", "tool_call_id": call_id, "content": content_of(texts)}
    shown = {"role": "user", "content": [text_part(f"From the call {call_id}."), *media]}
    return [result, labelled(shown, REFERENCE)] if media else [result]


def chat_request(messages: list[Message], fields: Json, streams: bool) -> Json:
    """Passes a strict template. Fields that are None are left out."""
    stream = {"stream": True, "stream_options": {"include_usage": True}} if streams else {}
    told = {name: value for name, value in fields.items() if value is not None}
    return {"messages": in_marked_order(messages), **told, **stream}
