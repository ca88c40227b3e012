"""The reply to an inference request: it starts or joins the work, and waits until it ends or the client leaves."""

import asyncio
import functools
from collections.abc import Callable
from dataclasses import replace

import msgspec
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from app.api import conversation
from app.api.body import optional
from app.api.detached import DetachedRequests, Work
from app.api.dialects.base import Dialect
from app.api.exchange import Exchange, encoded_headers
from app.api.models import find_route
from app.api.writer import Reshape, Writer
from app.core.context import STALE, Lookup, RequestContext, Route
from app.core.records import Serving
from app.recovery.runner import Runner
from engines.chat.answer import Answer
from engines.chat.json import Json
from engines.chat.request import Request
from engines.chat.size import BYTES_PER_TOKEN
from engines.inference.wire.contract import JSON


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
        *,
        reshape: Reshape | None = None,
        on_answer: Callable[[Answer], None] | None = None,
    ) -> None:
        """With no dialect, the answer is relayed as bytes, through `reshape`.

        `on_answer` is called once the client has it all.
        """
        super().__init__()
        self._exchange = exchange
        self._context = context
        self._dialect = dialect
        self._reshape = reshape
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
            work.attach(Writer(send, exchange, work.runner, self._dialect, self._reshape))
            return work
        if len(detached):
            await detached.cancel_superseded(context, needs_a_place=service.fleet.keys.would_wait(context.caller))
        runner = Runner(service.fleet, service.observer, context, exchange.record, service.compressor_for)
        return Work(runner, Writer(send, exchange, runner, self._dialect, self._reshape), self._on_answer)


async def generate(exchange: Exchange, body: Json, dialect: Dialect, *, streams: bool = False) -> Reply:
    """A chat is a turn of a conversation, which plugins hear of."""
    plugins = exchange.service.plugins
    request = dialect.as_request(streams=streams or bool(optional(body, "stream", bool)))
    context = await context_for(exchange, body["model"], request)
    if not request.messages:
        return Reply(exchange, context, dialect)
    context = await conversation.as_a_turn(context, exchange, body)
    plugins.touch(context.conversation)
    on_answer = functools.partial(_call_hooks, exchange, context, body) if plugins.has_hooks else None
    return Reply(exchange, context, dialect, on_answer=on_answer)


def answer_alone(exchange: Exchange, route: Route, body: Json) -> Response:
    """For an inference request that needs no attempt."""
    exchange.record.route = route.name
    exchange.record.answered()
    response = as_response(body)
    response.raw_headers += encoded_headers(exchange.reply_headers())
    return response


def as_response(body: Json) -> Response:
    return Response(msgspec.json.encode(body), media_type=JSON)


def _call_hooks(exchange: Exchange, context: RequestContext, body: Json, answer: Answer) -> None:
    record = exchange.record
    choice = answer.choices[0]
    plugins = exchange.service.plugins
    told = conversation.told_fields(exchange.headers, body)
    fields = {
        "request_id": record.id,
        "key_name": context.caller.name,
        "model": record.model,
        "backend": record.backend,
        "attempts": record.attempt_count,
        "messages": context.request.messages,
        "assistant_response": choice.text,
        "tool_calls": choice.whole_calls,
        "usage": answer.usage or {},
        "context_engine": plugins.engine_name(context.conversation),
        **{name: context.mask.own_keys(value) for name, value in told.items()},
    }
    plugins.after_answer(
        fields, Serving(context.route.name, context.caller), int(context.request.estimated_tokens * BYTES_PER_TOKEN)
    )
