"""Playing one chat or text completion to the caller, with its fault if it has one."""

import asyncio
import time

from tests.support.simulator.answer import generate
from tests.support.simulator.bad_answers import spoil
from tests.support.simulator.engines.generic import Generic
from tests.support.simulator.faults import (
    Abort,
    BadAnswer,
    Break,
    CleanEnd,
    Cut,
    ErrorIn200,
    Fault,
    Garbage,
    Reply,
    SlowPrefill,
    Stall,
)
from tests.support.simulator.frames import Frames, deltas
from tests.support.simulator.settings import Settings
from tests.support.simulator.state import Json, Received
from tests.support.simulator.wire import DONE, EVENT_STREAM, JSON, Wire, event


class Completion:
    def __init__(self, box: Settings, engine: Generic, request: Received, model: str, wire: Wire) -> None:
        self._box, self._engine, self._request, self._wire = box, engine, request, wire
        body = request.body
        self._frames = Frames(model, chat="messages" in body, choices=body.get("n") or 1)
        self._answer = box.answer(request) if callable(box.answer) else box.answer
        self._prefix = engine.continued_text(request) if box.continues and request.messages else ""
        room = box.models[model].window - request.tokens
        self._budget = max(0, min(room, body.get("max_completion_tokens") or body.get("max_tokens") or room))
        stop = body.get("stop") or []
        stops = [stop] if isinstance(stop, str) else stop
        generation = generate(self._answer, prefix=self._prefix, budget=self._budget, stops=stops)
        self._generation = engine.polish(generation)

    async def play(self, fault: Fault | None) -> None:
        if isinstance(fault, BadAnswer):
            self._generation = spoil(self._generation, fault, self._budget)
        if self._engine.answers_early:
            await self._open()
        if isinstance(fault, SlowPrefill):
            await self._wait(fault.seconds, keepalives=True)
        if isinstance(fault, ErrorIn200):
            await self._error_in_200(fault.body or self._engine.memory_error())
        elif self._request.stream:
            await self._stream(fault if isinstance(fault, Break) else None)
        elif not isinstance(fault, Break) or await self._survives_unstreamed(fault):
            await self._whole()

    async def _open(self) -> None:
        if self._wire.started:
            return
        await self._wire.start(EVENT_STREAM if self._request.stream else JSON)
        await self._keep_alive()
        if self._request.stream and self._frames.chat:
            await self._wire.write(event(self._frames.chunk(self._engine.first_delta())))

    async def _keep_alive(self) -> None:
        if self._engine.answers_early:
            chunk = self._frames.chunk({"content": ""}) | {"created": 0, "model": "keepalive"}
            await self._wire.write(event(chunk) if self._request.stream else b" ")

    async def _wait(self, seconds: float, *, keepalives: bool) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            await asyncio.sleep(min(left, self._box.keepalive))
            if keepalives:
                await self._keep_alive()

    async def _error_in_200(self, error: Json) -> None:
        if self._request.stream:
            await self._open()
            await self._wire.end(event(error) + DONE)
        else:
            await self._wire.reply(Reply(200, error))

    async def _whole(self) -> None:
        await asyncio.sleep(self._box.pace * self._generation.tokens)
        content = self._engine.whole_content(self._prefix, "".join(self._generation.content))
        reply = self._frames.whole(self._generation, content) | {"usage": self._usage()} | self._answer.extra
        await self._wire.reply(Reply(200, reply))

    async def _stream(self, fault: Break | None) -> None:
        await self._open()
        engine = self._engine
        output = list(
            deltas(self._generation, tokens_per_delta=engine.tokens_per_delta, whole_calls=engine.whole_calls)
        )
        split = fault.after if fault else len(output)
        await self._send(output[:split])
        if fault and not await self._survives(fault):
            return
        await self._send(output[split + isinstance(fault, Garbage) :])
        ending = event(self._frames.chunk({}, self._generation.finish_reason) | self._answer.extra)
        if (self._request.body.get("stream_options") or {}).get("include_usage"):
            ending += event(self._frames.chunk({}) | {"choices": [], "usage": self._usage()})
        await self._wire.end(ending + DONE)
        if engine.closes_after_stream:
            self._wire.close()

    async def _send(self, output: list[Json]) -> None:
        for delta in output:
            await asyncio.sleep(self._box.pace)
            await self._wire.write(event(self._frames.chunk(delta)))

    async def _survives(self, fault: Break) -> bool:
        match fault:
            case Stall():
                await self._wait(fault.seconds, keepalives=fault.keepalives)
            case Garbage():
                await self._wire.write(fault.data)
            case Abort():
                await self._wire.end(self._engine.abort_events(self._frames, fault.message))
            case CleanEnd():
                await self._wire.end(DONE if fault.done else b"")
            case Cut():
                # A reader that meets the close together with the last deltas may discard them.
                await asyncio.sleep(0.05)
                self._wire.close()
        return not self._wire.finished

    async def _survives_unstreamed(self, fault: Break) -> bool:
        match fault:
            case Garbage():
                await self._wire.reply(Reply(200, fault.data))
            case CleanEnd():
                await self._wire.reply(Reply(200))
            case Abort() if self._wire.started:
                self._wire.close()
            case Abort():
                await self._wire.reply(self._engine.error(500, fault.message or self._engine.abort_message))
            case _:
                return await self._survives(fault)
        return False

    def _usage(self) -> Json:
        prompt, completion = self._request.tokens, self._generation.tokens * self._frames.choices
        return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
