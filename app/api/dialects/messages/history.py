"""A request's system prompt and messages, as chat messages. Each depends on itself alone, so a prefix is stable."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from app.api.body import optional, required
from app.api.dialects.fields import objects, one_of, unsupported_type
from app.api.dialects.translation import SUMMARY_LABEL, file_part, latest_message, left_out, tool_call
from app.api.errors import bad_request
from engines.chat.json import Json, as_json
from engines.chat.labels import content_of, tool_result
from engines.chat.messages import Message, part_text, text_part

# Claude Code's first system line differs between conversations, which would then share no cached prefix.
BILLING_LINE = "x-anthropic-billing-header:"
ROLES = ("user", "assistant", "system")
TOOL_FAILED = "[The tool reported an error.]"
# What Anthropic's own servers left in a reply. The text around it says what came of it.
SERVER_BLOCKS = (
    *("redacted_thinking", "server_tool_use", "mcp_tool_use", "_tool_result"),
    *("mcp_tool_listing", "fallback", "compaction"),
)


class Block(NamedTuple):
    kind: str
    fields: Json
    where: str
    is_latest: bool = False  # it stands in the user's latest message


Readers = Mapping[str, Callable[[Block], list[Json]]]


def history_of(body: Json) -> list[Message]:
    turns = required(body, "messages", list)
    if not turns:
        raise bad_request("messages must not be empty.", "messages")
    messages = [] if body.get("system") is None else _system(body["system"], "system")
    placed = list(objects(turns, "messages"))
    latest = latest_message([_speaker(turn) for turn, _ in placed])
    for number, (turn, where) in enumerate(placed):
        role = one_of(turn.get("role"), ROLES, f"{where}.role")
        content = turn.get("content")
        place = f"{where}.content"
        if summary := _summary_in(content, place):  # it stands for all that was said before it
            instructions = [each for each in messages if each["role"] == "system"]
            messages = [*instructions, {"role": "user", "content": SUMMARY_LABEL + summary}]
        if role == "user":
            messages += _user(content, place, number in latest)
        else:
            messages += _assistant(content, place) if role == "assistant" else _system(content, place)
    return messages


def _summary_in(content: object, where: str) -> str | None:
    blocks = (block for block in blocks_of(content, where) if block.kind == "compaction")
    return next((optional(block.fields, "content", str, block.where) for block in blocks), None)


def _speaker(turn: Json) -> object:
    """Tools' results come in the user's role."""
    blocks = turn.get("content")
    if isinstance(blocks, list) and all(
        isinstance(each, dict) and each.get("type") == "tool_result" for each in blocks
    ):
        return "tool"
    return turn.get("role")


def _system(content: object, where: str) -> list[Message]:
    texts = map(part_text, read_content(content, where, INSTRUCTIONS))
    kept = [text.partition("\n")[2].lstrip("\n") if text.startswith(BILLING_LINE) else text for text in texts]
    return [{"role": "system", "content": content_of([text_part(text) for text in kept])}] if any(kept) else []


def _user(content: object, where: str, is_latest: bool) -> list[Message]:
    results: list[Message] = []
    parts: list[Json] = []
    for block in blocks_of(content, where, is_latest):
        if block.kind == "tool_result":
            results += _result(block)
        elif block.kind != "compaction":
            parts += read_block(block, MATERIAL)
    return [*results, {"role": "user", "content": content_of(parts)}] if parts or not results else results


def _result(block: Block) -> list[Message]:
    fields = block.fields
    where = block.where
    parts = [] if fields.get("content") is None else read_content(fields["content"], f"{where}.content", MATERIAL)
    if optional(fields, "is_error", bool, where):
        parts.insert(0, text_part(TOOL_FAILED))
    return tool_result(required(fields, "tool_use_id", str, where), parts)


def _assistant(content: object, where: str) -> list[Message]:
    parts: list[Json] = []
    thoughts: list[str] = []
    calls: list[Json] = []
    for block in blocks_of(content, where):
        if block.kind == "tool_use":
            calls.append(_call(block))
        elif block.kind == "thinking":
            thoughts.append(required(block.fields, "thinking", str, block.where))
        elif not block.kind.endswith(SERVER_BLOCKS):
            parts += read_block(block, TEXT)
    # A reply's blocks are slices of what the model wrote, so nothing goes between them.
    more = {"reasoning_content": "".join(thoughts), "tool_calls": calls}
    return [{"role": "assistant", "content": "".join(map(part_text, parts)), **{k: v for k, v in more.items() if v}}]


def _call(block: Block) -> Json:
    fields = block.fields
    where = block.where
    arguments = as_json(required(fields, "input", dict, where))
    return tool_call(required(fields, "id", str, where), required(fields, "name", str, where), arguments)


def blocks_of(content: object, where: str, is_latest: bool = False) -> Iterator[Block]:
    """A string is one text block, so that it makes no difference which the client sends."""
    if isinstance(content, str):
        content = [text_part(content)]
    if not isinstance(content, list):
        raise bad_request(f"{where} must be a string or an array.", where)
    for block, place in objects(content, where):
        yield Block(required(block, "type", str, place), block, place, is_latest)


def read_block(block: Block, readers: Readers) -> list[Json]:
    if block.kind not in readers:
        raise unsupported_type(block.kind, block.where, "a block of this type cannot be translated here")
    return readers[block.kind](block)


def read_content(content: object, where: str, readers: Readers, is_latest: bool = False) -> list[Json]:
    return [part for block in blocks_of(content, where, is_latest) for part in read_block(block, readers)]


def _text(block: Block) -> list[Json]:
    text = required(block.fields, "text", str, block.where)
    return [text_part(text)] if text else []


def _source(block: Block) -> Block:
    source = required(block.fields, "source", dict, block.where)
    where = f"{block.where}.source"
    return Block(required(source, "type", str, where), source, where)


def _data_url(source: Json, where: str) -> str:
    return f"data:{required(source, 'media_type', str, where)};base64,{required(source, 'data', str, where)}"


def _image(block: Block) -> list[Json]:
    kind, source, where, _ = _source(block)
    if kind == "base64":
        url = _data_url(source, where)
    elif kind == "url":
        url = required(source, "url", str, where)
    else:
        refusal = unsupported_type(kind, where, "send the image as base64 or as a url")
        return [left_out("An image", optional(source, "file_id", str, where), refusal, block.is_latest)]
    return [{"type": "image_url", "image_url": {"url": url}}]


def _document(block: Block) -> list[Json]:
    kind, source, where, _ = _source(block)
    if kind == "text":
        parts = [text_part(required(source, "data", str, where))]
    elif kind == "content":
        parts = read_content(source.get("content"), f"{where}.content", TEXT_AND_IMAGES, block.is_latest)
    elif kind == "base64":
        parts = [file_part(None, _data_url(source, where))]
    elif kind == "url" and required(source, "url", str, where).startswith("data:"):
        parts = [file_part(None, source["url"])]
    else:
        refusal = unsupported_type(kind, where, "failwise fetches and stores no files, so send the document as base64")
        name = optional(source, "url", str, where) or optional(source, "file_id", str, where)
        parts = [left_out("A document", name, refusal, block.is_latest)]
    return [*_heading(block, "title", "context"), *parts]


def _upload(block: Block) -> list[Json]:
    refusal = unsupported_type(block.kind, block.where, "failwise stores no files")
    return [left_out("A file", optional(block.fields, "file_id", str, block.where), refusal, block.is_latest)]


def _search_result(block: Block) -> list[Json]:
    found = read_content(block.fields.get("content"), f"{block.where}.content", TEXT)
    return [*_heading(block, "title", "source"), *found]


def _heading(block: Block, *names: str) -> list[Json]:
    told = {name: optional(block.fields, name, str, block.where) for name in names}
    lines = [f"{name.capitalize()}: {value}" for name, value in told.items() if value]
    return [text_part("\n".join(lines))] if lines else []


def _tool_reference(block: Block) -> list[Json]:
    return [text_part(f"The tool {required(block.fields, 'tool_name', str, block.where)} is now available.")]


def _tool_change(block: Block) -> list[Json]:
    tool = required(block.fields, "tool", dict, block.where)
    where = f"{block.where}.tool"
    if (kind := required(tool, "type", str, where)) != "tool_reference":
        raise unsupported_type(kind, where, "declare the tool in tools, and refer to it by name")
    state = "now" if block.kind == "tool_addition" else "no longer"
    return [text_part(f"The tool {required(tool, 'name', str, where)} is {state} available.")]


TEXT: Readers = {"text": _text}
INSTRUCTIONS: Readers = {**TEXT, "tool_addition": _tool_change, "tool_removal": _tool_change}
TEXT_AND_IMAGES: Readers = {**TEXT, "image": _image}
MATERIAL: Readers = {
    **TEXT_AND_IMAGES,
    "document": _document,
    "container_upload": _upload,
    "search_result": _search_result,
    "tool_reference": _tool_reference,
}
