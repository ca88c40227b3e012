"""The ASGI entry. Inference and health checks go straight to their handlers; the rest goes to FastAPI."""

import asyncio
import importlib

import msgspec
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.access import admit
from app.api.client import Client
from app.api.dialects.base import Dialect
from app.api.errors import ApiError
from app.api.inference import ENDPOINTS
from app.api.keyless import CHECKS, PAGE_FILES
from app.api.origins import check_host, check_origin, preflight_headers
from app.api.request import Request
from app.core.answer import new_id
from app.service import Service


class Gateway:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._pages: ASGIApp | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        client = Client(scope, receive, send)
        endpoint = ENDPOINTS.get(client.path)
        if endpoint and client.method == "POST":
            await Request(self._service, client, endpoint.dialect).serve(endpoint.handle)
            return
        client.always["x-request-id"] = new_id("req_")
        try:
            check_origin(client, self._service.config)
            if headers := preflight_headers(client):
                await client.start(204, headers)
                await client.write(b"", more=False)
                return
            if client.path in CHECKS:
                await self._check(client)
                return
            if client.path in PAGE_FILES:
                check_host(client, self._service.config)
            else:
                admit(client, self._service.config)
            if endpoint and "upgrade" in client.headers:  # on this status Codex turns to HTTP at once
                raise ApiError(426, "failwise serves no WebSocket: send a POST.", "unknown_route")
            if endpoint:
                client.always["allow"] = "POST"
                raise ApiError(405, f"{client.path} takes a POST.", "unknown_route")
        except ApiError as error:
            await client.refuse(error, (endpoint.dialect if endpoint else Dialect).error_body(error), {})
            return

        async def with_our_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                await client.start(message["status"], {k.decode(): v.decode() for k, v in message["headers"]})
            else:
                await send(message)

        if self._pages is None:  # importing FastAPI is a fifth of the start, and inference need not wait for it
            pages = await asyncio.to_thread(importlib.import_module, "app.api.pages")
            self._pages = self._pages or pages.build_pages(self._service)
        await self._pages({**scope, "path": client.path}, receive, with_our_headers)

    async def _check(self, client: Client) -> None:
        if client.method not in ("GET", "HEAD"):
            client.always["allow"] = "GET, HEAD"
            raise ApiError(405, f"{client.path} takes a GET.", "unknown_route")
        holds, otherwise = CHECKS[client.path]
        status, said = (200, "ok") if holds(self._service.fleet) else (503, otherwise)
        await client.reply(status, {}, msgspec.json.encode({"status": said}))
