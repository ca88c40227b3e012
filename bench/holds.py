"""The longest time for which one large request keeps failwise from answering anyone else.

The request has 2.5 MB, 2,000 messages and 200 tools. Another process asks for /health without pause meanwhile, and its
longest wait is the hold. Each case gets a new proxy, so that first uses count. Of several runs the best is given, as
other load on the machine only adds to it.
"""

import argparse
import asyncio
import http.client
import json
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path
from typing import Any, NamedTuple

import httpx

from bench.processes import BenchError, Program, failwise
from tests.support.simulator import Box, Cut, MemoryRefusal, Reply

LONGEST_HOLD = 0.05  # seconds
MESSAGES = 2000
TOOLS = 200
ROOMY = 2_000_000  # tokens


class Case(NamedTuple):
    window: int = ROOMY
    prepare: Callable[[Box], None] = lambda box: None
    header: str = "x-failwise-backend"  # which proves that the case took place


def refusing(message: str) -> Callable[[Box], None]:
    return lambda box: box.fail(Reply(400, {"error": {"message": message}}))


CASES = {
    "answered": Case(),
    "refused for memory, twice": Case(prepare=lambda box: box.fail(MemoryRefusal(), times=2)),
    "cut, and resumed": Case(prepare=lambda box: box.fail(Cut(12))),
    "schemas repaired": Case(prepare=refusing("JSON schema conversion failed"), header="x-failwise-repaired"),
    "call ids repaired": Case(prepare=refusing("Tool call id must be a length of 9"), header="x-failwise-repaired"),
    "shortened": Case(window=131_072, header="x-failwise-compressed"),
}


def large_request() -> bytes:
    path = {"type": "string", "pattern": "^/", "maxLength": 4096, "description": "Where the file is. " * 8}
    schema = {"type": "object", "properties": {f"path_{n}": path for n in range(4)}, "required": ["path_0"]}
    tools = [{"type": "function", "function": {"name": f"read_{n}", "parameters": schema}} for n in range(TOOLS)]
    messages: list[dict[str, Any]] = [{"role": "system", "content": "You work on a program."}]
    for turn in range(MESSAGES // 4):
        function = {"name": f"read_{turn % TOOLS}", "arguments": json.dumps({"path_0": f"/src/part_{turn}.py"})}
        source = "".join(f"def step_{turn}_{line}(value):\n    return value * {line}\n" for line in range(92))
        messages += [
            {"role": "user", "content": f"What does part {turn} do?"},
            {"role": "assistant", "tool_calls": [{"id": f"call_{turn:020}", "type": "function", "function": function}]},
            {"role": "tool", "tool_call_id": f"call_{turn:020}", "content": source},
            {"role": "assistant", "content": f"Part {turn} multiplies its value."},
        ]
    messages.append({"role": "user", "content": "Which part is the longest?"})
    return json.dumps({"model": "m", "stream": True, "messages": messages, "tools": tools}).encode()


def keep_asking(port: int, longest: "Synchronized[float]") -> None:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    while True:
        began = time.perf_counter()
        connection.request("GET", "/health")
        connection.getresponse().read()
        longest.value = max(longest.value, time.perf_counter() - began)
        time.sleep(0.001)


async def until_ready(client: httpx.AsyncClient, proxy: Program) -> None:
    while True:
        proxy.check_alive()
        try:
            if (await client.get("/v1/models")).json()["data"]:
                return
        except httpx.TransportError:
            await asyncio.sleep(0.1)


async def hold_in(case: Case, body: bytes, folder: Path) -> float:
    processes = multiprocessing.get_context("spawn")
    longest = processes.Value("d", 0.0)
    async with Box("llamacpp", {"m": case.window}) as box:
        case.prepare(box)
        with failwise(folder, {"backends": {"box": {"url": box.url}}}) as proxy:
            async with httpx.AsyncClient(base_url=proxy.url, timeout=120, trust_env=False) as client:
                await until_ready(client, proxy)
                asker = processes.Process(target=keep_asking, args=(proxy.port, longest), daemon=True)
                asker.start()
                while not longest.value:
                    await asyncio.sleep(0.1)
                longest.value = 0.0
                replies = [await client.post("/v1/chat/completions", content=body) for _ in range(2)]
                asker.kill()
    if not all(b"[DONE]" in reply.content and case.header in reply.headers for reply in replies):
        raise BenchError(f"a request was not answered with {case.header}: {replies[0].text[:300]}")
    return longest.value


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench holds", description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    runs = parser.parse_args(argv).runs
    body = large_request()
    print(f"The request has {len(body) / 1e6:.1f} MB.\n\n| Case | Longest hold |\n|---|---|")
    holds = []
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            holds.append(min(asyncio.run(hold_in(case, body, Path(folder))) for _ in range(runs)))
        print(f"| {name} | {holds[-1] * 1000:.0f} ms |", flush=True)
    return int(max(holds) >= LONGEST_HOLD)
