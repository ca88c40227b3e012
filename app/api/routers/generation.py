"""The routes that generate text. Each dialect is translated to chat completions here, and back in the reply."""

import functools
from math import ceil

from fastapi import APIRouter
from fastapi.responses import JSONResponse, Response

from app.api import conversation
from app.api.body import optional
from app.api.dependencies import Admitted
from app.api.dialects.base import Dialect
from app.api.dialects.chat import ChatDialect, CompletionsDialect
from app.api.dialects.messages import MessagesDialect
from app.api.dialects.messages.request import to_prompt
from app.api.dialects.responses import ResponsesDialect
from app.api.exchange import Exchange, encoded_headers
from app.api.models import find_route
from app.api.reply import Reply, context_for
from app.api.routers.openapi import BOOLEAN, EVENTS, INTEGER, JSON, OBJECTS, TEXT_OR_ARRAY, described
from app.core.context import Lookup, RequestContext
from app.core.records import Serving
from engines.chat.answer import Answer
from engines.chat.json import Json
from engines.chat.request import Endpoint, Request, chat_size
from engines.chat.size import BYTES_PER_TOKEN, longest_input

OPTIONS = {"stream": BOOLEAN, "max_tokens": INTEGER}
CHAT = described({"messages": OBJECTS}, OPTIONS | {"tools": OBJECTS}, gives=(JSON, EVENTS))
RESPONSES = {"input": TEXT_OR_ARRAY, "stream": BOOLEAN, "max_output_tokens": INTEGER, "tools": OBJECTS}

router = APIRouter(tags=["generation"])


@router.post("/chat/completions", **CHAT)
async def chat_completions(exchange: Admitted) -> Response:
    """OpenAI's chat completions. Unknown fields pass through."""
    return await _chat(exchange, ChatDialect)


@router.post("/messages", **CHAT)
async def messages(exchange: Admitted) -> Response:
    """Anthropic's Messages."""
    return await _chat(exchange, MessagesDialect)


@router.post("/responses", **described({}, RESPONSES, gives=(JSON, EVENTS)))
async def responses(exchange: Admitted) -> Response:
    """OpenAI's Responses. Nothing is stored."""
    return await _chat(exchange, ResponsesDialect)


@router.post("/completions", **described({"prompt": TEXT_OR_ARRAY}, OPTIONS, gives=(JSON, EVENTS)))
async def completions(exchange: Admitted) -> Response:
    """OpenAI's text completions, which are never compressed or continued."""
    body = await exchange.json_body()
    streams = bool(optional(body, "stream", bool))
    dialect = CompletionsDialect(body)
    request = Request(Endpoint.COMPLETIONS, body, longest_input(body["prompt"]), streams=streams)
    return Reply(exchange, await context_for(exchange, body["model"], request), dialect)


@router.post("/messages/count_tokens", **described({"messages": OBJECTS}, {"tools": OBJECTS}))
async def count_tokens(exchange: Admitted) -> Response:
    """Anthropic's token count. It is an estimate: clients send dozens at once, and none may load a model."""
    body = await exchange.json_body()
    fleet = exchange.service.fleet
    size = chat_size(to_prompt(body))
    route = await find_route(fleet, Lookup(body["model"], caller=exchange.caller))
    token_ratio = next(
        (fleet.backends[target.backend].stats[target.model].token_ratio for target in route.reachable), 1.0
    )
    exchange.record.route = route.name
    exchange.record.answered()
    response = JSONResponse({"input_tokens": ceil(size * token_ratio)})
    response.raw_headers += encoded_headers(exchange.reply_headers())
    return response


async def _chat(exchange: Exchange, kind: type[Dialect]) -> Reply:
    body = await exchange.json_body()
    plugins = exchange.service.plugins
    streams = bool(optional(body, "stream", bool))
    dialect = kind(body)
    context = await context_for(exchange, body["model"], dialect.as_request(streams=streams))
    context = await conversation.as_a_turn(context, exchange, body)
    plugins.touch(context.conversation)
    on_answer = functools.partial(_call_hooks, exchange, context, body) if plugins.has_hooks else None
    return Reply(exchange, context, dialect, on_answer)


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
