"""Whether holding requests back costs a box any work: one that runs eight at once and tells no number, both ways."""

import argparse
import asyncio
import contextlib
import tempfile
import time
from pathlib import Path

import httpx

from bench.holds import until_ready
from bench.processes import BenchError, failwise
from bench.report import Target, conclude, table
from tests.support.simulator import Box

SLOTS = 8
CLIENTS = 24
LEAST_SHARE = 0.95
CHAT = {"model": "m", "messages": [{"role": "user", "content": "What did the keeper do?"}]}


async def seconds_for(requests: int, client: httpx.AsyncClient, *, streams: bool) -> float:
    left = iter(range(requests))

    async def work() -> None:
        for _ in left:
            if (reply := await client.post("/v1/chat/completions", json=CHAT | {"stream": streams})).is_error:
                raise BenchError(f"a request got {reply.status_code}: {reply.text[:300]}")

    began = time.perf_counter()
    await asyncio.gather(*(work() for _ in range(CLIENTS)))
    return time.perf_counter() - began


async def share_of_direct(folder: Path, requests: int, *, streams: bool) -> float:
    """The proxy is new, so its time includes finding the number. Ollama is assumed to run one."""
    async with Box("ollama") as box, contextlib.AsyncExitStack() as stack:
        box.pace = 0.03
        box.slots = asyncio.Semaphore(SLOTS)
        proxy = stack.enter_context(failwise(folder, {"backends": [box.url]}))
        direct, through = [
            await stack.enter_async_context(httpx.AsyncClient(base_url=url, timeout=120, trust_env=False))
            for url in (box.url, proxy.url)
        ]
        await until_ready(through, proxy)
        seconds = [await seconds_for(requests, client, streams=streams) for client in (direct, through)]
    return seconds[0] / seconds[1]


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench throughput", description=__doc__)
    parser.add_argument("--requests", type=int, default=160)
    requests = parser.parse_args(argv).requests
    with tempfile.TemporaryDirectory() as folder:
        shares = {
            name: asyncio.run(share_of_direct(Path(folder), requests, streams=streams))
            for name, streams in (("streamed", True), ("not streamed", False))
        }
    table(["Requests", "Throughput, over direct"], [[name, f"{share:.3f}"] for name, share in shares.items()])
    least = min(shares.values())
    return conclude([Target(f"At least {LEAST_SHARE} of direct", f"{least:.3f}", least >= LEAST_SHARE)])
