"""The routes that have no dialect: embeddings, rerank and audio."""

from app.api.errors import bad_request
from app.api.multipart import field_span
from app.api.parsing import required
from app.api.request import Request
from app.upstream.relay import ListRelay, Relay, Speech, Transcription
from engines.context.size import longest_input, value_tokens


async def embed(request: Request) -> None:
    body = await request.json_body()
    if not isinstance(body.get("input"), str | list) or body["input"] == []:
        raise bad_request("input must be a string, or an array that is not empty.", "input")
    await _relay(request, body["model"], ListRelay(request.client.path, body, longest_input(body["input"])))


async def rerank(request: Request) -> None:
    body = await request.json_body()
    name = "texts" if "texts" in body else "documents"
    if not isinstance(body.get("query"), str | dict):
        raise bad_request("query must be a string.", "query")
    if not required(body, name, list):
        raise bad_request(f"{name} must not be empty.", name)
    size = value_tokens(body["query"]) + longest_input(body[name])
    await _relay(request, body["model"], ListRelay(request.client.path, body, size))


async def speak(request: Request) -> None:
    body = await request.json_body()
    size = value_tokens(required(body, "input", str))
    await _relay(request, body["model"], Speech(request.client.path, body, size))


async def transcribe(request: Request) -> None:
    form, content_type = bytes(await request.raw_body()), request.client.headers.get("content-type", "")
    if not (content_type.isascii() and content_type.isprintable()):
        raise bad_request("The Content-Type header has characters that are not allowed.")
    model = field_span(form, content_type, "model")
    exchange = Transcription(request.client.path, form, content_type, model)
    await _relay(request, form[model].decode(errors="replace"), exchange)


async def _relay(request: Request, model: str, exchange: Relay) -> None:
    await request.recover(model, exchange)
    await request.reply.relay(exchange.reply, exchange.reply_type)
