"""The reply to an inference request: held until there is output, then kept alive."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec

from app.api.client import Client
from app.api.dialects.base import Dialect
from app.api.errors import ApiError
from app.core.answer import Answer, Piece
from app.core.records import Trace
from app.upstream.watchdog import ClientGone

LONGEST_QUIET = 15  # seconds, once a stream has begun
STREAM_HEADERS = {"content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no"}


class Reply:
    def __init__(self, client: Client, trace: Trace, kind: type[Dialect], heartbeat: float) -> None:
        self._client, self._trace, self._kind, self._heartbeat = client, trace, kind, heartbeat
        self._stream: Dialect | None = None
        self._last_write = time.monotonic()

    def stream_as(self, dialect: Dialect) -> None:
        self._stream = dialect

    @asynccontextmanager
    async def while_client_waits(self) -> AsyncIterator[None]:
        """Sends the heartbeats. If the client hangs up, the work inside is cancelled and ClientGone raised."""
        scope = asyncio.timeout(None)
        try:
            async with scope:
                watcher = asyncio.create_task(self._watch(scope))
                try:
                    yield
                finally:
                    watcher.cancel()
        except TimeoutError:
            if scope.expired():
                raise ClientGone from None
            raise

    async def _watch(self, work: asyncio.Timeout) -> None:
        while True:
            try:
                async with asyncio.timeout(min(self._until_heartbeat(), LONGEST_QUIET) if self._stream else None):
                    await self._client.hung_up()
                break
            except TimeoutError:
                if self._stream and self._until_heartbeat() <= 0.01:
                    await self._write(self._opening() + self._stream.heartbeat())
        work.reschedule(0)

    def _until_heartbeat(self) -> float:
        quiet = min(self._heartbeat, LONGEST_QUIET) if self._client.started else self._heartbeat
        return self._last_write + quiet - time.monotonic()

    async def output(self, pieces: list[Piece]) -> None:
        assert self._stream
        if self._trace.first_output is None:
            self._trace.first_output = time.monotonic() - self._trace.began
        await self._write(self._opening() + self._stream.output(pieces))

    async def finish(self, dialect: Dialect, answer: Answer) -> None:
        dialect.model = self._trace.model
        if self._stream:
            if answer.unsent:
                await self.output(answer.unsent)
            await self._write(self._opening() + dialect.ending(answer), more=False)
        else:
            await self.relay(msgspec.json.encode(dialect.whole(answer)))

    async def relay(self, body: bytes, content_type: str = "application/json") -> None:
        await self._client.reply(200, {**self._headers(), "content-type": content_type}, body)

    async def fail(self, error: ApiError) -> None:
        if self._stream and (self._client.started or self._stream.streams_error(error)):
            await self._write(self._opening() + self._stream.failure(error), more=False)
        else:
            await self._client.refuse(error, self._kind.error_body(error), self._headers())

    def _opening(self) -> bytes:
        assert self._stream
        self._stream.model = self._trace.model or self._trace.route
        return b"" if self._client.started else self._stream.opening()

    async def _write(self, data: bytes, more: bool = True) -> None:
        self._last_write = time.monotonic()
        if not self._client.started:
            await self._client.start(200, STREAM_HEADERS | self._headers())
        await self._client.write(data, more)

    def _headers(self) -> dict[str, str]:
        trace = self._trace
        told = {"backend": trace.backend, "model": trace.model, "compressed": trace.compressed, "reason": trace.reason}
        headers = {f"x-failwise-{name}": value for name, value in told.items() if value}
        return {"x-request-id": trace.id, "x-failwise-attempts": str(trace.attempt_count), **headers}
