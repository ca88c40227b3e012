"""What every request gets before it is routed: an id, a digest of its body, and its CORS headers."""

import hashlib

from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.cors import cors_headers, preflight_headers
from app.api.exchange import SCOPE_KEY, Exchange
from app.api.headers import encoded
from app.core.records import ORIGIN, Origin, RequestRecord
from app.service import Service

BODY_DIGEST = "failwise.body_digest"  # in the scope. A retry is known by it


class ExchangeMiddleware:
    """Starlette's own CORS middleware fixes its origins at the start, and ours follow the config."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        scope["path"] = scope["path"].removesuffix("/") or "/"  # clients do not follow a redirect with a POST
        headers = {name.decode("latin-1"): value.decode(errors="replace") for name, value in scope["headers"]}
        scope[BODY_DIGEST] = digest = hashlib.sha256()

        async def receive_and_digest() -> Message:
            message = await receive()
            digest.update(message.get("body", b""))
            return message

        origin = Origin(headers.get("traceparent", ""), headers.get("tracestate", ""))
        ORIGIN.set(origin)
        record = RequestRecord(scope["path"], origin=origin)
        scope[SCOPE_KEY] = exchange = Exchange(self._service, headers, receive_and_digest, record)
        cors = cors_headers(headers, self._service.config)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *encoded({"x-request-id": exchange.record.id, **cors})]
            await send(message)

        if cors and scope["method"] == "OPTIONS":
            preflight = Response(status_code=204)
            preflight.raw_headers = encoded(preflight_headers(headers))
            await preflight(scope, receive, send_with_headers)
        else:
            await self._app(scope, receive, send_with_headers)
