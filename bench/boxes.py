"""Simulated boxes in a process of their own, so that their work never delays the client's clock."""

import asyncio
import contextlib
import json
import random
import sys
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from bench.answers import MODEL, TEXT_LOOP, answer_for, mark_in
from bench.processes import ROOT, BenchError, environment
from tests.support import simulator as sim

Spec = tuple[str, int, int]  # engine, window, port (0 for a free one)
FAULTS: list[sim.Fault] = [
    sim.MemoryRefusal(),
    sim.ErrorIn200(),
    sim.SlowPrefill(1),
    sim.Frozen(),
    sim.Raw(),
    sim.Raw(b"not HTTP at all\r\n\r\n"),
    sim.Reply(200, "<html>Sign in to this network</html>", {"Content-Type": "text/html"}),
    sim.Reply(401, {"error": {"message": "Invalid API key"}}),
    sim.Reply(429, {"error": {"message": "Too many requests"}}, {"Retry-After": "1"}),
    sim.Reply(500, {"error": {"message": "Internal server error"}}),
    sim.Reply(503, {"error": {"message": "Loading model"}}),
    sim.Stall(3, seconds=0.5, keepalives=True),
    sim.CleanEnd(4, done=True),
    *(kind(after) for kind in (sim.Abort, sim.Cut, sim.CleanEnd, sim.Garbage, sim.Stall) for after in (0, 2, 9)),
    sim.Loop("text", TEXT_LOOP),
    sim.Loop("reasoning"),
    sim.OneToken(),
    sim.EmptyTurn(),
    sim.EmptyTurn("Nothing comes to mind."),
]
CALL_FAULTS: list[sim.Fault] = [sim.Loop("arguments"), sim.LeakedCall(), sim.CutCall()]
# What a request's `user` may ask for. Each is mended, so the client is to get the usual answer.
FLAWED: dict[str, Callable[[sim.Answer], sim.Answer]] = {
    "reasoning in the text": lambda it: replace(it, text=f"<think>{it.reasoning}</think>{it.text}", reasoning=""),
    "an end-of-turn token": lambda it: replace(it, text=f"{it.text}<|im_end|>"),
    "a call that comes twice": lambda it: replace(it, tool_calls=[*it.tool_calls] * 2),
}


class Boxes:
    """The parent's handle. An order is the name of a method of Yard, and its arguments."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process, self._turn = process, asyncio.Lock()
        self.urls: list[str] = []

    async def order(self, name: str, *arguments: object) -> Any:
        assert self._process.stdin and self._process.stdout
        async with self._turn:
            self._process.stdin.write(json.dumps([name, *arguments]).encode() + b"\n")
            line = await self._process.stdout.readline()
        reply = json.loads(line) if line else {"error": "their process has ended"}
        if "error" in reply:
            raise BenchError(f"the boxes could not {name}: {reply['error']}")
        return reply["result"]


@contextlib.asynccontextmanager
async def running(specs: Sequence[Spec]) -> AsyncIterator[Boxes]:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", __name__, stdin=pipe, stdout=pipe, cwd=ROOT, env=environment(), start_new_session=True
    )
    try:
        boxes = Boxes(process)
        boxes.urls = await boxes.order("open", specs)
        yield boxes
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()


def _answer(request: sim.Received) -> sim.Answer:
    asked = [message for message in request.messages if message["role"] == "user"][-2:]  # the last may be a correction
    mark = mark_in(str(asked))
    answer = answer_for(mark)
    if "user" in request.body:
        answer = FLAWED[request.body["user"]](answer)
    begun = "".join(message["content"] or "" for message in request.messages[-1:] if message["role"] == "assistant")
    return _going_on(answer, begun, mark) if begun else answer


def _going_on(answer: sim.Answer, begun: str, mark: str) -> sim.Answer:
    """A box goes on only from a text that its answer starts with. That text can hold a loop, and holds no reasoning."""
    looped = begun.partition(mark)[0] if TEXT_LOOP.split()[0] in begun else ""
    return replace(answer, text=looped + answer.text.rpartition("</think>")[2])


def _can_strike(fault: sim.Fault, request: sim.Received) -> bool:
    if fault in CALL_FAULTS:
        return len(_answer(request).tool_calls) == 1  # two calls in the text have no ids, so both may be meant
    if isinstance(fault, sim.BadAnswer):  # only a fresh answer: to add nothing to a begun one is an honest end
        return bool(request.messages) and request.messages[-1]["role"] == "user"
    return True


class Yard:
    """The child's side."""

    def __init__(self) -> None:
        self._boxes: list[sim.Box] = []
        self._dealt: Counter[str] = Counter()

    async def open(self, specs: Sequence[Spec]) -> list[str]:
        for engine, window, port in specs:
            box = sim.Box(engine, {MODEL: window}, answer=_answer, history=0)
            box.port = port
            self._boxes.append(await box.start())
        return [box.url for box in self._boxes]

    async def pace(self, seconds: float) -> None:
        for box in self._boxes:
            box.pace = seconds

    async def misbehave(self, seed: int, share: float) -> None:
        """From now on, about this share of attempts meets a fault, and as many again of those with a call."""
        dice = random.Random(seed)

        def strikes(fault: sim.Fault, chance: float, request: sim.Received) -> bool:
            struck = dice.random() < chance and _can_strike(fault, request)
            self._dealt[type(fault).__name__] += struck
            return struck

        for box in self._boxes:
            for faults in (FAULTS, CALL_FAULTS):
                for fault in faults:
                    box.fail(fault, times=None, when=partial(strikes, fault, share / len(faults)))

    async def restart(self, index: int, seconds: float) -> None:
        await self._boxes[index].stop()
        await asyncio.sleep(seconds)
        await self._boxes[index].start()
        self._dealt["restart"] += 1

    async def dealt(self) -> dict[str, int]:
        return self._dealt


async def _obey() -> None:
    yard = Yard()
    while line := await asyncio.to_thread(sys.stdin.readline):
        name, *arguments = json.loads(line)
        try:
            reply = {"result": await getattr(yard, name)(*arguments)}
        except OSError as error:
            reply = {"error": str(error)}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    asyncio.run(_obey())
