"""The exception handlers: an error before any output, in the shape that the route's clients read."""

import re
from collections.abc import Callable, Mapping

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from app.api.cors import check_origin, check_origin_and_host
from app.api.dialects.base import Dialect
from app.api.dialects.llamacpp import LlamaCppDialect
from app.api.dialects.messages import MessagesDialect
from app.api.dialects.ollama.dialect import OllamaChat
from app.api.errors import ApiError
from app.api.exchange import Exchange, encoded_headers
from app.config import Config
from app.core.logs import release_frames
from app.observe.status import PAGE_FILES

LLAMA_SERVERS_ROUTES = re.compile(
    r"/(completion|infill|(de)?tokenize|apply-template|props|slots|lora-adapters|embedding|models/(un)?load)(/|$)"
)
# For a path that is not served, the first that matches its start.
ADVICE = {
    r"/v1/v1/": "The SDK adds /v1 itself, so leave it out of the base URL.",
    r"/(v1|api)/api/": "An Ollama client's address is only the host and the port.",
    r"/.*/(chat/completions|completions|responses|embeddings|models)$": "An OpenAI client's base URL ends in /v1.",
    r"/.*/messages$": "An Anthropic client's base URL is only the host and the port.",
    r"/api/": "Of Ollama's API it serves chat, generate, embed, embeddings, tags, show, ps and version.",
    f"/v1{LLAMA_SERVERS_ROUTES.pattern}": "llama-server's own routes have no /v1.",
    LLAMA_SERVERS_ROUTES.pattern: "That is one server's own affair, so send it to the llama-server itself.",
    r"/(?!v1(/|$))": "An OpenAI client's base URL ends in /v1.",
}
# What a wrong method must pass to get its 405, on the routes that need no key.
CHECKS: dict[str, Callable[[Mapping[str, str], Config], object]] = {
    **dict.fromkeys(("/health", "/ready", "/v1/health", "/v1/ready"), check_origin),
    **dict.fromkeys(PAGE_FILES, check_origin_and_host),
}
MAX_PATH = 200  # characters
CLIENT_CLOSED = 499  # nobody reads it


def refusal(exchange: Exchange, error: ApiError) -> Response:
    body = msgspec.json.encode(_dialect_of(exchange.path).error_body(error.naming(exchange.record.id)))
    response = Response(body, error.status, media_type="application/json")
    response.raw_headers += encoded_headers(error.headers() | exchange.reply_headers())
    if not exchange.is_inference:
        _record(exchange, error)
    return response


def _dialect_of(path: str) -> type[Dialect]:
    if path.startswith("/api/") and not path.startswith("/api/v1/"):
        return OllamaChat
    if path.endswith(("/messages", "/messages/count_tokens")):
        return MessagesDialect
    return LlamaCppDialect if LLAMA_SERVERS_ROUTES.match(path) else Dialect


def _record(exchange: Exchange, error: ApiError) -> None:
    """The client is given an id, so it must be found. The page's first call, which has no key yet, is no news."""
    record = exchange.record
    if (record.path, error.status) != ("/status", 401):
        exchange.failed(error)
        record.path = exchange.service.fleet.mask.keys(record.path)[:MAX_PATH]
        exchange.service.refusals.request_ended(record)


async def on_api_error(http: HttpRequest, error: Exception) -> Response:
    assert isinstance(error, ApiError)
    release_frames(error)
    return refusal(Exchange.of(http), error)


async def on_client_gone(http: HttpRequest, error: Exception) -> Response:
    release_frames(error)
    return Response(status_code=CLIENT_CLOSED)


async def on_unknown_route(http: HttpRequest, error: Exception) -> Response:
    """Only a caller with a key learns which routes there are."""
    assert isinstance(error, HTTPException)
    exchange = Exchange.of(http)
    try:
        if check := CHECKS.get(exchange.record.path):
            check(exchange.headers, exchange.service.config)
        else:
            exchange.admit()
    except ApiError as refused:
        return refusal(exchange, refused)
    path = exchange.record.path[:MAX_PATH]
    allowed = (error.headers or {}).get("Allow")
    if allowed == "POST" and "upgrade" in exchange.headers:  # on this status Codex turns to HTTP at once
        return refusal(exchange, ApiError(426, "failwise serves no WebSocket: send a POST.", "unknown_route"))
    if allowed:
        allow = {"allow": ", ".join(sorted(allowed.split(", ")))}
        message = f"{path} takes a {'POST' if 'POST' in allowed else 'GET'}."
        return refusal(exchange, ApiError(405, message, "unknown_route", extra_headers=allow))
    hint = next((f" {advice}" for start, advice in ADVICE.items() if re.match(start, path)), "")
    return refusal(exchange, ApiError(404, f"failwise does not serve {http.method} {path}.{hint}", "unknown_route"))
