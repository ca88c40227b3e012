"""A request for generated text, streamed or not. By itself it serves text completions."""

import contextlib
from collections.abc import Awaitable, Callable

import httpx
import msgspec

from app.core.answer import Answer, Piece
from app.fleet.backend import Backend
from app.fleet.network import body_of
from app.recovery.exchange import Exchange, read_whole
from app.recovery.state import Attempt
from app.upstream.reader import MAX_ANSWER, StreamReader
from app.upstream.shapes import whole_reply
from app.upstream.watchdog import Watchdog
from engines.inference import GENERIC, Broken, Json

OUTPUT_LIMITS = ("max_completion_tokens", "max_tokens", "n_predict")

Emit = Callable[[list[Piece]], Awaitable[None]]


class Generation(Exchange):
    uses_fallbacks = True
    keeps_to_window = True

    def __init__(self, path: str, body: Json, size: float, emit: Emit | None) -> None:
        """With `emit`, the client streams."""
        super().__init__(path, body, size)
        limits = (body.get(name) for name in OUTPUT_LIMITS)
        self.asked_output = next((limit for limit in limits if type(limit) is int and limit > 0), None)
        self.answer: Answer | None = None
        self._emit = emit
        self._engine = GENERIC
        self._asked_for_stream = False
        self._reader: StreamReader | None = None

    def payload(self, attempt: Attempt, backend: Backend) -> bytes:
        self._engine, self._reader = backend.engine, None
        body = self._request(attempt, backend)
        self._asked_for_stream = bool(body.get("stream"))
        if self._asked_for_stream and backend.engine.reports_usage:
            body["stream_options"] = {**(body.get("stream_options") or {}), "include_usage": True}
        return msgspec.json.encode(body)

    def _request(self, attempt: Attempt, backend: Backend) -> Json:
        body = {**self.body, "model": attempt.candidate.target.model}
        if attempt.max_tokens:
            limit_output(body, attempt.max_tokens)
        return body

    def accepts(self, route: str, backend: Backend, model: str) -> bool:
        return not self.has_sent

    def prompt_tokens(self) -> int | None:
        return self.answer.tokens("prompt_tokens") if self.answer else None

    async def read(self, response: httpx.Response, watchdog: Watchdog) -> None:
        kind = response.headers.get("content-type", "")
        if "event-stream" in kind or (self._asked_for_stream and ("json" not in kind or "ndjson" in kind)):
            await self._read_stream(response, watchdog)
            return
        answer = whole_reply(await read_whole(response, watchdog, MAX_ANSWER), self._engine.may_omit_finish_reason)
        await self._pass_on([piece for choice in answer.choices for piece in choice.pieces()], watchdog)
        self.answer = self._whole(answer)

    async def _read_stream(self, response: httpx.Response, watchdog: Watchdog) -> None:
        engine = self._engine
        reader = self._reader = StreamReader(
            _choices_asked(self.body), errors_as_text=engine.writes_errors_as_text, assembles=not self._emit
        )
        watchdog.expects_bytes = not (engine.buffers_tool_calls and self.body.get("tools"))
        async for data in body_of(response):
            watchdog.heard()
            before = reader.progress
            pieces = reader.feed(data)
            if reader.progress > before:
                watchdog.progressed()
                await self._pass_on(pieces, watchdog)
            if reader.done:
                break
            if reader.finished:
                watchdog.finishing()
        await self._pass_on(reader.feed(None), watchdog)
        self.answer = self._whole(reader.answer())

    def salvage(self) -> bool:
        if self._reader and self._reader.finished:
            with contextlib.suppress(Broken):
                self.answer = self._whole(self._reader.answer())
        return self.answer is not None

    def _discard_attempt(self) -> None:
        """Whatever its stream finished with is no part of the answer."""
        self._reader = None

    def _ready(self, pieces: list[Piece]) -> list[Piece]:
        """Those that may go to the client now."""
        return pieces

    def _whole(self, answer: Answer) -> Answer:
        """The answer as the client has it, from the last attempt's."""
        return answer

    async def _pass_on(self, pieces: list[Piece], watchdog: Watchdog) -> None:
        if self._emit and (pieces := self._ready(pieces)):
            self.has_sent = True
            watchdog.sending()
            await self._emit(pieces)
            watchdog.sent()


def _choices_asked(body: Json) -> int:
    prompt, each = body.get("prompt"), body.get("n")
    is_batch = "messages" not in body and isinstance(prompt, list) and bool(prompt) and type(prompt[0]) is not int
    return (len(body["prompt"]) if is_batch else 1) * (each if type(each) is int and each > 0 else 1)


def limit_output(body: Json, tokens: int) -> None:
    """Sets the limit under whichever names the client used."""
    for name in [name for name in OUTPUT_LIMITS if body.get(name) is not None] or ["max_tokens"]:
        body[name] = tokens
