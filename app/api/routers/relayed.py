"""The routes that have no dialect: embeddings, rerank and audio."""

from typing import Annotated, Any

import msgspec
from fastapi import APIRouter
from fastapi.responses import Response

from app.api.body import check_shape, required
from app.api.dependencies import Admitted
from app.api.errors import bad_request
from app.api.exchange import Exchange
from app.api.models import only_model
from app.api.multipart import with_field
from app.api.reply import Reply, context_for
from app.api.routers.openapi import FORM, JSON, STRING, TEXT_OR_ARRAY, described
from engines.chat.request import Endpoint, MultipartBody, Request
from engines.chat.size import longest_input, value_tokens

ARRAY = {"type": "array", "items": {}}
FILE = {"type": "string", "contentMediaType": "application/octet-stream"}
# One of a batch. llama-server also takes text among the tokens, and an object for media.
EmbeddingInput = str | Annotated[list[int | str], msgspec.Meta(min_length=1)] | dict[str, Any]

router = APIRouter(tags=["embeddings, rerank and audio"])


@router.post("/embeddings", **described({"input": TEXT_OR_ARRAY}))
async def embeddings(exchange: Admitted) -> Response:
    """One vector for each input, always from the model that was asked for."""
    body = await exchange.json_body()
    if not isinstance(body.get("input"), str | list) or body["input"] == []:
        raise bad_request("input must be a string, or an array that is not empty.", "input")
    if isinstance(inputs := body["input"], list):
        check_shape(inputs, list[int] if type(inputs[0]) is int else list[EmbeddingInput], "input")
    return await _relay(exchange, body["model"], Request(Endpoint.EMBEDDINGS, body, longest_input(body["input"])))


@router.post("/rerank", **described({"query": STRING}, {"documents": ARRAY, "texts": ARRAY}))
@router.post("/reranking", include_in_schema=False)  # llama-server's other name for it
async def rerank(exchange: Admitted) -> Response:
    """Scores `documents`, or `texts`, against a query."""
    body = await exchange.json_body()
    name = "texts" if "texts" in body else "documents"
    if not isinstance(body.get("query"), str | dict):
        raise bad_request("query must be a string.", "query")
    if not required(body, name, list):
        raise bad_request(f"{name} must not be empty.", name)
    size = value_tokens(body["query"]) + longest_input(body[name])
    return await _relay(exchange, body["model"], Request(Endpoint.RERANK, body, size))


@router.post("/audio/speech", **described({"input": STRING}, gives=("audio/*",)))
async def speech(exchange: Admitted) -> Response:
    """The audio is sent once it has come whole."""
    body = await exchange.json_body()
    size = value_tokens(required(body, "input", str))
    return await _relay(exchange, body["model"], Request(Endpoint.SPEECH, body, size))


@router.post("/audio/transcriptions", **described({"file": FILE}, takes=FORM, gives=(JSON, "text/plain")))
async def transcriptions(exchange: Admitted) -> Response:
    """The form is relayed as it came, but for the model's name."""
    data = bytes(await exchange.raw_body())
    content_type = exchange.headers.get("content-type", "")
    if not (content_type.isascii() and content_type.isprintable()):
        raise bad_request("The Content-Type header has characters that are not allowed.")
    data, span = with_field(data, content_type, "model")
    form = MultipartBody(data, content_type, span)
    model = data[span].decode(errors="replace") or await only_model(exchange.service.fleet, exchange.caller)
    return await _relay(exchange, model, Request(Endpoint.TRANSCRIPTIONS, {}, 0, multipart=form))


async def _relay(exchange: Exchange, model: str, request: Request) -> Reply:
    return Reply(exchange, await context_for(exchange, model, request))
