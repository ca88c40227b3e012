"""The reply to an inference request: it takes the runner's outputs, and writes them.

- The status is held until the first output, so that most failures stay invisible and a final one has its true status.
- A stream that stays quiet is kept alive by heartbeats.
- The only thing that cancels a write is the client's own hang-up, which ends the request.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import replace

import msgspec
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from app.api.dialects.base import Dialect
from app.api.errors import ApiError, ClientGone
from app.api.exchange import Exchange
from app.api.headers import encoded
from app.api.models import find_route
from app.api.refusals import refusal
from app.core.answer import Answer, Piece, Relayed
from app.core.request import Request, RequestContext
from app.core.route import Lookup
from app.recovery.runner import Runner

LONGEST_QUIET = 15  # seconds, once a stream has begun
STREAM_HEADERS = {"content-type": "text/event-stream", "cache-control": "no-cache", "x-accel-buffering": "no"}


async def context_for(exchange: Exchange, model: str, request: Request, conversation: str = "") -> RequestContext:
    """Raises ApiError for a model that is not served."""
    # Another model's vectors would corrupt an index, so only generated text has fallbacks.
    fleet, lookup = exchange.service.fleet, Lookup(model, with_fallbacks=request.generates)
    route = await find_route(fleet, lookup)
    exchange.trace.route = route.name
    request = replace(request, guards=fleet.config.guards and not _is_off(exchange, "guards"))
    may_compress = not _is_off(exchange, "compression")
    return RequestContext(request, lookup, route, fleet.config, fleet.mask, exchange.caller, conversation, may_compress)


def _is_off(exchange: Exchange, feature: str) -> bool:
    return exchange.headers.get(f"x-failwise-{feature}", "").strip().lower() == "off"


class Reply(Response):
    def __init__(
        self,
        exchange: Exchange,
        context: RequestContext,
        dialect: Dialect | None = None,
        on_answer: Callable[[Answer], None] | None = None,
    ) -> None:
        """With no dialect, the answer is relayed as bytes. `on_answer` is called once the client has it all."""
        super().__init__()
        service = exchange.service
        self._runner = Runner(service.fleet, service.observer, context, exchange.trace, service.compressor_for)
        self._exchange, self._trace, self._dialect, self._on_answer = exchange, exchange.trace, dialect, on_answer
        self._stream = dialect if context.request.streams else None
        self._heartbeat = context.config.stream.heartbeat
        self._now = asyncio.get_running_loop().time
        self._last_write = self._now()
        self._has_started = False
        self._writing = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        try:
            async with self._while_client_waits(), contextlib.aclosing(self._runner.outputs()) as outputs:
                while isinstance(output := await anext(outputs), list):
                    await self._output(output)
            await self._finish(output)
        except ClientGone:
            return
        except (Exception, asyncio.CancelledError) as error:
            await self._fail(self._exchange.failed(error), scope, receive)
            return
        self._trace.answered()
        if self._on_answer and isinstance(output, Answer):
            self._on_answer(output)

    @contextlib.asynccontextmanager
    async def _while_client_waits(self) -> AsyncIterator[None]:
        """Sends the heartbeats. If the client hangs up, the work inside is cancelled and ClientGone raised."""
        work = asyncio.timeout(None)
        try:
            async with work:
                watcher = asyncio.create_task(self._watch(work))
                try:
                    yield
                finally:
                    watcher.cancel()
        except TimeoutError:
            if work.expired():
                raise ClientGone from None
            raise

    async def _watch(self, work: asyncio.Timeout) -> None:
        while True:
            try:
                async with asyncio.timeout(min(self._until_heartbeat(), LONGEST_QUIET) if self._stream else None):
                    await self._exchange.hung_up()
                break
            except TimeoutError:
                if self._stream and self._until_heartbeat() <= 0.01:
                    await self._write(self._opening(self._stream) + self._stream.heartbeat())
        work.reschedule(0)

    def _until_heartbeat(self) -> float:
        quiet = min(self._heartbeat, LONGEST_QUIET) if self._has_started else self._heartbeat
        return quiet if self._writing else self._last_write + quiet - self._now()

    async def _output(self, pieces: list[Piece]) -> None:
        assert self._stream
        if self._trace.first_output is None:
            self._trace.first_output = time.monotonic() - self._trace.began
        await self._write(self._opening(self._stream) + self._stream.output(pieces))

    async def _finish(self, answer: Answer | Relayed) -> None:
        if isinstance(answer, Relayed):
            await self._write_whole(answer)
        elif self._stream:
            await self._write(self._opening(self._stream) + self._stream.ending(answer), more=False)
        else:
            assert self._dialect
            self._dialect.model = self._trace.model
            await self._write_whole(Relayed(msgspec.json.encode(self._dialect.whole(answer))))

    async def _fail(self, error: ApiError, scope: Scope, receive: Receive) -> None:
        stream = self._stream
        if stream and (self._has_started or stream.streams_error(error)):
            await self._write(self._opening(stream) + stream.failure(error.naming(self._trace.id)), more=False)
        else:
            await refusal(self._exchange, error)(scope, receive, self._send)

    def _opening(self, stream: Dialect) -> bytes:
        stream.model = self._trace.model or self._trace.route
        return b"" if self._has_started else stream.opening()

    async def _write(self, data: bytes, more: bool = True) -> None:
        self._writing += 1
        try:
            if not self._has_started:
                await self._start(STREAM_HEADERS)
            await self._send({"type": "http.response.body", "body": data, "more_body": more})
        finally:
            self._writing, self._last_write = self._writing - 1, self._now()

    async def _write_whole(self, whole: Relayed) -> None:
        await self._start({"content-type": whole.content_type, "content-length": str(len(whole.body))})
        await self._send({"type": "http.response.body", "body": whole.body})

    async def _start(self, headers: dict[str, str]) -> None:
        self._has_started = True
        told = encoded(headers | self._exchange.reply_headers())
        await self._send({"type": "http.response.start", "status": 200, "headers": told})
