"""What the guards cost: a stream's CPU, the wait for the first token, and growth with the answer's length.

The machine may be noisy, so the two sides of each ratio take turns, and each figure is a median.
"""

import argparse
import asyncio
import json
import math
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import aiohttp

from app.output.pipeline import Pipeline
from app.output.stage import StageContext
from bench import boxes, client
from bench.answers import MODEL, TOOLS, Kind, new_mark, question
from bench.processes import Usage, failwise
from bench.report import Target, conclude, table
from bench.workloads import AT_ONCE, ratio
from engines.chat.answer import Answer, Choice, Delta
from engines.chat.request import Endpoint, Request
from tests.support.simulator import TEXT, tokenize

MOST_CPU, MOST_GROWTH = 1.15, 12
OFFERS = {"no tools": False, "tools offered": True}
# The answer, the seconds between its chunks, and the streams in a turn. With no pace, guards have their largest share.
STREAMS = {"40 paced tokens": (Kind.TEXT, 0.005, 64), "1,000 tokens at once": (Kind.LONG, 0.0, 24)}
OPENINGS = (TEXT, "Sure! Here it is.", "I think so.", "## Plan\n\nFirst, read.", "**Yes**, it is.", "1. Open the file.")
LENGTH = 20_000  # characters in the shorter answer


def _ask(kind: Kind, has_tools: bool, is_guarded: bool) -> client.Ask:
    mark = new_mark(kind)
    messages = [{"role": "user", "content": f"{client.prose(1000)} {question(mark)}"}]
    body = {"model": MODEL, "stream": True, "messages": messages} | ({"tools": TOOLS} if has_tools else {})
    ask = client.Ask(mark, json.dumps(body).encode(), stream=True)
    return ask if is_guarded else replace(ask, headers={"x-failwise-guards": "off"})


def _turns(rounds: int) -> Iterator[bool]:
    """Each side goes first in every other round."""
    for number in range(rounds):
        yield from (True, False) if number % 2 else (False, True)


async def _cpu(http: aiohttp.ClientSession, usage: Usage, make: Callable[[], client.Ask], streams: int) -> float:
    turns, before = iter(range(streams)), usage.cpu()

    async def caller() -> None:
        for _ in turns:
            await client.whole(http, make())

    await asyncio.gather(*(caller() for _ in range(AT_ONCE)))
    return (usage.cpu() - before) / streams


async def _stream_cpu(http: aiohttp.ClientSession, usage: Usage, yard: boxes.Boxes, rounds: int) -> list[Target]:
    rows, targets = [], []
    for (name, (kind, pace, streams)), (offer, has_tools) in product(STREAMS.items(), OFFERS.items()):
        await yard.order("pace", pace)
        await _cpu(http, usage, partial(_ask, kind, has_tools, True), AT_ONCE)  # warms caches and pools
        spent: dict[bool, list[float]] = {True: [], False: []}
        for is_guarded in _turns(rounds):
            spent[is_guarded].append(await _cpu(http, usage, partial(_ask, kind, has_tools, is_guarded), streams))
        ratios = list(map(ratio, spent[True], spent[False]))
        found, label = statistics.median(ratios), f"{name}, {offer}"
        rows.append([label, *(_ms(spent[side]) for side in (False, True)), f"{min(ratios):.2f} to {max(ratios):.2f}"])
        targets.append(Target(f"CPU, on over off, at most {MOST_CPU}: {label}", f"{found:.2f}", found <= MOST_CPU))
    table(["CPU for a stream", "Guards off", "Guards on", "Ratios of the rounds"], rows)
    return targets


async def _wait_for_text(http: aiohttp.ClientSession, ask: client.Ask) -> float:
    times = [time.perf_counter()]
    await client.whole(http, ask, lambda: times.append(time.perf_counter()))
    return times[1] - times[0]


async def _first_token(http: aiohttp.ClientSession, yard: boxes.Boxes, rounds: int) -> None:
    await yard.order("pace", 0.001)
    rows = []
    for offer, has_tools in OFFERS.items():
        waits: dict[bool, list[float]] = {True: [], False: []}
        for is_guarded in _turns(3 * rounds):
            waits[is_guarded].append(await _wait_for_text(http, _ask(Kind.TEXT, has_tools, is_guarded)))
        on_over_off = statistics.median(map(ratio, waits[True], waits[False]))
        rows.append([offer, _ms(waits[False]), _ms(waits[True]), f"{on_over_off:.2f}"])
    table(["Time to the first token", "Guards off", "Guards on", "Ratio"], rows)


async def _in_the_proxy(folder: Path, rounds: int) -> list[Target]:
    async with boxes.running([("llamacpp", 32_768, 0)]) as yard:
        with failwise(folder, {"backends": {"box": {"url": yard.urls[0]}}}) as program:
            async with client.session(program.url) as http:
                await client.until_answering(http, program.check_alive)
                targets = await _stream_cpu(http, Usage(program.process.pid), yard, rounds)
                await _first_token(http, yard, rounds)
                return targets


def _guards(has_tools: bool, prompt: str = "Tell me a story.") -> Pipeline:
    body = {"messages": [{"role": "user", "content": prompt}]} | ({"tools": TOOLS} if has_tools else {})
    return Pipeline(StageContext(Request(Endpoint.CHAT, body, 0, streams=True, guards=True)))


def deltas_until_output(text: str, has_tools: bool) -> float:
    guards = _guards(has_tools)
    return next((count for count, token in enumerate(tokenize(text), 1) if guards.feed([Delta(token)])), math.inf)


def _held_at_the_start() -> Target:
    most = max(deltas_until_output(text, has_tools) for text, has_tools in product(OPENINGS, OFFERS.values()))
    return Target("The first delta of ordinary text comes out at once", f"{most} in for the first out", most == 1)


def _ordinary(size: int) -> str:
    return " ".join(random.Random(size).choices(TEXT.split(), k=size // 4))[:size]


def _near_loops(size: int) -> str:
    """Each cycle is found, held, and left just before it would be a loop."""
    return "".join(f"Row {row} is blank. " * 300 + "Next.\n" for row in range(size // 4000))[: size - 5] + " End."


def _one_cycle(size: int) -> str:
    return "I will not shout. " * (size // 18) + "Done."


def _thinking(size: int) -> str:
    return f"<think>\n{_ordinary(size).replace('lens', '</b> <')}</think>Yes.<|im_end|>"


def _counting(size: int) -> str:
    return "".join(f"{n}. A warm coat for the cold evenings.\n" for n in range(size // 40))


# With the prompt. A cycle that was asked for is held to its end, and is never stopped.
TEXTS = {
    "ordinary text": (_ordinary, "Tell me a story."),
    "cycles just short of a loop": (_near_loops, "Tell me a story."),
    "reasoning in the text": (_thinking, "Tell me a story."),
    "a counted list that was asked for": (_counting, "Give me 9000 of them."),
    "one cycle that was asked for": (_one_cycle, "Write 'I will not shout.' 20000 times."),
}


def _guarding(text: str, prompt: str) -> float:
    pieces = [[Delta(text[start : start + 4])] for start in range(0, len(text), 4)]
    began, guards = time.process_time(), _guards(True, prompt)
    for each in pieces:
        guards.feed(each)
    guards.finish([], Answer([Choice(text=text, finish_reason="stop")]))
    return time.process_time() - began


def _growth(rounds: int) -> list[Target]:
    rows, targets = [], []
    for name, (write, prompt) in TEXTS.items():
        texts = {False: write(LENGTH), True: write(10 * LENGTH)}
        spent: dict[bool, list[float]] = {True: [], False: []}
        for is_long in _turns(rounds):
            spent[is_long].append(_guarding(texts[is_long], prompt))
        found = statistics.median(map(ratio, spent[True], spent[False]))
        rows.append([name, _ms(spent[False]), _ms(spent[True])])
        targets.append(
            Target(f"Ten times as long, at most {MOST_GROWTH}: {name}", f"{found:.1f}", found <= MOST_GROWTH)
        )
    table(["The guards' own CPU", f"{LENGTH:,} characters", f"{10 * LENGTH:,}"], rows)
    return targets


def _ms(seconds: list[float]) -> str:
    return f"{statistics.median(seconds) * 1000:.2f} ms"


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench guards", description=__doc__)
    parser.add_argument("--rounds", type=int, default=10, help="for each ratio (default: 10)")
    rounds = parser.parse_args(argv).rounds
    if rounds < 1:
        parser.error("--rounds must be at least 1")
    with tempfile.TemporaryDirectory(prefix="failwise-bench-") as folder:
        targets = asyncio.run(_in_the_proxy(Path(folder), rounds))
    return conclude([*targets, _held_at_the_start(), *_growth(rounds)])
