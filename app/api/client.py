"""One client's connection, over bare ASGI: nothing stands between a token and the socket."""

import asyncio
from collections.abc import Mapping
from urllib.parse import quote

import msgspec
from starlette.types import Receive, Scope, Send

from app.api.errors import ApiError
from app.upstream.watchdog import ClientGone

BODY_PAUSE = 30  # seconds with no byte of the body
BODY_TIME = 300  # seconds for all of it
HEADER_SAFE = "".join(map(chr, range(0x20, 0x7F)))


class Client:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.method: str = scope["method"]
        self.path: str = scope["path"].removesuffix("/") or "/"
        self.headers = {name.decode("latin-1"): value.decode(errors="replace") for name, value in scope["headers"]}
        self.always: dict[str, str] = {}  # headers for whatever is replied
        self.started = False
        self._receive, self._send = receive, send

    async def body(self, limit: int) -> bytes | bytearray:
        declared = self.headers.get("content-length", "")
        if declared.isdecimal() and int(declared) > limit:
            raise _too_large(limit)
        body, loop = bytearray(), asyncio.get_running_loop()
        end = loop.time() + BODY_TIME
        while True:
            try:
                async with asyncio.timeout_at(min(end, loop.time() + BODY_PAUSE)):
                    message = await self._receive()
            except TimeoutError:
                self.always["connection"] = "close"
                raise ApiError(408, "The body did not arrive in time.", "request_timeout") from None
            if message["type"] == "http.disconnect":
                raise ClientGone
            part: bytes = message.get("body", b"")
            if len(body) + len(part) > limit:
                raise _too_large(limit)
            if not body and not message.get("more_body"):
                return part
            body += part
            if not message.get("more_body"):
                return body

    async def hung_up(self) -> None:
        """Returns when it has, or once the reply is complete."""
        while (await self._receive())["type"] != "http.disconnect":
            pass

    async def start(self, status: int, headers: Mapping[str, str]) -> None:
        self.started = True
        encoded = [(name.encode(), _header_value(value)) for name, value in {**self.always, **headers}.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": encoded})

    async def write(self, data: bytes, more: bool = True) -> None:
        await self._send({"type": "http.response.body", "body": data, "more_body": more})

    async def reply(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        await self.start(status, {"content-type": "application/json", **headers, "content-length": str(len(body))})
        await self.write(body, more=False)

    async def refuse(self, error: ApiError, body: object, headers: Mapping[str, str]) -> None:
        await self.reply(error.status, {**error.headers(), **headers}, msgspec.json.encode(body))


def _header_value(text: str) -> bytes:
    return (text if text.isascii() and text.isprintable() else quote(text, HEADER_SAFE)).strip().encode()


def _too_large(limit: int) -> ApiError:
    return ApiError(413, f"The body is larger than {limit} bytes (limits.max_body_mb).", "request_too_large")
