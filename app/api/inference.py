"""The inference routes. Each reads its body, and hands one exchange to the one recovery path."""

import logging
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from app.api.access import identify
from app.api.client import Client
from app.api.dialects.base import Dialect
from app.api.dialects.chat import ChatDialect, CompletionsDialect
from app.api.errors import SEE_LOG, ApiError, bad_request, final_error
from app.api.models import find_route
from app.api.parsing import optional, parse_object, required
from app.api.reply import Reply
from app.observe.logs import log
from app.observe.masking import Mask
from app.observe.records import Outcome, Trace
from app.recovery.chat import CHAT, Chat
from app.recovery.exchange import Exchange
from app.recovery.generation import Generation
from app.recovery.relay import JsonRelay
from app.recovery.runner import Failed, Run
from app.recovery.watchdog import ClientGone
from app.service import Service
from engines.context.size import value_tokens
from engines.inference import Json


class Request:
    """One inference request, from its headers to its record."""

    def __init__(self, service: Service, client: Client, endpoint: "Endpoint") -> None:
        self.service, self.client, self.endpoint, self.config = service, client, endpoint, service.config
        self.trace = Trace(client.path)
        self.reply = Reply(client, self.trace, endpoint.dialect, self.config.stream.heartbeat)

    async def serve(self) -> None:
        try:
            identify(self.client, self.config)
            await self.endpoint.handle(self)
            self.trace.answered()
        except ClientGone:
            pass
        except ApiError as error:
            await self._fail(error, Outcome.FAILED if error.status >= 500 else Outcome.REJECTED, error.code)
        except Failed as failed:
            await self._fail(final_error(failed, Mask.of(self.config)), Outcome.FAILED, failed.verdict.reason)
        except Exception:
            log("request crashed", logging.ERROR, trace=True, request_id=self.trace.id)
            crash = ApiError(500, f"Server error: a fault in failwise. {SEE_LOG}", "internal_error", "server_error")
            await self._fail(crash, Outcome.FAILED, crash.code)
        finally:
            self.service.observer.request_ended(self.trace)

    async def _fail(self, error: ApiError, outcome: Outcome, reason: str) -> None:
        self.trace.outcome, self.trace.status, self.trace.reason = outcome, error.status, reason
        await self.reply.fail(error)

    async def raw_body(self) -> bytearray:
        return await self.client.body(int(self.config.limits.max_body_mb * 2**20))

    async def json_body(self) -> Json:
        body = parse_object(await self.raw_body())
        required(body, "model", str)
        return body

    async def recover(self, model: str, exchange: Exchange) -> None:
        service = self.service
        async with self.reply.while_client_waits():
            route = await find_route(service.fleet, model)
            self.trace.route = route.name
            may_compress = isinstance(exchange, Chat) and self._compression_is_on()
            await Run(service.fleet, service.observer, route, exchange, self.trace, may_compress).until_answered()

    def _compression_is_on(self) -> bool:
        asked = self.client.headers.get("x-failwise-compression", "").strip().lower()
        return "off" not in (asked, self.config.compression.engine)


async def generate(request: Request) -> None:
    body = await request.json_body()
    streams = optional(body, "stream", bool)
    dialect = request.endpoint.dialect(body)
    emit = request.reply.output if streams else None
    if streams:
        request.reply.stream_as(dialect)
    path, upstream = dialect.upstream_path, dialect.request
    if path == CHAT:
        exchange: Generation = Chat(upstream, emit, request.config.stream.resume)
    else:
        exchange = Generation(path, upstream, _longest(body["prompt"]), emit)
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
    CHAT: Endpoint(generate),
    "/v1/completions": Endpoint(generate, CompletionsDialect),
    "/v1/embeddings": Endpoint(embed),
}
