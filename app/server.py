"""Runs the service on uvicorn."""

import asyncio
import contextlib
import gc
import resource
import signal
import socket
from collections.abc import AsyncIterator, Iterator

import uvicorn

from app.api.application import create_app
from app.config import ConfigError, Listen
from app.config.addresses import LOOPBACK_FOR
from app.connection import Connection
from app.core.logs import log
from app.service import Service

DRAIN = 45  # seconds for answers to finish after SIGTERM
IDLE_CONNECTION = 75  # longer than clients and load balancers keep theirs, so that they close first
COLLECT_AFTER = 20_000  # new objects
OPEN_FILES = 10240  # macOS starts a process with 256, and each stream takes two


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
