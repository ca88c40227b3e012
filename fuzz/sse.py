"""A backend's answer, streamed or whole, from its bytes to each dialect's client."""

import zlib
from collections.abc import Iterator
from itertools import pairwise
from random import Random
from typing import cast

import msgspec

from app.api.dialects.base import Dialect
from app.api.dialects.chat import ChatDialect, CompletionsDialect
from app.api.dialects.messages import MessagesDialect
from app.api.dialects.responses import ResponsesDialect
from app.api.errors import ApiError
from app.output.pipeline import Pipeline
from app.output.stage import StageContext
from classifier import Failure, UpstreamError
from engines.chat.answer import CONTENT, Answer, Delivered, Delta, joined
from engines.chat.request import Endpoint, Request
from engines.inference.registry import ENGINES
from engines.inference.wire.shapes import whole_reply
from engines.inference.wire.stream import StreamDecoder
from fuzz.mutation import Mutator, encoded, words_in

ASKED = {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 9}
TOOLS = [{"type": "custom", "name": "patch"}, {"type": "tool_search", "execution": "client"}]
CLIENTS = (
    (ChatDialect, {**ASKED, "stream_options": {"include_usage": True}}),
    (CompletionsDialect, {"prompt": "Hi"}),
    (MessagesDialect, {**ASKED, "stop_sequences": ["END"]}),
    (ResponsesDialect, {"input": "Hi", "tools": TOOLS, "max_output_tokens": 9}),
)
BEGUN = ("The answer was begun", " by another box", " and", " then")


def _chunk(finish: str | None = None, **delta: object) -> dict[str, object]:
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


CALL = {"index": 0, "id": "c1", "type": "function", "function": {"name": "patch", "arguments": '{"input": "x"}'}}
DETAILS = {"prompt_tokens_details": {"cached_tokens": 3}, "completion_tokens_details": {"reasoning_tokens": 1}}
USAGE = {"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 9, **DETAILS}, "timings": {"n": 1}}
ODDS = {"logprobs": {"content": [{"token": "a", "logprob": -1.5}]}, "stop_reason": "END", "finish_reason": "stop"}
MESSAGE = {"role": "assistant", "content": "Yes.", "reasoning": "Hm", "refusal": "No", "tool_calls": [CALL]}
STREAMS = [
    [_chunk(reasoning_content="想\u2028"), _chunk(content="then"), _chunk(content=" two"), _chunk("stop"), USAGE],
    [_chunk(tool_calls=[CALL]), _chunk(tool_calls=[{"function": {"arguments": " "}}]), _chunk("tool_calls"), USAGE],
    [_chunk(content="So"), _chunk(content="\n\n[Error: aborted]"), {"error": {"message": "aborted"}}],
    [_chunk(content="<think>\n\n</think>\n\n"), _chunk(refusal="No"), _chunk(content="\n"), _chunk("length")],
    [{"type": "ping"}, {"choices": [{"index": 1, "text": "b", **ODDS}, {"text": "a", **ODDS}]}],
]
WHOLES = [{**USAGE, "choices": [{"message": MESSAGE, **ODDS}]}, {"choices": [{"text": "a"}]}]
LINES = (b"", b": ping", b"event: error", b"id: 1", b"data:", b"data: [DONE]", b"error: {}", b"\xef\xbb\xbf", b"\r")
SEEDS = [b"".join(b"data: %b\n\n" % encoded(chunk) for chunk in stream) + b"data: [DONE]\n\n" for stream in STREAMS]
SEEDS += [SEEDS[0].replace(b"\n", b"\r\n"), SEEDS[1].replace(b"\n", b"\r"), *map(encoded, WHOLES)]
CHUNKS = [chunk for stream in STREAMS for chunk in stream]
MUTATOR = Mutator([*CHUNKS, *WHOLES], words_in("engines/inference/wire/*.py", "app/api/dialects/base.py"))


def mutate(data: bytes, rng: Random) -> bytes:
    if data.startswith(b"{"):
        return MUTATOR.json(data, rng)
    lines = data.splitlines(keepends=True) or [b""]
    at = rng.choice([i for i, line in enumerate(lines) if line.startswith(b"data: {")] or [0])
    match rng.randrange(8):
        case 0:
            lines.insert(rng.randrange(len(lines)), rng.choice(LINES) + rng.choice((b"\n", b"\r\n", b"\r")))
        case 1:
            lines.insert(at, b"data: %b\n\n" % encoded(rng.choice(CHUNKS)))
        case 2:
            del lines[rng.randrange(len(lines))]
        case _:
            lines[at] = b"data: %b\n" % MUTATOR.json(lines[at].removeprefix(b"data: "), rng)
    return b"".join(lines)


def check(data: bytes) -> None:
    rng = Random(zlib.crc32(data))
    cuts = {rng.randrange(len(data) + 1) for _ in range(8)} | {data.find(b"\r") + 1, 0, len(data)}
    parts = [data[start:end] for start, end in pairwise(sorted(cuts))]
    for errors_as_text in (False, True):
        pieces, end = _read([data], errors_as_text)
        assert _comparable(pieces, end) == _comparable(*_read(parts, errors_as_text))
        if isinstance(end, Answer):
            for choice in end.choices:
                assert choice.finish_reason
                assert choice.text == joined(p for p in pieces if p.index == choice.index and p.field == CONTENT)
        _deliver(pieces, end if isinstance(end, Answer) else None, continues=errors_as_text)
    for lenient in (False, True):
        try:
            answer = whole_reply(data, may_omit_finish_reason=lenient)
        except UpstreamError:
            continue
        _deliver([piece for choice in answer.choices for piece in choice.deltas()], answer, continues=lenient)


def _read(parts: list[bytes], errors_as_text: bool) -> tuple[list[Delta], Answer | Failure]:
    reader = StreamDecoder(errors_as_text=errors_as_text)
    pieces = [piece for part in (*parts, None) for piece in reader.feed(part)]
    try:
        return pieces, reader.answer()
    except UpstreamError as broken:
        return pieces, broken.failure


def _comparable(pieces: list[Delta], end: Answer | Failure) -> object:
    """Without the ids of calls, which are random where the backend gave none."""
    told = msgspec.to_builtins(end)
    for choice in told.get("choices", ()):
        choice["tool_calls"] = [{**call, "id": None} for call in choice["tool_calls"]]
    return pieces, told


def _deliver(pieces: list[Delta], answer: Answer | None, continues: bool) -> None:
    output, sent = _output(Delivered()), []
    if continues:
        sent = output.feed([Delta(text) for text in BEGUN])
        output = _output(output.delivered_after(UpstreamError(Failure())))
    try:
        sent += output.feed(pieces)
        if answer:
            whole = output.finish([], answer)
            sent, answer = sent + whole.unsent, cast(Answer, whole.answer)
    except UpstreamError:
        answer = None
    for dialect in _dialects():
        if answer:
            msgspec.json.encode(dialect.whole(answer))
        stream = dialect.opening() + dialect.output(sent)
        try:
            stream += dialect.ending(answer) if answer else b""
        except ApiError as error:
            stream += dialect.failure(error)
        for line in filter(None, stream.splitlines()):
            assert line.startswith((b"event: ", b"data: {")) or line == b"data: [DONE]"


def _output(delivered: Delivered) -> Pipeline:
    body = {"messages": [{"role": "user", "content": "Hi"}], "stop": "END"}
    request = Request(Endpoint.CHAT, body, 1, streams=True, guards=True, parses_calls=True)
    wire = ENGINES["omlx"].wire
    return Pipeline(StageContext(request, wire=wire, delivered=delivered, resumes=True, continuable=True))


def _dialects() -> Iterator[Dialect]:
    return (kind(body) for kind, body in CLIENTS)
