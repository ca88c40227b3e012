"""The inference routes. Each reads its body, and hands one exchange to the one recovery path."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from app.api.chat import converse, translate
from app.api.count_tokens import count_tokens
from app.api.dialects.base import Dialect
from app.api.dialects.chat import ChatDialect, CompletionsDialect
from app.api.dialects.messages import MessagesDialect
from app.api.dialects.responses import ResponsesDialect
from app.api.relayed import embed, rerank, speak, transcribe
from app.api.request import Request
from app.recovery.chat import CHAT
from app.recovery.generation import Generation
from engines.context.size import longest_input


async def complete(request: Request) -> None:
    body = await request.json_body()
    dialect, emit = translate(request, body)
    exchange = Generation(request.client.path, body, longest_input(body["prompt"]), emit)
    await request.recover(body["model"], exchange)
    assert exchange.answer
    await request.reply.finish(dialect, exchange.answer)


class Endpoint(NamedTuple):
    handle: Callable[[Request], Awaitable[None]]
    dialect: type[Dialect] = ChatDialect


ENDPOINTS = {
    CHAT: Endpoint(converse),
    "/v1/completions": Endpoint(complete, CompletionsDialect),
    "/v1/messages": Endpoint(converse, MessagesDialect),
    "/v1/messages/count_tokens": Endpoint(count_tokens, MessagesDialect),
    "/v1/responses": Endpoint(converse, ResponsesDialect),
    "/v1/embeddings": Endpoint(embed),
    "/v1/rerank": Endpoint(rerank),
    "/v1/audio/speech": Endpoint(speak),
    "/v1/audio/transcriptions": Endpoint(transcribe),
}
