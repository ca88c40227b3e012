"""A request's content blocks, as the parts of a chat message."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from app.api.body import optional, required
from app.api.dialects.attachments import file_part, left_out
from app.api.dialects.fields import objects, unsupported_type
from app.api.errors import bad_request
from engines.chat.json import Json
from engines.chat.messages import text_part


class Block(NamedTuple):
    kind: str
    fields: Json
    where: str
    is_latest: bool = False  # it stands in the user's latest message


Readers = Mapping[str, Callable[[Block], list[Json]]]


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
    source, where = required(block.fields, "source", dict, block.where), f"{block.where}.source"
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
    "container_upload": _upload,
    "search_result": _search_result,
    "tool_reference": _tool_reference,
}
