"""Ollama's own routes."""

import asyncio
import contextlib
import functools
import time

from fastapi import APIRouter, Depends
from fastapi.responses import JSONResponse, Response

from app.api.body import check_shape, optional, parse_object
from app.api.dependencies import Admitted, TheExchange, client_key
from app.api.dialects.ollama import models
from app.api.dialects.ollama.dialect import OllamaChat, OllamaGenerate, as_embed, as_embedding, head
from app.api.dialects.ollama.request import streams
from app.api.errors import ApiError, bad_request
from app.api.exchange import Exchange
from app.api.models import find_route
from app.api.reply import Reply, answer_alone, context_for, generate
from app.api.routers.openapi import BOOLEAN, JSON, OBJECTS, STRING, TEXT_OR_ARRAY, described
from app.core.context import Lookup, Route
from engines.chat.json import Json, without_none
from engines.chat.request import Endpoint, Request
from engines.chat.size import longest_input

VERSION = "0.24.0"  # of the Ollama whose API this is
LINES = (JSON, OllamaChat.stream_type)
OPTIONS = {"stream": BOOLEAN, "options": {"type": "object"}}
CHANGE_MODELS = ("pull", "push", "create", "copy", "delete", "blobs/{digest}")
LISTS_WITHIN = 3  # seconds
AT_ONCE = (0, "0", "0s", "0m", "0h")  # of `keep_alive`

router = APIRouter(prefix="/api", tags=["Ollama"])
keyed = APIRouter(dependencies=[Depends(client_key)])


@router.post("/chat", **described({"messages": OBJECTS}, OPTIONS | {"tools": OBJECTS}, gives=LINES))
async def ollama_chat(exchange: Admitted) -> Response:
    """It streams unless `stream` is false."""
    return await _generate(exchange, OllamaChat, "messages", list)


@router.post("/generate", **described({"prompt": STRING}, OPTIONS, gives=LINES))
async def ollama_generate(exchange: Admitted) -> Response:
    """A chat of one turn, or a text completion where the prompt is `raw` or has a `suffix`."""
    return await _generate(exchange, OllamaGenerate, "prompt", str)


async def _generate(exchange: Exchange, kind: type[OllamaChat], field: str, of_type: type) -> Response:
    """With nothing to answer, Ollama would load or unload the model. The boxes are shared, so failwise does neither."""
    body = await exchange.json_body()
    if optional(body, field, of_type):
        return await generate(exchange, body, kind(body), streams=streams(body))
    reason = "unload" if body.get("keep_alive") in AT_ONCE else "load"
    done = head(body) | kind.said("", {}) | {"done": True, "done_reason": reason}
    return answer_alone(exchange, await _route(exchange, body["model"]), done)


@router.post("/embed", **described({"input": TEXT_OR_ARRAY}))
async def ollama_embed(exchange: Admitted) -> Response:
    """One vector for each input."""
    body = await exchange.json_body()
    check_shape(body.get("input"), str | list[str] | None, "input")
    if not body.get("input"):
        return answer_alone(exchange, await _route(exchange, body["model"]), {"model": body["model"], "embeddings": []})
    fields = without_none({"input": body["input"], "dimensions": optional(body, "dimensions", int) or None})
    context = await context_for(exchange, body["model"], _for_vectors(fields))
    return Reply(exchange, context, reshape=functools.partial(as_embed, body["model"], time.monotonic()))


@router.post("/embeddings", **described({"prompt": STRING}))
async def ollama_embeddings(exchange: Admitted) -> Response:
    """The older route, for one text."""
    body = await exchange.json_body()
    if not (prompt := optional(body, "prompt", str)):
        return answer_alone(exchange, await _route(exchange, body["model"]), {"embedding": []})
    context = await context_for(exchange, body["model"], _for_vectors({"input": prompt}))
    return Reply(exchange, context, reshape=as_embedding)


def _for_vectors(fields: Json) -> Request:
    return Request(Endpoint.EMBEDDINGS, fields, longest_input(fields["input"]))


@keyed.get("/version")
@keyed.head("/version", include_in_schema=False)
async def ollama_version() -> Response:
    """The release of Ollama whose API is spoken."""
    return JSONResponse({"version": VERSION})


@keyed.get("/tags")
@keyed.head("/tags", include_in_schema=False)
async def ollama_tags(exchange: TheExchange) -> Response:
    """The models that this key may ask for."""
    service = exchange.service
    return JSONResponse({"models": [models.tag(service.fleet, each, service.started) for each in await _all(exchange)]})


@keyed.get("/ps")
async def ollama_ps(exchange: TheExchange) -> Response:
    """The models that some box is known to have loaded."""
    service = exchange.service
    found = [models.running(service.fleet, route, service.started) for route in await _all(exchange)]
    return JSONResponse({"models": list(filter(None, found))})


@keyed.post("/show", **described({}))
async def ollama_show(exchange: TheExchange) -> Response:
    """A model's window and capabilities."""
    body = parse_object(await exchange.raw_body())
    if not (name := optional(body, "model", str) or optional(body, "name", str)):
        raise bad_request("model is required.", "model")
    return JSONResponse(models.shown(exchange.service.fleet, await _route(exchange, name), exchange.service.started))


async def _all(exchange: Exchange) -> list[Route]:
    """Home Assistant gives up after five seconds, so a box that is off is not waited for."""
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(exchange.service.fleet.wait_until_probed(), LISTS_WITHIN)
    return exchange.service.fleet.routes().offered_to(exchange.caller)


async def _route(exchange: Exchange, name: str) -> Route:
    return await find_route(exchange.service.fleet, Lookup(name, caller=exchange.caller))


async def _refuse_a_change() -> Response:
    message = "failwise does not install, copy or delete models. Do that on the box. /api/tags lists those it serves."
    raise ApiError(400, message, "unsupported")


for _path in CHANGE_MODELS:
    keyed.add_api_route(f"/{_path}", _refuse_a_change, methods=["POST", "DELETE", "HEAD"], include_in_schema=False)
router.include_router(keyed)
