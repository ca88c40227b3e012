"""An item's content, as the parts of a chat message."""

import mimetypes

from app.api.body import optional, required
from app.api.dialects.attachments import file_part, left_out
from app.api.dialects.fields import objects, unsupported, unsupported_type
from app.api.errors import bad_request
from engines.chat.json import Json
from engines.chat.messages import part_text, text_part

TEXT_FIELDS = {"input_text": "text", "output_text": "text", "text": "text", "refusal": "refusal"}
CIPHERTEXT = "gAAAAA"  # how OpenAI's begins


def read_parts(item: Json, name: str, where: str, is_latest: bool = False) -> list[Json]:
    value, where = item.get(name), f"{where}.{name}"
    if isinstance(value, str):
        return [text_part(value)]
    if not isinstance(value, list):
        raise bad_request(f"{where} must be a string or an array.", where)
    return [_part(part, place, is_latest) for part, place in objects(value, where)]


def _part(part: Json, where: str, is_latest: bool) -> Json:
    kind = required(part, "type", str, where)
    if kind in TEXT_FIELDS:
        return text_part(required(part, TEXT_FIELDS[kind], str, where))
    if kind in READERS:
        return READERS[kind](part, where, is_latest)
    note = left_out("A part", kind, unsupported_type(kind, where, "send text, an image or a file"), is_latest)
    return text_part(part["text"]) if part_text(part) else note


def _image(part: Json, where: str, is_latest: bool) -> Json:
    if part.get("file_id") and not part.get("image_url"):
        refusal = unsupported(f"{where}.file_id", None, "failwise stores no files, so send image_url")
        return left_out("An image", required(part, "file_id", str, where), refusal, is_latest)
    detail = {"detail": part["detail"]} if part.get("detail") in ("low", "high") else {}
    return {"type": "image_url", "image_url": {"url": required(part, "image_url", str, where), **detail}}


def _file(part: Json, where: str, is_latest: bool) -> Json:
    name, data, url, stored = (
        optional(part, key, str, where) for key in ("filename", "file_data", "file_url", "file_id")
    )
    if (inline := data or url or "").startswith("data:"):
        return file_part(name, inline)
    if data:
        return file_part(name, f"data:{mimetypes.guess_type(name or '')[0] or 'application/pdf'};base64,{data}")
    if not (url or stored):
        raise bad_request(f"{where}.file_data is required.", f"{where}.file_data")
    field = f"{where}.file_url" if url else f"{where}.file_id"
    refusal = unsupported(field, None, "failwise fetches and stores no files, so send file_data")
    return left_out("A file", url or name or stored, refusal, is_latest)


def _encrypted(part: Json, where: str, is_latest: bool) -> Json:
    """Codex passes on what one agent wrote to another under this name. Only OpenAI's own service encrypts it."""
    text = required(part, "encrypted_content", str, where)
    if not text.startswith(CIPHERTEXT):
        return text_part(text)
    refusal = unsupported(f"{where}.encrypted_content", None, "only the service that wrote it can read it")
    return left_out("An encrypted message", None, refusal, is_latest)


READERS = {"input_image": _image, "input_file": _file, "encrypted_content": _encrypted}
