"""A request's content blocks, as the parts of a chat message."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from app.api.dialects.fields import objects, unsupported_type
from app.api.errors import bad_request
from app.api.parsing import optional, required
from engines.context.messages import text_part
from engines.inference import Json


class Block(NamedTuple):
    kind: str
    fields: Json
    where: str


Readers = Mapping[str, Callable[[Block], list[Json]]]


def blocks_of(content: object, where: str) -> Iterator[Block]:
    """A string is one text block, so that it makes no difference which the client sends."""
    if isinstance(content, str):
        content = [text_part(content)]
    if not isinstance(content, list):
        raise bad_request(f"{where} must be a string or an array.", where)
    for block, place in objects(content, where):
        yield Block(required(block, "type", str, place), block, place)


def read_block(block: Block, readers: Readers) -> list[Json]:
    if block.kind not in readers:
        raise unsupported_type(block.kind, block.where, "a block of this type cannot be translated here")
    return readers[block.kind](block)


def read_content(content: object, where: str, readers: Readers) -> list[Json]:
    return [part for block in blocks_of(content, where) for part in read_block(block, readers)]


def _text(block: Block) -> list[Json]:
    text = required(block.fields, "text", str, block.where)
    return [text_part(text)] if text else []


def _source(block: Block) -> Block:
    source, where = required(block.fields, "source", dict, block.where), f"{block.where}.source"
    return Block(required(source, "type", str, where), source, where)


def _image(block: Block) -> list[Json]:
    kind, source, where = _source(block)
    if kind == "base64":
        url = f"data:{required(source, 'media_type', str, where)};base64,{required(source, 'data', str, where)}"
    elif kind == "url":
        url = required(source, "url", str, where)
    else:
        raise unsupported_type(kind, where, "send the image as base64 or as a url")
    return [{"type": "image_url", "image_url": {"url": url}}]


def _document(block: Block) -> list[Json]:
    kind, source, where = _source(block)
    if kind == "text":
        parts = [text_part(required(source, "data", str, where))]
    elif kind == "content":
        parts = read_content(source.get("content"), f"{where}.content", TEXT_AND_IMAGES)
    else:
        raise unsupported_type(kind, where, "a document needs a text source, so send a PDF as text or as images")
    return [*_heading(block, "title", "context"), *parts]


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
    tool, where = required(block.fields, "tool", dict, block.where), f"{block.where}.tool"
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
    "search_result": _search_result,
    "tool_reference": _tool_reference,
}
