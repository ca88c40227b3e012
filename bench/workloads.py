"""The three workloads, and what one of them costs on one path to the boxes."""

import asyncio
import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import aiohttp

from bench import client
from bench.boxes import Boxes
from bench.processes import Usage

PACE = 0.02  # seconds between a stream's chunks
AT_ONCE = 16


@dataclass(frozen=True)
class Workload:
    make: Callable[[], client.Ask]
    requests: int  # in each of the two passes
    pace: float = 0
    timed_at_once: int = 1


WORKLOADS = {
    "small": Workload(client.chat, 800),
    "stream": Workload(partial(client.chat, stream=True), 320, PACE, timed_at_once=4),  # they mostly wait
    "agent": Workload(partial(client.agent, 250_000), 200),
}


@dataclass(frozen=True)
class Cost:
    """In seconds for each request."""

    cpu: float | None
    median: float
    p99: float
    whole: int


def ratio(over: float, under: float) -> float:
    """A very short run can end before the CPU clock ticks."""
    return over / under if under else math.nan


async def measure(http: aiohttp.ClientSession, usage: Usage | None, boxes: Boxes, load: Workload, scale: float) -> Cost:
    """CPU is read under load. Latency has its own pass, where no request queues behind another."""
    requests, cpu = max(2, round(load.requests * scale)), None
    await boxes.order("pace", load.pace)
    whole = len(await _drive(http, load, min(requests, 2 * AT_ONCE), AT_ONCE))  # warms caches and pools
    if usage:
        before = usage.cpu()
        whole += len(await _drive(http, load, requests, AT_ONCE))
        cpu = (usage.cpu() - before) / requests
    times = await _drive(http, load, requests, load.timed_at_once)
    p99 = statistics.quantiles(times, n=100, method="inclusive")[-1]
    return Cost(cpu, statistics.median(times), p99, whole + len(times))


async def _drive(http: aiohttp.ClientSession, load: Workload, requests: int, at_once: int) -> list[float]:
    turns = iter(range(requests))

    async def caller() -> list[float]:
        return [await client.whole(http, load.make()) for _ in turns]

    return [seconds for times in await asyncio.gather(*(caller() for _ in range(at_once))) for seconds in times]
