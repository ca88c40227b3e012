"""The one seam to the network: an httpx transport for each backend."""

import ipaddress
import urllib.request
from collections.abc import Callable
from contextvars import ContextVar

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

from classifier import Fault
from engines.inference import Broken

LOCAL_SUFFIXES = (".localhost", ".local", ".lan", ".home", ".home.arpa", ".internal", ".ts.net")
IDLE_CONNECTION = 4  # seconds; llama-server and uvicorn close theirs after 5
# The transport raises the last for a status line that is not UTF-8.
NETWORK_ERRORS = (httpx.TransportError, aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, UnicodeError)

Connect = Callable[[str], httpx.AsyncBaseTransport]

_reused = ContextVar("reused", default=False)


def is_local(host: str) -> bool:
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith(LOCAL_SUFFIXES)


def proxy_for(url: httpx.URL) -> httpx.Proxy | None:
    if is_local(url.host) or urllib.request.proxy_bypass(url.host):
        return None
    address = urllib.request.getproxies().get(url.scheme)
    return httpx.Proxy(address if "://" in address else f"http://{address}") if address else None


class Transport(httpx.AsyncBaseTransport):
    """Sends once more, on a new connection, when a reused one proves closed before any reply."""

    def __init__(self, url: str) -> None:
        parsed = httpx.URL(url)
        tls = httpx.create_ssl_context() if parsed.scheme == "https" else True
        tracing = aiohttp.TraceConfig()
        tracing.on_connection_reuseconn.append(_note_reuse)

        def over(connector: Callable[[], aiohttp.TCPConnector]) -> AiohttpTransport:
            def session() -> aiohttp.ClientSession:
                jar = aiohttp.DummyCookieJar()
                return aiohttp.ClientSession(connector=connector(), cookie_jar=jar, trace_configs=[tracing])

            # The connector verifies certificates. With `verify`, the transport would load a store it never uses.
            return AiohttpTransport(client=session, proxy=proxy_for(parsed), verify=False)

        self._pooled = over(lambda: aiohttp.TCPConnector(limit=0, ssl=tls, keepalive_timeout=IDLE_CONNECTION))
        self._fresh = over(lambda: aiohttp.TCPConnector(limit=0, ssl=tls, force_close=True))

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        _reused.set(False)
        try:
            return await self._pooled.handle_async_request(request)
        except httpx.ConnectError:
            if not _reused.get():
                raise
        return await self._fresh.handle_async_request(request)

    async def aclose(self) -> None:
        await self._pooled.aclose()
        await self._fresh.aclose()


async def _note_reuse(*_: object) -> None:
    _reused.set(True)


def as_broken(error: Exception) -> Broken:
    """Names a network error in our words: a parser's own would quote the backend."""
    cause = error.__cause__ or error
    if isinstance(error, httpx.ConnectTimeout):
        return Broken.by(Fault.UNREACHABLE, "no connection within timeouts.connect")
    if isinstance(cause, aiohttp.ClientConnectorError):
        return Broken.by(Fault.UNREACHABLE, f"cannot connect: {cause.os_error}")
    if isinstance(error, httpx.ProxyError):
        return Broken.by(Fault.UNREACHABLE, "cannot connect through the HTTP proxy")
    if isinstance(error, httpx.ConnectError) and not isinstance(cause, aiohttp.ClientError):
        return Broken.by(Fault.UNREACHABLE, "cannot connect")
    if isinstance(error, aiohttp.ClientResponseError | UnicodeError):
        return Broken.by(Fault.GARBLED, "the reply is not HTTP")
    return Broken.by(Fault.DROPPED, "the connection closed before the reply was complete")


def body_of(response: httpx.Response) -> httpx.AsyncByteStream:
    """The raw bytes. Nothing is inflated: we ask for no encoding, so a bomb stays small."""
    assert isinstance(response.stream, httpx.AsyncByteStream)
    return response.stream


async def read_up_to(response: httpx.Response, limit: int) -> bytes:
    """The body, or a little more than `limit` bytes of it."""
    parts, size = [], 0
    async for part in body_of(response):
        parts.append(part)
        size += len(part)
        if size > limit:
            break
    return b"".join(parts)
