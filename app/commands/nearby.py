"""Finds the inference servers on this machine's usual ports, and a failwise that is running here."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from enum import Enum, auto

import msgspec

from app.config import BackendConfig, Listen, NoBackends
from app.config.addresses import LOOPBACK_FOR
from app.fleet.backend import Backend
from app.fleet.transport import Transport
from classifier import Cause, Reason, UpstreamError
from engines.chat.json import rows
from engines.inference import registry
from engines.inference.contract import ProbeResponse

TIMEOUT = 2  # seconds for each port; a closed one answers at once
WANTS_A_KEY = "wants a key"
NAME_A_BACKEND = """\
Name your server:  failwise serve --backend http://HOST:PORT
                   (or set FAILWISE_BACKENDS, or write failwise.yaml)
Or see it work:    failwise demo"""


class Occupant(Enum):
    SERVER = auto()
    LOCKED = auto()
    OTHER = auto()


@dataclass(frozen=True, slots=True)
class Nearby:
    ports: dict[int, list[str]]  # those looked at, and the servers that each is usual for
    servers: list[str]
    locked: list[str]

    @property
    def nothing_found(self) -> str:
        places = ", ".join(f"{port} ({', '.join(titles)})" for port, titles in self.ports.items())
        return f"no config, and no inference server to use on 127.0.0.1 at\n{places}"


def key_cure(url: str) -> str:
    entry = f'backends: {{box: {{url: "{url}", api_key: "${{BOX_KEY}}"}}}}'
    return f"put BOX_KEY=ITS-KEY in a file `env`, and this in a failwise.yaml beside it:\n{entry}"


async def look_nearby(own: Listen) -> Nearby:
    """Our own port is left out, so that failwise never becomes its own backend."""
    usual: dict[int, list[str]] = {}
    for title, numbers in registry.USUAL_PORTS.items():
        for port in numbers:
            if port != own.port:
                usual.setdefault(port, []).append(title)
    urls = [f"http://127.0.0.1:{port}" for port in usual]
    found = dict(zip(urls, await asyncio.gather(*map(_occupant, urls)), strict=True))
    servers, locked = ([url for url in urls if found[url] is kind] for kind in (Occupant.SERVER, Occupant.LOCKED))
    return Nearby(usual, servers, locked)


def local_url(listen: Listen) -> str:
    """Where this machine reaches a failwise that listens there."""
    return f"http://{Listen(host=LOOPBACK_FOR.get(listen.host, listen.host), port=listen.port)}"


def no_backends(nearby: Nearby) -> NoBackends:
    locked = (f"{url} {WANTS_A_KEY}: {key_cure(url)}" for url in nearby.locked)
    return NoBackends("\n\n".join([nearby.nothing_found, *locked, NAME_A_BACKEND]))


async def is_failwise(url: str) -> bool:
    async with visit(url) as backend:
        return await _is_failwise(backend)
    return False


async def _is_failwise(backend: Backend) -> bool:
    """By its status page, which needs no key and leaves no line in its log."""
    return b"<title>failwise" in (await backend.call("/")).body


async def _occupant(url: str) -> Occupant:
    async with visit(url) as backend:
        if await _is_failwise(backend):
            return Occupant.OTHER
        if not _speaks_openai(listing := await backend.call("/v1/models")):
            return Occupant.OTHER
        await backend.probe()  # some list their models to anyone, and want a key for the rest
        problem = backend.problem
        if problem and problem.reason is Reason.AUTH:
            return Occupant.LOCKED
        if listing.status == 200 or (problem and problem.cause is Cause.MODEL_LOADING):
            return Occupant.SERVER
    return Occupant.OTHER


def _speaks_openai(listing: ProbeResponse) -> bool:
    """A list of models, or an error in an API's envelope: a web site's page is neither."""
    if listing.status == 200:
        document = listing.json()
        kinds = [row.get("object") for row in rows(document, "data")]
        return "data" in document and (document.get("object") == "list" or "model" in kinds)
    try:
        return "error" in msgspec.json.decode(listing.body, type=dict)
    except (ValueError, RecursionError):
        return False


@contextlib.asynccontextmanager
async def visit(url: str, key: str | None = None, seconds: float = TIMEOUT) -> AsyncIterator[Backend]:
    """Gives a client for the server at `url`. The block is abandoned if the port is closed, silent or not HTTP."""
    backend = Backend(url, BackendConfig(url=url, api_key=key), Transport(url), time.monotonic, TIMEOUT)
    async with contextlib.aclosing(backend):
        with contextlib.suppress(UpstreamError, TimeoutError):
            async with asyncio.timeout(seconds):
                yield backend
