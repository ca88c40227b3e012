"""Runs the service on uvicorn, which by itself would wait for ever on a client that sends nothing or reads nothing."""

import asyncio
import contextlib
import gc
import re
import resource
import signal
import socket
from collections.abc import AsyncIterator, Iterator

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from app.api.application import create_app
from app.api.exchange import CLOSE_KEY
from app.config import ConfigError, Listen
from app.config.addresses import LOOPBACK_FOR
from app.core.logs import log
from app.service import Service

CHECK_EVERY = 15  # seconds
MAX_IDLE = 90  # with no request under way: headers that trickle, or a refused body that goes on
MAX_STUCK = 120  # with none of the reply read
MAX_HEAD = 2**18  # bytes of request line and headers, or of trailers
# Java's HTTP client offers this upgrade by default, and the parser would then drop the body.
H2C_OFFER = re.compile(rb"\r\nupgrade: *h2c(?=\r\n)", re.IGNORECASE)
DRAIN = 45  # seconds for answers to finish after SIGTERM
IDLE_CONNECTION = 75  # longer than clients and load balancers keep theirs, so that they close first
COLLECT_AFTER = 20_000  # new objects
OPEN_FILES = 10240  # macOS starts a process with 256, and each stream takes two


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
        self._in_headers = False
        self._framing = 0
        self._idle = 0
        self.scope[CLOSE_KEY] = self.transport.close  # type: ignore[literal-required]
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
        before = self._unsent
        self._unsent = self.transport.get_write_buffer_size()
        is_busy = self._unsent or (self.cycle and not self.cycle.response_complete)
        self._idle = 0 if is_busy else self._idle + CHECK_EVERY
        self._stuck = self._stuck + CHECK_EVERY if self._unsent >= before > 0 else 0
        if self._idle > MAX_IDLE or self._stuck >= MAX_STUCK:
            self.transport.abort()
        else:
            self._timer = self.loop.call_later(CHECK_EVERY, self._check)


class Server(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        self._app = create_app(service)
        super().__init__(
            uvicorn.Config(
                self._app,
                http=Connection,
                ws="none",
                lifespan="off",
                log_config=None,
                access_log=False,
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=IDLE_CONNECTION,
                timeout_graceful_shutdown=DRAIN,
            )
        )

    @contextlib.asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        """Serve inside this. uvicorn's own would hide a ConfigError, and skip the clean-up after a second Ctrl-C."""
        async with self._app.router.lifespan_context(self._app):
            yield

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        # Spares the collector the imported modules, and a run in the middle of each parsed history.
        gc.freeze()
        gc.set_threshold(COLLECT_AFTER)
        await super().startup(sockets)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        log("stopping", answers_get_seconds=DRAIN)
        await super().shutdown(sockets)
        if self.server_state.tasks:  # cancelled, and now telling their clients
            await asyncio.wait(self.server_state.tasks, timeout=1)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Unlike uvicorn's own, this does not raise the signal again, so our clean-up runs and the exit is 0."""
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self.handle_exit, number, None)
        yield


def listen_on(listen: Listen) -> socket.socket:
    family = socket.AF_INET6 if ":" in listen.host else socket.AF_INET
    try:
        return socket.create_server((listen.host, listen.port), family=family, dualstack_ipv6=listen.host == "::")
    except OSError as error:
        raise ConfigError(f"cannot listen on {listen.host}:{listen.port}: {error.strerror}") from None


def base_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = LOOPBACK_FOR.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def allow_more_open_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < OPEN_FILES:
        resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES if hard < 0 else min(OPEN_FILES, hard), hard))
