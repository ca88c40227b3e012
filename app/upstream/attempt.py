"""One attempt on one backend.

It gives the client's output as values, and ends with a `Whole` or a `Break`. The watchdog is entered only around waits
for the backend and never around a `yield`, so no timeout can cancel the caller's write to the client.
"""

import contextlib
import dataclasses
from collections.abc import AsyncGenerator
from dataclasses import dataclass

import httpx
from msgspec.structs import replace

from app.core.waiting import time_limit
from app.fleet.backend import JSON, Backend
from app.fleet.transport import NETWORK_ERRORS, as_upstream_error, body_of
from app.output.continuation import CannotContinue
from app.output.guards.base import InvalidAnswer
from app.upstream.decoders import Decoder, decoder_for
from app.upstream.output import AttemptCompleted
from app.upstream.payload import UpstreamRequest, payload
from app.upstream.watchdog import Watchdog
from classifier import MAX_BODY, Failure, Fault, UpstreamError
from engines.chat.answer import Delivered, Delta
from engines.chat.json import Json

ERROR_BODY_TIMEOUT = 5


@dataclass(frozen=True, slots=True)
class AttemptFailed:
    failure: Failure
    delivered: Delivered  # all that the client has, of this attempt and those before
    had_output: bool = False  # the model had begun, whether or not any of that was sent
    cannot_continue: bool = False  # asking this target to continue again would be no use
    said: str = ""  # by the model in this attempt, which an error may quote
    usable: AttemptCompleted | None = None  # the flawed answer, where the client could use it
    usage: Json | None = None  # as the backend told it, if the answer came to its end


async def attempt(
    backend: Backend, dispatch: UpstreamRequest, watchdog: Watchdog
) -> AsyncGenerator[list[Delta] | AttemptCompleted | AttemptFailed]:
    request, decoder = dispatch.request, None
    watchdog.expects_bytes = not (dispatch.engine.buffers_tool_calls and request.body.get("tools"))
    try:
        with watchdog:
            kind = request.form.content_type if request.form else JSON
            response = await backend.send(request.endpoint, payload(dispatch), kind)
        # Closing the response is what frees the box, when the client has hung up.
        async with contextlib.aclosing(response), contextlib.aclosing(body_of(response)) as body:
            with watchdog:
                await _check_status(response)
            decoder = decoder_for(dispatch, response.headers.get("content-type", ""))
            data: bytes | None = b""
            while data is not None and not decoder.done:
                data = await _next_bytes(body, decoder, watchdog)
                backend.was_heard, progress = True, decoder.progress
                if data and not progress and (pattern := dispatch.engine.prefill_progress):
                    watchdog.prefilled(max(map(int, pattern.findall(data)), default=0))
                if pieces := decoder.feed(data):
                    yield pieces
                    watchdog.wrote()
                if decoder.progress > progress or pieces:  # after the yield, as a slow client is no silence
                    watchdog.progressed()
        whole = dataclasses.replace(decoder.whole(), usage=decoder.usage)
        ending = _break(whole.flaw, dispatch, decoder, whole) if whole.flaw else whole
    except UpstreamError as broken:
        ending = _break(broken, dispatch, decoder)
    except NETWORK_ERRORS as error:
        ending = _break(as_upstream_error(error), dispatch, decoder)
    yield ending


def _break(
    broken: UpstreamError, dispatch: UpstreamRequest, decoder: Decoder | None, usable: AttemptCompleted | None = None
) -> AttemptFailed:
    if decoder is None:
        return AttemptFailed(broken.failure, dispatch.delivered)
    delivered = decoder.delivered
    if isinstance(broken, InvalidAnswer) and broken.spoils_text and delivered.text:
        delivered = replace(delivered, is_exact=False)
    is_lasting = isinstance(broken, CannotContinue) and not broken.by_chance
    return AttemptFailed(
        broken.failure, delivered, decoder.progress > 0, is_lasting, decoder.said, usable, decoder.usage
    )


async def _next_bytes(body: AsyncGenerator[bytes], decoder: Decoder, watchdog: Watchdog) -> bytes | None:
    """None at the end. Once the answer is whole, a break costs only its usage."""
    if decoder.finished:
        watchdog.finishing()
    try:
        with watchdog:
            data = await anext(body, None)
    except (UpstreamError, *NETWORK_ERRORS):
        if decoder.finished:
            return None
        raise
    watchdog.heard()
    return data


async def _check_status(response: httpx.Response) -> None:
    status = response.status_code
    if 300 <= status < 400:
        raise UpstreamError.by(Fault.GARBLED, f"a redirect ({status}), which is not followed: check the backend's url")
    if status != 200:
        raise UpstreamError(Failure(status, dict(response.headers), await _error_body(response)))
    if response.headers.get("content-encoding", "identity") != "identity":
        raise UpstreamError.by(Fault.GARBLED, "the reply is compressed, though we asked for no encoding")


async def _error_body(response: httpx.Response) -> bytes:
    """As much as comes: the status still tells something if the body breaks off, trickles or never ends."""
    body = bytearray()
    with contextlib.suppress(UpstreamError, *NETWORK_ERRORS), time_limit(ERROR_BODY_TIMEOUT, Failure()):
        async for part in body_of(response):
            body += part
            if len(body) >= MAX_BODY:
                break
    return bytes(body[:MAX_BODY])
