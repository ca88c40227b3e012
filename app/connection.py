"""A client's socket. uvicorn would wait for ever on one that sends no request, or that reads no reply."""

import asyncio
import re

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

CHECK_EVERY = 15  # seconds
MAX_IDLE = 90  # with no request under way: headers that trickle, or a refused body that goes on
MAX_STUCK = 120  # with none of the reply read
MAX_HEAD = 2**18  # bytes of request line and headers, or of trailers
# Java's HTTP client offers this upgrade by default, and the parser would then drop the body.
H2C_OFFER = re.compile(rb"\r\nupgrade: *h2c(?=\r\n)", re.IGNORECASE)


class Connection(HttpToolsProtocol):
    _in_headers = True
    _framing = 0  # bytes in a row that are not body
    _idle = _stuck = 0.0
    _unsent = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(CHECK_EVERY, self._check)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._framing > MAX_HEAD:
            self.send_400_response("The request's headers are too large.")
            return
        self._framing += len(data)
        if self._in_headers and (offer := H2C_OFFER.search(data, 0, data.find(b"\r\n\r\n") + 2)):
            data = data[: offer.start()] + data[offer.end() :]
        super().data_received(data)

    def on_headers_complete(self) -> None:
        self._in_headers, self._framing, self._idle = False, 0, 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._framing = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._in_headers = True
        super().on_message_complete()

    def resume_writing(self) -> None:
        self._stuck = 0
        super().resume_writing()

    def _check(self) -> None:
        before, self._unsent = self._unsent, self.transport.get_write_buffer_size()
        is_busy = self._unsent or (self.cycle and not self.cycle.response_complete)
        self._idle = 0 if is_busy else self._idle + CHECK_EVERY
        self._stuck = self._stuck + CHECK_EVERY if self._unsent >= before > 0 else 0
        if self._idle > MAX_IDLE or self._stuck >= MAX_STUCK:
            self.transport.abort()
        else:
            self._timer = self.loop.call_later(CHECK_EVERY, self._check)
