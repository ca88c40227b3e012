"""The one way to the network: an httpx transport for each backend."""

import errno
import ipaddress
import socket
import time
import urllib.request
from collections.abc import AsyncGenerator, Callable
from contextvars import ContextVar
from typing import Any, cast
from urllib.parse import urlsplit

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

from app.core.logs import release_frames
from app.core.waiting import Timeout
from classifier import Failure, Fault, UpstreamError

LOCAL_SUFFIXES = (".localhost", ".local", ".lan", ".home", ".home.arpa", ".internal", ".ts.net")
IDLE_CONNECTION = 4  # seconds; llama-server and uvicorn close theirs after 5
# The transport raises the last for a status line that is not UTF-8.
NETWORK_ERRORS = (httpx.TransportError, aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, UnicodeError)

NAME_LOOKUP = 6  # seconds, beside timeouts.connect. A .local name can take five
NAME_KEPT_FOR = 300  # seconds, or until a connection fails
CLOSES_AT_ONCE = 0.5  # seconds. A connection that lasts longer had reached the server, and so had the request
OUR_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)
CONNECT_TIMEOUT = "connect_timeout"  # a request's extension
NO_CONNECTION = Failure(body="no connection within timeouts.connect", fault=Fault.UNREACHABLE)

Connect = Callable[[str], httpx.AsyncBaseTransport]


class Connecting(Timeout):
    """How one request got its connection. The time runs only while a new one is being made."""

    reused_at: float | None = None


_connecting: ContextVar[Connecting] = ContextVar("connecting")


def is_local(host: str) -> bool:
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith(LOCAL_SUFFIXES)


def lookup_time(url: str) -> float:
    try:
        ipaddress.ip_address(urlsplit(url).hostname or "")
    except ValueError:
        return NAME_LOOKUP
    return 0


def proxy_for(url: httpx.URL) -> httpx.Proxy | None:
    if is_local(url.host) or urllib.request.proxy_bypass(url.host):
        return None
    address = urllib.request.getproxies().get(url.scheme)
    return httpx.Proxy(address if "://" in address else f"http://{address}") if address else None


class Transport(httpx.AsyncBaseTransport):
    """Sends once more, on a new connection, when a reused one proves to have been closed while it was idle."""

    def __init__(self, url: str) -> None:
        parsed = httpx.URL(url)
        tls = httpx.create_ssl_context() if parsed.scheme == "https" else True
        tracing = aiohttp.TraceConfig()
        tracing.on_connection_reuseconn.append(_on_reuse)
        tracing.on_connection_create_start.append(_on_connecting)
        tracing.on_connection_create_end.append(_on_connected)
        tracing.on_dns_resolvehost_start.append(_on_looking_up)
        tracing.on_dns_resolvehost_end.append(_on_connecting)
        self._connectors: list[aiohttp.TCPConnector] = []

        def over(**options: Any) -> AiohttpTransport:
            def session() -> aiohttp.ClientSession:
                self._connectors.append(aiohttp.TCPConnector(limit=0, ssl=tls, ttl_dns_cache=NAME_KEPT_FOR, **options))
                jar = aiohttp.DummyCookieJar()
                return aiohttp.ClientSession(connector=self._connectors[-1], cookie_jar=jar, trace_configs=[tracing])

            # The connector verifies certificates. With `verify`, the transport would load a store it never uses.
            return AiohttpTransport(client=session, proxy=proxy_for(parsed), verify=False)

        self._pooled = over(keepalive_timeout=IDLE_CONNECTION)
        self._fresh = over(force_close=True)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        connecting = Connecting(request.extensions[CONNECT_TIMEOUT], NO_CONNECTION)
        _connecting.set(connecting)
        try:
            with connecting:
                try:
                    return await self._pooled.handle_async_request(request)
                except httpx.ConnectError:
                    if connecting.reused_at is None or time.monotonic() - connecting.reused_at > CLOSES_AT_ONCE:
                        raise
                return await self._fresh.handle_async_request(request)
        finally:
            if connecting.is_running:  # the box may have a new address
                for connector in self._connectors:
                    connector.clear_dns_cache()
            connecting.stop()

    async def aclose(self) -> None:
        await self._pooled.aclose()
        await self._fresh.aclose()


async def _on_reuse(*_: object) -> None:
    _connecting.get().reused_at = time.monotonic()


async def _on_connecting(*_: object) -> None:
    _connecting.get().start()


async def _on_looking_up(*_: object) -> None:
    _connecting.get().start(extra=NAME_LOOKUP)


async def _on_connected(*_: object) -> None:
    _connecting.get().stop()


def _is_our_shortage(error: OSError) -> bool:
    """A name lookup that lacks a descriptor says only that the name is unknown, so we try to open one."""
    try:
        socket.socket().close()
    except OSError:
        return True
    return error.errno in OUR_SHORTAGES


def as_upstream_error(error: Exception) -> UpstreamError:
    """Names a network error in our words: a parser's own would quote the backend."""
    release_frames(error)  # aiohttp keeps a failed connection's error in a frame of its own traceback
    cause = error.__cause__ or error
    if isinstance(cause, aiohttp.ClientConnectorError):
        if _is_our_shortage(cause.os_error):
            return UpstreamError.by(Fault.NO_SOCKETS, "failwise cannot open a socket: raise its limit on open files")
        return UpstreamError.by(Fault.UNREACHABLE, f"cannot connect: {cause.os_error}")
    if isinstance(error, httpx.ProxyError):
        return UpstreamError.by(Fault.UNREACHABLE, "cannot connect through the HTTP proxy")
    if isinstance(error, httpx.ConnectError) and not isinstance(cause, aiohttp.ClientError):
        return UpstreamError.by(Fault.UNREACHABLE, "cannot connect")
    if isinstance(error, aiohttp.ClientResponseError | UnicodeError):
        return UpstreamError.by(Fault.GARBLED, "the reply is not HTTP")
    return UpstreamError.by(Fault.DROPPED, "the connection closed before the reply was complete")


def body_of(response: httpx.Response) -> AsyncGenerator[bytes]:
    """The raw bytes. Nothing is inflated: we ask for no encoding, so a bomb stays small."""
    assert isinstance(response.stream, httpx.AsyncByteStream)
    return cast(AsyncGenerator[bytes], aiter(response.stream))


async def read_up_to(response: httpx.Response, limit: int) -> bytes:
    """The body, or a little more than `limit` bytes of it."""
    parts = []
    size = 0
    async for part in body_of(response):
        parts.append(part)
        size += len(part)
        if size > limit:
            break
    return b"".join(parts)
