"""One attempt on one backend."""

import asyncio
import contextlib

import httpx

from app.fleet.backend import Backend
from app.fleet.network import NETWORK_ERRORS, as_broken, body_of
from app.recovery.exchange import Exchange
from app.recovery.state import Attempt
from app.upstream.watchdog import Watchdog
from classifier import MAX_BODY, Failure, Fault
from engines.inference import Broken

ERROR_BODY_TIMEOUT = 5


async def try_once(exchange: Exchange, attempt: Attempt, backend: Backend, watchdog: Watchdog) -> Failure | None:
    """None means that the exchange now holds a whole answer."""
    try:
        async with watchdog:
            response = await backend.send(exchange.path, exchange.payload(attempt, backend), exchange.content_type)
            try:
                await _check_status(response)
                await exchange.read(response, watchdog)
            finally:
                await response.aclose()  # which frees the box, when the client has hung up
    except Broken as broken:
        failure = broken.failure
    except NETWORK_ERRORS as error:
        failure = as_broken(error).failure
    else:
        return None
    return None if exchange.salvage() else failure


async def _check_status(response: httpx.Response) -> None:
    status = response.status_code
    if 300 <= status < 400:
        raise Broken.by(Fault.GARBLED, f"a redirect ({status}), which is not followed: check the backend's url")
    if status != 200:
        raise Broken(Failure(status, dict(response.headers), await _error_body(response)))
    if response.headers.get("content-encoding", "identity") != "identity":
        raise Broken.by(Fault.GARBLED, "the reply is compressed, though we asked for no encoding")


async def _error_body(response: httpx.Response) -> bytes:
    """As much as comes: the status still tells something if the body breaks off, trickles or never ends."""
    body = bytearray()
    with contextlib.suppress(*NETWORK_ERRORS):
        async with asyncio.timeout(ERROR_BODY_TIMEOUT):
            async for part in body_of(response):
                body += part
                if len(body) >= MAX_BODY:
                    break
    return bytes(body[:MAX_BODY])
