"""The reply to an inference request: it starts or joins the work, and waits until it ends or the client leaves."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from app.api.detached import DetachedRequests, Work
from app.api.dialects.base import Dialect
from app.api.exchange import Exchange
from app.api.models import find_route
from app.api.writer import Writer
from app.core.context import STALE, Lookup, RequestContext
from app.recovery.runner import Runner
from engines.chat.answer import Answer
from engines.chat.request import Request


async def context_for(exchange: Exchange, model: str, request: Request) -> RequestContext:
    """Raises ApiError for a model that is not served."""
    fleet = exchange.service.fleet
    # Another model's vectors would corrupt an index, so only generated text has fallbacks.
    lookup = Lookup(model, with_fallbacks=request.generates, caller=exchange.caller)
    route = await find_route(fleet, lookup)
    exchange.record.route = route.name
    return RequestContext(
        request=replace(request, guards=fleet.config.guards and not exchange.turns_off("guards")),
        lookup=lookup,
        route=route,
        config=fleet.config,
        mask=fleet.mask,
        version=fleet.version if exchange.admitted_under is fleet.config else STALE,
        allows_compression=not exchange.turns_off("compression"),
    )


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
        self._exchange = exchange
        self._context = context
        self._dialect = dialect
        self._on_answer = on_answer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        detached: DetachedRequests = scope["app"].state.detached
        work = await self._work(detached, send)
        self._exchange.is_recorded_by_work = True
        try:
            waited = await work.writer.until_ended()
        except asyncio.CancelledError:  # a stop has run out of time, and the work tells the client so
            work.task.cancel()
        else:
            if work.task.done() or detached.keep(work, waited):
                return
            work.end()
        await asyncio.wait([work.task])

    async def _work(self, detached: DetachedRequests, send: Send) -> Work:
        exchange = self._exchange
        context = self._context
        service = self._exchange.service
        if work := detached.take(exchange, context):
            exchange.record = work.runner.record
            work.attach(Writer(send, exchange, work.runner, self._dialect))
            return work
        if len(detached):
            await detached.cancel_superseded(context, needs_a_place=service.fleet.keys.would_wait(context.caller))
        runner = Runner(service.fleet, service.observer, context, exchange.record, service.compressor_for)
        return Work(runner, Writer(send, exchange, runner, self._dialect), self._on_answer)
