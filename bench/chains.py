"""A chain of stored responses beside one ten times as long: the space that each takes, and the time to load it."""

import argparse
import asyncio
import contextlib
import random
import sqlite3
import statistics
import string
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import httpx

from bench.holds import until_ready
from bench.processes import failwise
from bench.report import Target, conclude, table
from tests.support.simulator import Box

SHORT, LONG = 20, 200
MOST_GROWTH = 12
LOADS = 21


class Chain(NamedTuple):
    stored_bytes: int
    load_seconds: float


async def measure(folder: Path, turns: int) -> Chain:
    """Each turn is 1,000 characters that do not compress. A count of its tokens loads the chain, and asks no box."""
    file = folder / f"{turns}.db"
    letters = random.Random(1)
    async with Box(models={"m": 10**6}) as box, contextlib.AsyncExitStack() as stack:
        proxy = stack.enter_context(failwise(folder, {"backends": [box.url], "state": str(file)}))
        client = await stack.enter_async_context(httpx.AsyncClient(base_url=proxy.url, timeout=60, trust_env=False))
        await until_ready(client, proxy)
        body = {"model": "m"}
        for _ in range(turns):
            body["input"] = "".join(letters.choices(string.ascii_letters + " " * 10, k=1000))
            reply = await client.post("/v1/responses", json=body)
            body["previous_response_id"] = reply.raise_for_status().json()["id"]
        seconds = []
        for _ in range(LOADS):
            began = time.perf_counter()
            (await client.post("/v1/responses/input_tokens", json=body)).raise_for_status()
            seconds.append(time.perf_counter() - began)
    with contextlib.closing(sqlite3.connect(file)) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return Chain(file.stat().st_size, statistics.median(seconds))


def main(argv: list[str]) -> int:
    argparse.ArgumentParser(prog="scripts/bench chains", description=__doc__).parse_args(argv)
    with tempfile.TemporaryDirectory() as folder:
        chains = {turns: asyncio.run(measure(Path(folder), turns)) for turns in (SHORT, LONG)}
    rows = ([turns, each.stored_bytes // 1024, f"{each.load_seconds * 1000:.1f}"] for turns, each in chains.items())
    table(["Turns", "The file, KiB", "To load, ms"], rows)
    growths = {name: long / short for name, short, long in zip(("space", "time"), *chains.values(), strict=True)}
    return conclude(
        [
            Target(f"Ten times the turns take at most {MOST_GROWTH} times the {name}", f"{by:.1f}", by <= MOST_GROWTH)
            for name, by in growths.items()
        ]
    )
