"""The reply to an inference request: it takes the runner's outputs, and gives them to the client's writer.

- The work has a task of its own, as it may outlive its client (see `joining.py`). Its outputs are held meanwhile.
- Such work counts as a request under way. It is recorded once: by its last client, or by itself if it has none.
- The only thing that cancels a write is the client's own hang-up, which ends the request.
"""

import asyncio
import contextlib
from collections.abc import Callable, Hashable
from dataclasses import replace

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from app.api.access import is_off
from app.api.detached import DetachedRequests
from app.api.dialects.base import Dialect
from app.api.exchange import Exchange
from app.api.middleware import BODY_DIGEST
from app.api.models import find_route
from app.api.writer import Writer
from app.core.context import STALE, Lookup, RequestContext
from app.recovery.runner import Runner
from engines.chat.answer import Answer, Delta, Relayed
from engines.chat.request import Request


async def context_for(exchange: Exchange, model: str, request: Request) -> RequestContext:
    """Raises ApiError for a model that is not served."""
    # Another model's vectors would corrupt an index, so only generated text has fallbacks.
    fleet, lookup = exchange.service.fleet, Lookup(model, with_fallbacks=request.generates, caller=exchange.caller)
    route = await find_route(fleet, lookup)
    exchange.record.route = route.name
    request = replace(request, guards=fleet.config.guards and not is_off(exchange.headers, "guards"))
    may_compress = not is_off(exchange.headers, "compression")
    version = fleet.version if exchange.admitted_under is fleet.config else STALE
    return RequestContext(request, lookup, route, fleet.config, fleet.mask, version, allows_compression=may_compress)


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
        self._service = service = exchange.service
        self._runner = Runner(service.fleet, service.observer, context, exchange.record, service.compressor_for)
        self._exchange, self._trace, self._dialect, self._on_answer = exchange, exchange.record, dialect, on_answer
        self._context, self.caller = context, context.caller.id
        self._held: list[list[Delta]] = []
        self._in_order = asyncio.Lock()
        self._attended = asyncio.Event()
        self._has_answer = self._is_ended = False

    @property
    def identity(self) -> Hashable:
        ours = frozenset(each for each in self._exchange.headers.items() if each[0].startswith("x-failwise-"))
        return self._trace.path.removeprefix("/v1"), self._context.route.name, ours, self._body_digest

    @property
    def backends(self) -> set[str]:
        if self._has_answer:
            return set()
        if self._trace.backend:
            return {self._trace.backend}
        return {target.backend for target in self._context.route.targets}

    def end(self) -> asyncio.Future[None]:
        self._is_ended = True
        self._task.cancel()
        return self._task

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._unattended: DetachedRequests[Reply] = scope["app"].state.unattended
        self._body_digest: bytes = scope[BODY_DIGEST].digest()
        writer = Writer(scope, send, self._exchange, self._context, self._dialect)
        if first := self._unattended.take(self):
            self._exchange.record = first._trace
            self._service.requests_under_way -= 1
            await first._serve(writer)
        else:
            await self._unattended.cancel_superseded(self)
            self._task: asyncio.Task[None] = asyncio.create_task(self._work())
            self._task.add_done_callback(self._done)
            await self._serve(writer)

    async def _serve(self, writer: Writer) -> None:
        """Returns when the work is over, or goes on without this client."""
        self._writer = writer
        self._attended.set()
        try:
            await writer.released.wait()
        except asyncio.CancelledError:  # a stop has run out of time, and the work tells the client so
            self._task.cancel()
            await asyncio.wait([self._task])
        if self._task.done() and not self._task.cancelled():
            self._task.result()

    def _done(self, _: asyncio.Task[None]) -> None:
        self._writer.released.set()
        if not self._attended.is_set():
            self._service.requests_under_way -= 1
            self._service.observer.request_ended(self._trace)

    async def _work(self) -> None:
        try:
            answer = await self._answer()
            await self._writer.finish(answer)
        except (Exception, asyncio.CancelledError) as error:
            self._unattended.forget(self)  # a retry gets a new try, not an old error
            if not self._is_ended:
                told = self._exchange.failed(error)
                if self._attended.is_set():
                    await self._writer.fail(told)
                    self._service.observer.request_ended(self._trace)
            return
        self._trace.answered()
        self._service.observer.request_ended(self._trace)  # with the last write, as the client may ask about it at once
        if self._on_answer and isinstance(answer, Answer):
            self._on_answer(answer)

    async def _answer(self) -> Answer | Relayed:
        """Returns once there is a client, and it has had all the output."""
        watcher = asyncio.create_task(self._watch())
        try:
            async with contextlib.aclosing(self._runner.outputs()) as outputs:
                while isinstance(output := await anext(outputs), list):
                    self._held.append(output)
                    await self._write_held()
            self._has_answer = True
            await self._attended.wait()
            await self._write_held()
            return output
        finally:
            watcher.cancel()

    async def _watch(self) -> None:
        while True:
            waited = await self._writer.until_hung_up()
            if self._writer.has_output or self._has_answer or not self._unattended.keep(self, waited):
                self.end()
                return
            self._attended.clear()
            self._service.requests_under_way += 1
            self._writer.exchange.has_left_work = True
            self._writer.released.set()
            await self._attended.wait()
            await self._write_held()

    async def _write_held(self) -> None:
        async with self._in_order:
            if self._held and self._attended.is_set():
                held, self._held = self._held, []
                await self._writer.output([piece for pieces in held for piece in pieces])
