"""The inference routes. Each reads its body, and hands one exchange to the one recovery path."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from app.api.chat import converse, translate
from app.api.dialects.base import Dialect
from app.api.dialects.chat import ChatDialect, CompletionsDialect
from app.api.errors import bad_request
from app.api.request import Request
from app.recovery.chat import CHAT
from app.recovery.generation import Generation
from app.recovery.relay import JsonRelay
from engines.context.size import value_tokens


async def complete(request: Request) -> None:
    body = await request.json_body()
    dialect, emit = translate(request, body)
    exchange = Generation(request.client.path, body, _longest(body["prompt"]), emit)
    await request.recover(body["model"], exchange)
    assert exchange.answer
    await request.reply.finish(dialect, exchange.answer)


async def embed(request: Request) -> None:
    body = await request.json_body()
    if not isinstance(body.get("input"), str | list) or body["input"] == []:
        raise bad_request("input must be a string, or an array that is not empty.", "input")
    exchange = JsonRelay(request.client.path, body, _longest(body["input"]), ("data",))
    await request.recover(body["model"], exchange)
    await request.reply.relay(exchange.reply)


def _longest(inputs: object) -> float:
    """Each input of a batch has the window to itself. An input is a text, or a list of tokens."""
    batch = inputs if isinstance(inputs, list) and inputs and type(inputs[0]) is not int else [inputs]
    return max(len(item) if isinstance(item, list) else value_tokens(item) for item in batch)


class Endpoint(NamedTuple):
    handle: Callable[[Request], Awaitable[None]]
    dialect: type[Dialect] = ChatDialect


ENDPOINTS = {
    CHAT: Endpoint(converse),
    "/v1/completions": Endpoint(complete, CompletionsDialect),
    "/v1/embeddings": Endpoint(embed),
}
