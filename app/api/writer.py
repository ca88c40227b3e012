"""Writes an answer to one client's connection.

- The status is held until the first output, so that most failures stay invisible and a final one has its true status.
- A stream that stays quiet is kept alive by heartbeats.
- A slow reply in JSON gets its 200 and spaces, since some clients wait only so long for a first byte.
"""

import asyncio
import time
from collections.abc import Callable

import msgspec
from starlette.types import Send

from app.api.dialects.base import Dialect
from app.api.errors import ApiError
from app.api.exchange import Exchange, encoded_headers
from app.api.refusals import refusal
from app.recovery.runner import Runner
from engines.chat.answer import Answer, Delta, Relayed
from engines.chat.request import Endpoint
from engines.inference.wire.contract import JSON

LONGEST_QUIET = 15  # seconds, once a stream has begun
HEARTBEATS_BEFORE_SPACES = 3
JSON_HEADERS = {"content-type": JSON, "x-accel-buffering": "no"}
STREAM_HEADERS = {"cache-control": "no-cache", "x-accel-buffering": "no"}

Reshape = Callable[[Relayed], Relayed]


class Writer:
    def __init__(
        self, send: Send, exchange: Exchange, runner: Runner, dialect: Dialect | None, reshape: Reshape | None
    ) -> None:
        self._reshape = reshape
        self.exchange = exchange
        self.has_output = False
        self._send = send
        self._runner = runner
        self._dialect = dialect
        self._stream = dialect if runner.context.request.streams else None
        self._heartbeat = runner.context.config.stream.heartbeat
        self._keeps_alive = bool(dialect) or runner.context.request.endpoint in (Endpoint.EMBEDDINGS, Endpoint.RERANK)
        self._now = asyncio.get_running_loop().time
        self._began = self._last_write = self._now()
        self._has_started = False
        self._has_ended = False
        self._writing = 0

    async def until_ended(self) -> float:
        """Sends heartbeats until the reply is complete or the client hangs up. Gives the seconds that this took."""
        while True:
            try:
                async with asyncio.timeout(min(self._until_heartbeat(), LONGEST_QUIET) if self._keeps_alive else None):
                    await self.exchange.hung_up()
                return self._now() - self._began
            except TimeoutError:
                if self._until_heartbeat() <= 0.01 and not self._has_ended:
                    await self._write(self._opening(self._stream) + self._stream.heartbeat() if self._stream else b" ")

    def _until_heartbeat(self) -> float:
        first = self._heartbeat * (1 if self._stream else HEARTBEATS_BEFORE_SPACES)
        quiet = min(self._heartbeat, LONGEST_QUIET) if self._has_started else first
        return quiet if self._writing or self._has_ended else self._last_write + quiet - self._now()

    async def output(self, deltas: list[Delta]) -> None:
        assert self._stream
        self.has_output = True
        if self.exchange.record.first_output is None:
            self.exchange.record.first_output = time.monotonic() - self.exchange.record.began
        await self._write(self._opening(self._stream) + self._stream.output(deltas))

    async def finish(self, answer: Answer | Relayed) -> None:
        self.has_output = True
        self._has_ended = True
        if isinstance(answer, Relayed):
            await self._write_whole(self._reshape(answer) if self._reshape else answer)
        elif self._stream:
            last = self._opening(self._stream) + self._stream.ending(answer)
            await self._stream.before_last_write()
            await self._write(last, more=False)
        else:
            assert self._dialect
            self._dialect.model = self._model
            whole = msgspec.json.encode(self._dialect.whole(answer))
            await self._dialect.before_last_write()
            await self._write_whole(Relayed(whole))

    async def fail(self, error: ApiError) -> None:
        stream = self._stream
        self._has_ended = True
        if self._has_started and not stream:  # its status says that all is well, so only a cut can say otherwise
            await self._write(bytes(refusal(self.exchange, error).body))
            await self.exchange.cut()
        elif stream and (self._has_started or stream.streams_error(error)):
            told = self._opening(stream) + stream.failure(error.naming(self.exchange.record.id))
            await self._write(told, more=stream.cuts_after_an_error)
            if stream.cuts_after_an_error:
                await self.exchange.cut()
        else:
            await refusal(self.exchange, error)({"type": "http"}, self.exchange.receive, self._send)

    @property
    def _model(self) -> str:
        return self._runner.target.model if self._runner.target else self._runner.context.route.name

    def _opening(self, stream: Dialect) -> bytes:
        stream.model = self._model
        return b"" if self._has_started else stream.opening()

    async def _write(self, data: bytes, more: bool = True) -> None:
        self._writing += 1
        try:
            if not self._has_started:
                stream = self._stream
                await self._start({"content-type": stream.stream_type, **STREAM_HEADERS} if stream else JSON_HEADERS)
            # The middleware has nothing to add to the middle of a body, and each layer would cost a call.
            send = self.exchange.send if more else self._send
            await send({"type": "http.response.body", "body": data, "more_body": more})
        finally:
            self._writing = self._writing - 1
            self._last_write = self._now()

    async def _write_whole(self, whole: Relayed) -> None:
        if not self._has_started:
            await self._start({"content-type": whole.content_type, "content-length": str(len(whole.body))})
        await self._send({"type": "http.response.body", "body": whole.body})

    async def _start(self, headers: dict[str, str]) -> None:
        self._has_started = True
        told = encoded_headers(headers | self.exchange.reply_headers())
        await self._send({"type": "http.response.start", "status": 200, "headers": told})
