"""One attempt on one backend.

It gives the client's output as values. The watchdog is entered only around waits for the backend and never around a
`yield`, so no timeout can cancel the caller's write to the client.
"""

import contextlib
import math
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from dataclasses import dataclass

import httpx

from app.config import TimeoutsConfig
from app.core.logs import release_frames
from app.core.waiting import Timeout, time_limit
from app.fleet.backend import ASLEEP, Backend
from app.fleet.transport import NETWORK_ERRORS, as_upstream_error, body_of
from app.output.continuation import CannotContinue
from app.output.pipeline import Finished, Pipeline
from app.output.stage import Mending, StageContext
from classifier import MAX_BODY, Cause, Failure, Fault, UpstreamError, Verdict
from engines.chat.answer import Choice, Delivered, Delta, Relayed
from engines.chat.complaint import Complaint
from engines.chat.json import Json
from engines.chat.request import Request
from engines.inference.wire.contract import Decoder
from engines.inference.wire.vectors import in_batches, joined_batches

ERROR_BODY_TIMEOUT = 5
GATEWAY_TIMEOUTS = (504, 524)  # the provider behind the gateway may have gone on
AFTER_FINISH = 3  # seconds for the usage to follow the finish reason
NO_OUTPUT = Failure(body="nothing came within timeouts.output", fault=Fault.NO_OUTPUT)
SILENCE = Failure(body="nothing came within timeouts.silence", fault=Fault.SILENCE)


@dataclass(frozen=True, slots=True, kw_only=True)
class AttemptFailed:
    failure: Failure
    verdict: Verdict
    delivered: Delivered  # all that the client has, of this attempt and those before
    output_seconds: float | None  # how long it took, if the model had begun to answer
    cannot_continue: bool  # asking this target to continue again would be no use
    complaint: tuple[Choice, Complaint] | None  # what the model wrote, and what to tell it
    best_effort: Finished | None  # the invalid answer, where the client could use it


class Watchdog(Timeout):
    """The timeouts of one attempt."""

    def __init__(self, timeouts: TimeoutsConfig, *, expects_bytes: bool = True) -> None:
        """`expects_bytes` is false where an engine may be quietly writing a tool call."""
        super().__init__(timeouts.output, NO_OUTPUT)
        self.first_output: float | None = None  # seconds after the start
        self.on_first_output: Callable[[], None] | None = None
        self._began = self._now()
        self._silence = timeouts.silence if expects_bytes else math.inf
        self._tick = min(self._tick, timeouts.silence / 4)
        self._last_byte = 0.0
        self._progress = self._prefilled = 0
        self._finished_at = math.inf

    @property
    def elapsed(self) -> float:
        return self._now() - self._began

    def heard(self) -> None:
        self._last_byte = self._now()

    def wrote(self) -> None:
        """Call after writing to the client.

        That time is left out of `elapsed`, so a slow client does not slow the box.
        """
        now = self._now()
        self._began += now - self._last_byte
        self._last_byte = now

    def follow(self, decoder: Decoder) -> None:
        """Output, or a prefill that advances, gets the whole of timeouts.output again."""
        if decoder.progress > self._progress or decoder.prefilled > self._prefilled:
            self._progress = decoder.progress
            self._prefilled = decoder.prefilled
            self._since = self._last_byte
        if decoder.progress and self.first_output is None:
            self.first_output = self.elapsed
            if self.on_first_output:
                self.on_first_output()
        if decoder.finished:
            self._finished_at = min(self._finished_at, self._last_byte)

    def _next_expiry(self) -> tuple[float, Failure]:
        silent_at = self._last_byte + self._silence if self._progress else math.inf
        silent_at = min(silent_at, self._finished_at + AFTER_FINISH)
        no_output = super()._next_expiry()
        return (silent_at, SILENCE) if silent_at <= no_output[0] else no_output


class Attempt:
    def __init__(
        self, backend: Backend, model: str, request: Request, stages: StageContext, timeouts: TimeoutsConfig
    ) -> None:
        """`request` is sent as it is. `stages` holds what the answer is judged by."""
        self._backend = backend
        self._model = model
        self._request = request
        self._stages = stages
        self._pipeline = Pipeline(stages)
        self._decoder: Decoder | None = None
        self._parts: list[Relayed] = []  # of a batch that is split
        self._batch_usage: Json | None = None
        self.watchdog = Watchdog(
            timeouts, expects_bytes=not (stages.wire.buffers_tool_calls and request.body.get("tools"))
        )
        self.result: Finished | AttemptFailed | None = None  # None until it has ended, and if it was cancelled

    @property
    def said(self) -> str:
        return self._decoder.said if self._decoder else ""

    @property
    def mended(self) -> list[str]:
        """It grows as the answer is read."""
        return self._stages.mended

    @property
    def usage(self) -> Json | None:
        """The backend's count of this attempt alone, if the answer came to its end."""
        if self._request.batch_size:
            return self._batch_usage
        return self._decoder.usage if self._decoder and self._decoder.finished else None

    @property
    def cost_nothing(self) -> bool:
        """Whether it is known that the request never arrived, or was refused before any output."""
        if not isinstance(self.result, AttemptFailed) or self.result.output_seconds is not None or self._parts:
            return False
        failure = self.result.failure
        never_arrived = failure.fault in (Fault.UNREACHABLE, Fault.NO_SOCKETS) and failure is not ASLEEP
        return never_arrived or (failure.fault is None and failure.status not in GATEWAY_TIMEOUTS)

    async def outputs(self) -> AsyncGenerator[list[Delta]]:
        """Gives what goes to the client, as it comes. Afterwards `result` is set."""
        try:
            for request in in_batches(self._request):
                async with self._sent(request) as (body, decoder):
                    while True:
                        data = await _next_bytes(body, decoder, self.watchdog)
                        self._backend.was_heard = True
                        deltas = decoder.feed(data)
                        if decoder.notices:
                            yield list(decoder.notices)
                            decoder.notices = ()
                        if (data is None or decoder.done) and decoder.finished:
                            break  # these deltas go with the answer
                        if deltas and (ready := self._pipeline.feed(deltas)):
                            yield ready
                            self.watchdog.wrote()
                        self.watchdog.follow(decoder)  # after the yield, as a slow client is no silence
                        deltas = []
                        if self._pipeline.stops_the_box:
                            decoder.stop()
                        if data is None or decoder.done:
                            break
                    self.watchdog.follow(decoder)
                answer = decoder.answer()
                if isinstance(answer, Relayed):
                    self._parts.append(answer)
            self.result = self._relayed() if isinstance(answer, Relayed) else self._pipeline.finish(deltas, answer)
        except UpstreamError as error:
            self.result = self._failed(error)
        except NETWORK_ERRORS as error:
            self.result = self._failed(as_upstream_error(error))
        finally:
            self.watchdog.stop()

    @contextlib.asynccontextmanager
    async def _sent(self, request: Request) -> AsyncIterator[tuple[AsyncGenerator[bytes], Decoder]]:
        """Leaving closes the response, which is what frees the box."""
        wire = self._stages.wire
        self.watchdog.start()
        encoded = wire.encode(request, self._model, continues=self._stages.continues)
        with self.watchdog:
            response = await self._backend.send(encoded.path, encoded.data, encoded.content_type)
        async with contextlib.aclosing(response), contextlib.aclosing(body_of(response)) as body:
            with self.watchdog:
                await _check_status(response)
            self._decoder = wire.decoder(request, self._model, encoded, response.headers.get("content-type", ""))
            yield body, self._decoder

    def _relayed(self) -> Finished:
        whole = self._parts[0]
        if self._request.batch_size:
            whole, self._batch_usage = joined_batches(self._parts)
        if any(part.was_recoded for part in self._parts):
            self._stages.note_mending(Mending.ENCODING)
        return Finished(whole, [], mended=tuple(self.mended))

    def _failed(self, error: UpstreamError) -> AttemptFailed:
        release_frames(error)
        verdict = self._backend.classify(error.failure)
        if verdict.cause is Cause.BAD_CALL and not verdict.fault and self._request.body.get("tools"):
            self._pipeline.end_in_a_bad_call()
        return AttemptFailed(
            failure=error.failure,
            verdict=verdict,
            delivered=self._pipeline.delivered_after(error),
            output_seconds=self.watchdog.elapsed if self._decoder and self._decoder.progress else None,
            cannot_continue=isinstance(error, CannotContinue) and not error.by_chance,
            complaint=self._pipeline.complaint,
            best_effort=self._pipeline.best_effort,
        )


async def _next_bytes(body: AsyncGenerator[bytes], decoder: Decoder, watchdog: Watchdog) -> bytes | None:
    """None at the end. Once the answer is whole, a break costs only its usage."""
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
