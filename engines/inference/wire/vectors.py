"""Embeddings: what a vector holds, its two encodings, and a batch that is sent in parts. Vectors stay unparsed."""

import base64
import math
import re
from array import array
from collections.abc import Iterator
from dataclasses import replace

import msgspec

from classifier import Fault, UpstreamError
from engines.chat.answer import Relayed
from engines.chat.json import Json, count
from engines.chat.request import Request, inputs_of

MOST_JOINED = 2**30  # bytes
ONLY_ZEROS = re.compile(rb'\[[-0.,\s]*+\]|"A++=*+"')  # in floats, and in base64

Rows = list[dict[str, msgspec.Raw]]


class _Reply(msgspec.Struct):
    data: Rows
    model: str
    usage: Json | None = None


def holds_numbers(vector: bytes) -> bool:
    """It is a JSON array, or 32-bit floats in base64, which is what OpenAI's SDK asks for."""
    if not vector.startswith(b'"'):
        return b"null" not in vector and b'"' not in vector
    try:
        return math.isfinite(sum(array("f", base64.b64decode(vector))))
    except ValueError:
        return True  # some other encoding


def is_all_zeros(vector: bytes) -> bool:
    return bool(ONLY_ZEROS.fullmatch(vector))


def in_encoding(data: msgspec.Raw | None, vectors: list[bytes], wanted: object) -> list[Json] | None:
    """The rows with their vectors recoded. None where they are as wanted, or in some other form."""
    if data is None or wanted not in ("float", "base64") or vectors[0].startswith(b'"') == (wanted == "base64"):
        return None
    try:
        rows = msgspec.json.decode(data, type=Rows)
        return [{**row, "embedding": _recoded(vector)} for row, vector in zip(rows, vectors, strict=True)]
    except ValueError:
        return None


def _recoded(vector: bytes) -> msgspec.Raw:
    given = msgspec.json.decode(vector, type=bytes | list[float])
    other = array("f", given).tolist() if isinstance(given, bytes) else array("f", given).tobytes()
    return msgspec.Raw(msgspec.json.encode(other))


def in_batches(request: Request) -> Iterator[Request]:
    if not (size := request.batch_size):
        yield request
        return
    inputs = inputs_of(request)
    for start in range(0, len(inputs), size):
        yield replace(request.with_fields(input=inputs[start : start + size]), batch_size=None)


def joined_batches(parts: list[Relayed]) -> tuple[Relayed, Json | None]:
    """One reply with the rows in the order of their inputs, and its usage."""
    if sum(len(part.body) for part in parts) > MOST_JOINED:
        raise UpstreamError.by(Fault.GARBLED, f"a reply of more than {MOST_JOINED} bytes")
    try:
        replies = [msgspec.json.decode(part.body, type=_Reply) for part in parts]
        rows = [
            row for reply in replies for row in sorted(reply.data, key=lambda row: int(bytes(row.get("index", b"0"))))
        ]
    except ValueError:
        raise UpstreamError.by(Fault.GARBLED, "the reply is not a list of results") from None
    told = [reply.usage or {} for reply in replies]
    usage = {name: sum(count(each.get(name)) or 0 for each in told) for name in ("prompt_tokens", "total_tokens")}
    data = [{**row, "index": index} for index, row in enumerate(rows)]
    whole = {"object": "list", "data": data, "model": replies[0].model, "usage": usage}
    return Relayed(msgspec.json.encode(whole)), usage
