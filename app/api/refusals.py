"""The exception handlers: an error before any output, in the shape that the route's clients read."""

from collections.abc import Callable, Mapping

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from app.api.cors import check_origin, check_origin_and_host
from app.api.dialects.base import Dialect
from app.api.dialects.messages import MessagesDialect
from app.api.errors import ApiError
from app.api.exchange import Exchange, encoded_headers
from app.config import Config
from app.core.logs import release_frames
from app.observe.status import PAGE_FILES

ERROR_SHAPES = dict.fromkeys(("/messages", "/messages/count_tokens"), MessagesDialect.error_body)
# What a wrong method must pass to get its 405, on the routes that need no key.
CHECKS: dict[str, Callable[[Mapping[str, str], Config], object]] = {
    **dict.fromkeys(("/health", "/ready", "/v1/health", "/v1/ready"), check_origin),
    **dict.fromkeys(PAGE_FILES, check_origin_and_host),
}
MAX_PATH = 200  # characters
CLIENT_CLOSED = 499  # nobody reads it


def refusal(exchange: Exchange, error: ApiError) -> Response:
    shape = ERROR_SHAPES.get(exchange.path, Dialect.error_body)
    body = msgspec.json.encode(shape(error.naming(exchange.record.id)))
    response = Response(body, error.status, media_type="application/json")
    response.raw_headers += encoded_headers(error.headers() | exchange.reply_headers())
    if not exchange.is_inference:
        _record(exchange, error)
    return response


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
    hint = "" if f"{path}/".startswith("/v1/") else " An OpenAI client's base URL ends in /v1."
    return refusal(exchange, ApiError(404, f"failwise does not serve {http.method} {path}.{hint}", "unknown_route"))
