"""failwise's memory under many streams, and its cost for a large history. Each starts with a fresh process."""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator
from pathlib import Path

import aiohttp

from bench import client
from bench.answers import MODEL, Json, Outcome
from bench.boxes import Boxes
from bench.processes import MIB, Usage, failwise
from bench.report import Target
from bench.workloads import PACE, ratio

STREAMS, MOST_STREAMS_MIB = 1000, 250
SMALL, LARGE = 10**6, 10**7  # bytes of history
MOST_CPU_RATIO, MOST_COPIES = 12, 6


def config(boxes: Boxes) -> Json:
    backends = {f"box{number}": {"url": url} for number, url in enumerate(boxes.urls, 1)}
    return {"backends": backends, "models": {MODEL: {"targets": [f"{name}/{MODEL}" for name in backends]}}}


@contextlib.asynccontextmanager
async def _fresh(boxes: Boxes, folder: Path) -> AsyncIterator[tuple[aiohttp.ClientSession, Usage]]:
    await boxes.order("pace", 0)
    with failwise(folder, config(boxes)) as program:
        async with client.session(program.url) as http:
            await client.until_answering(http, program.check_alive)
            yield http, Usage(program.process.pid)


async def open_streams(boxes: Boxes, folder: Path, streams: int) -> list[Target]:
    begun = ended = most_open = 0
    all_begun = asyncio.Event()

    def begin() -> None:
        nonlocal begun, most_open
        begun += 1
        most_open = max(most_open, begun - ended)
        if begun == streams:
            all_begun.set()

    async def listen(http: aiohttp.ClientSession) -> bool:
        nonlocal ended
        result = await client.send(http, client.chat(stream=True), begin)
        ended += 1
        return result.outcome is Outcome.WHOLE

    async def hurry() -> None:
        await all_begun.wait()
        await boxes.order("pace", PACE)

    async with _fresh(boxes, folder) as (http, usage):
        await boxes.order("pace", 0.2 + streams / 500)  # so slow that none ends before the last has begun
        hurrying = asyncio.create_task(hurry())
        work = asyncio.gather(*(listen(http) for _ in range(streams)))
        peak, whole = await usage.peak_memory(work) / MIB, sum(work.result())
        all_begun.set()
        await hurrying
    return [
        Target(f"Under {MOST_STREAMS_MIB} MiB with {streams:,} streams", f"{peak:.0f} MiB", peak < MOST_STREAMS_MIB),
        Target("All open at once, and all whole", f"{most_open} open, {whole} whole", most_open == whole == streams),
    ]


async def large_history(boxes: Boxes, folder: Path, scale: float) -> list[Target]:
    async with _fresh(boxes, folder) as (http, usage):
        idle = usage.memory()
        work = asyncio.ensure_future(client.whole(http, client.agent(LARGE)))
        added = await usage.peak_memory(work) - idle
        work.result()
        # The same bytes in all for each size, because the CPU clock ticks only every 10 ms.
        runs = math.ceil(10 * scale)
        small, large = [await _cpu(http, usage, size, runs * LARGE // size) for size in (SMALL, LARGE)]
    return [
        Target(
            f"10 MB of history: at most {MOST_CPU_RATIO}x the CPU of 1 MB",
            f"{ratio(large, small):.1f}x ({large * 1000:.0f} ms, {small * 1000:.1f} ms)",
            ratio(large, small) <= MOST_CPU_RATIO,
        ),
        Target(
            f"10 MB of history: at most {MOST_COPIES}x its size in added memory",
            f"{added / LARGE:.1f}x ({added / MIB:.0f} MiB)",
            added <= MOST_COPIES * LARGE,
        ),
    ]


async def _cpu(http: aiohttp.ClientSession, usage: Usage, size: int, requests: int) -> float:
    before = usage.cpu()
    for _ in range(requests):
        await client.whole(http, client.agent(size))
    return (usage.cpu() - before) / requests
