"""Writing to one caller's socket."""

import asyncio
import json
from collections.abc import Mapping

from aiohttp import web

from tests.support.simulator.faults import Reply
from tests.support.simulator.state import Json

DONE = b"data: [DONE]\n\n"
JSON = "application/json"
EVENT_STREAM = "text/event-stream"


def event(data: Json) -> bytes:
    return b"data: " + encode(data) + b"\n\n"


def encode(body: Json | str | bytes) -> bytes:
    if isinstance(body, bytes):
        return body
    text = body if isinstance(body, str) else json.dumps(body, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace")


class Wire:
    def __init__(self, request: web.BaseRequest, headers: Mapping[str, str]) -> None:
        self._request = request
        self.response = web.StreamResponse(headers=headers)
        self.finished = False  # the box has said all it will, so a close from now on is no hang-up

    @property
    def started(self) -> bool:
        return self.response.prepared

    async def start(self, content_type: str) -> None:
        """Commit the status and headers, unless that is done."""
        if not self.started:
            self.response.headers.setdefault("Content-Type", content_type)
            await self.response.prepare(self._request)

    async def write(self, data: bytes) -> None:
        await self.response.write(data)

    async def end(self, data: bytes = b"") -> None:
        self.finished = True
        await self.response.write_eof(data)

    async def reply(self, reply: Reply) -> None:
        """Send a whole reply; only its body, if a 200 has gone out already."""
        if not self.started:
            self.response.set_status(reply.status)
            self.response.headers.update(reply.headers)
        if callable(reply.body):
            await self.start(JSON)
            async for piece in reply.body():
                await self.write(piece)
                await asyncio.sleep(0)  # an endless body must not starve the loop
            await self.end()
            return
        data = encode(reply.body)
        if not self.started:
            self.response.content_length = len(data)
        await self.start(JSON)
        await self.end(data)

    def close(self, last_bytes: bytes = b"") -> None:
        """Close the socket behind HTTP's back."""
        self.finished = True
        if transport := self._request.transport:
            transport.write(last_bytes)
            transport.close()
