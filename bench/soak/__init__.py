"""Steady mixed load, with faults, hang-ups and config edits. Does anything leak, get lost or arrive wrong?

The load comes in rounds. After each, failwise rests until its idle connections have closed, and is then sampled.
"""

import argparse
import asyncio
import math
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import aiohttp

from app.fleet.transport import IDLE_CONNECTION
from bench import boxes, client
from bench.answers import Json
from bench.processes import Usage, failwise
from bench.report import conclude
from bench.soak import findings, upheaval
from bench.soak.traffic import WINDOW, Traffic

ENGINES = ("omlx", "llamacpp", "omlx")  # the third comes and goes with the config
RATE = 15  # clients a second
FAULT_SHARE = 0.15
PACE = 0.01
ROUND = 120  # seconds, roughly
REST = 2 * IDLE_CONNECTION + 3  # the pool is swept once in each such period


async def soak(
    folder: Path, seconds: float, seed: int, rest: float = REST, settings: Json | None = None
) -> findings.Findings:
    rounds, samples, cpu, busy = 2 * math.ceil(seconds / ROUND / 2), [], 0.0, 0.0
    async with boxes.running([(engine, WINDOW, 0) for engine in ENGINES]) as yard:
        with failwise(folder, upheaval.config(upheaval.usual(yard)) | (settings or {})) as program:
            async with client.session(program.url) as http:
                traffic, usage = Traffic(http, program.port, seed, folder), Usage(program.process.pid)
                events = upheaval.Upheaval(http, yard, folder / "failwise.yaml")
                traffic.sent = await client.until_answering(http, program.check_alive)
                await yard.order("pace", PACE)
                await yard.order("misbehave", seed, FAULT_SHARE)
                for number in range(1, rounds + 1):
                    began, cpu_before = time.monotonic(), usage.cpu()
                    load = asyncio.create_task(traffic.run(seconds / rounds, RATE))
                    try:
                        await asyncio.gather(load, events.run(load))
                    finally:
                        program.check_alive()
                    cpu, busy = cpu + usage.cpu() - cpu_before, busy + time.monotonic() - began
                    samples.append(await _at_rest(http, usage, rest))
                    print(f"Round {number} of {rounds}: {traffic.sent} sent, {samples[-1]}", file=sys.stderr)
                counted = (await upheaval.scrape(http))["failwise_requests_total"]
        return findings.Findings(
            samples=samples,
            outcomes=traffic.outcomes,
            sent=traffic.sent,
            counted=counted,
            edits=events.edits,
            misjudged_edits=events.misjudged_edits,
            tracebacks=program.log.read_bytes().count(b"Traceback (most recent call last)"),
            faults=await yard.order("dealt"),
            cores=cpu / busy,
        )


async def _at_rest(http: aiohttp.ClientSession, usage: Usage, seconds: float) -> dict[str, float]:
    """Probes and scrapes come and go, and a leak stays. So only what lasts through the rest is counted."""
    readings, tasks = [], []
    for _ in range(math.ceil(seconds * 2)):
        await asyncio.sleep(0.5)
        readings.append(usage.descriptors())
        tasks.append((await upheaval.scrape(http))["failwise_tasks"])
    lasting = set.intersection(*(connections for _, connections in readings))
    sockets = statistics.median_low(count - len(connections - lasting) for count, connections in readings)
    async with http.get("/status", headers={"Connection": "close"}) as reply:
        status = await reply.json()
    slots = status["running_count"] + sum(each["running"] + each["waiting"] for each in status["backends"])
    return findings.sample(usage.memory(), sockets, min(tasks), slots)


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="of load, without the rests (default: 20)")
    parser.add_argument("--seed", type=int, default=1, help="of the clients and the faults (default: 1)")
    options = parser.parse_args(argv)
    if not 0 < options.minutes < math.inf:
        parser.error("--minutes must be above 0")
    folder = Path(tempfile.mkdtemp(prefix="failwise-soak-"))
    print(
        f"failwise's log and any broken answer are in {folder}, and stay there unless every target is met.",
        file=sys.stderr,
    )
    found = asyncio.run(soak(folder, options.minutes * 60, options.seed))
    findings.show(found)
    status = conclude(findings.targets(found))
    if status == 0:
        shutil.rmtree(folder)
    return status
