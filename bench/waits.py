"""Tokens prefilled and time waited on real llama-servers, with each remedy off and on."""

import argparse
import asyncio
import contextlib
import os
import random
import re
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from pathlib import Path

import aiohttp

from bench import client
from bench.processes import ROOT, BenchError, Program, failwise, free_port
from bench.report import Target, conclude, table
from engines.chat.json import Json

TURNS, QUESTIONS, BATCH = 10, 8, 12
LEAST_GAP = 1.2  # on a busy machine more threads can be slower, and then there is nothing to gain
TOOLS = [
    {"name": name, "description": f"{name} a file", "input_schema": {"type": "object", "properties": {}}}
    for name in ("read", "write", "search", "delete")
]
# The small model's own template leaves tools out, so that their order would cost nothing.
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% if loop.first and tools %}{% for t in tools %}\n{{ t.function | tojson }}{% endfor %}{% endif %}"
    "{% for c in m.tool_calls or [] %}<tool_call>"
    '{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}</tool_call>{% endfor %}'
    "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def _installed(variable: str, default: str) -> str:
    path = Path(os.environ.get(variable) or ROOT / ".tools" / default)
    if not path.is_file():
        raise BenchError(f"{path} is missing: run scripts/install-real-engine, or set {variable}")
    return str(path.absolute())


async def _until_healthy(program: Program) -> None:
    deadline = time.monotonic() + 60
    async with client.session(program.url) as http:
        while time.monotonic() < deadline:
            program.check_alive()
            with contextlib.suppress(aiohttp.ClientConnectionError):
                async with http.get("/health") as response:
                    if response.ok:
                        return
            await asyncio.sleep(0.1)
    raise BenchError(f"{program.url} did not become healthy")


@contextlib.asynccontextmanager
async def _llama(folder: Path, threads: int) -> AsyncIterator[Program]:
    port, template = free_port(), folder / "template.jinja"
    template.write_text(TEMPLATE)
    command = [_installed("FAILWISE_TEST_LLAMA_SERVER", "llama/bin/llama-server"), "--alias", "m", "--metrics"]
    command += ["--model", _installed("FAILWISE_TEST_MODEL", "model.gguf"), "--chat-template-file", str(template)]
    command += f"--host 127.0.0.1 --port {port} --threads {threads} -c 2048 -np 1 --cache-ram 0".split()
    with Program(command, port, folder, {"LLAMA_CACHE": str(folder)}) as program:
        await _until_healthy(program)
        yield program


@contextlib.asynccontextmanager
async def _proxy(folder: Path, boxes: dict[str, Program], **model: object) -> AsyncIterator[aiohttp.ClientSession]:
    backends = {name: {"url": box.url} for name, box in boxes.items()}
    models = {"m": {"targets": [f"{name}/m" for name in boxes], **model}}
    with failwise(folder, {"backends": backends, "models": models}) as program:
        await _until_healthy(program)
        async with client.session(program.url) as http:
            yield http


async def _ask(http: aiohttp.ClientSession, path: str, **body: object) -> tuple[Json, str]:
    """The answer, and the backend that gave it."""
    async with http.post(path, json={"model": "m", "max_tokens": 4, "temperature": 0, **body}) as response:
        if not response.ok:
            raise BenchError(f"{path} answered {response.status}: {await response.text()}")
        return await response.json(), response.headers.get("x-failwise-backend", "")


async def _prefilled(folder: Path, **model: object) -> int:
    """By a fresh server's own count, retries included. The replies are scripted, so both sides send the same."""
    draw, system, messages = random.Random(1), [{"type": "text", "text": client.prose(300)}], []
    async with _llama(folder, 1) as box, _proxy(folder, {"box": box}, **model) as http:
        for turn in range(TURNS):
            system.append({"type": "text", "text": f"<total_tokens>{50_000 - 613 * turn} tokens left</total_tokens>"})
            messages.append({"role": "user", "content": f"Describe step {turn}."})
            await _ask(http, "/v1/messages", system=system, messages=messages, tools=draw.sample(TOOLS, len(TOOLS)))
            messages.append({"role": "assistant", "content": f"Step {turn} is done."})
        async with client.session(box.url) as direct, direct.get("/metrics") as response:
            count = re.search(r"^llamacpp:prompt_tokens_total (\S+)", await response.text(), re.MULTILINE)
    if not count:
        raise BenchError("llama-server's metrics have no prompt_tokens_total")
    return round(float(count[1]))


async def _prefix(folder: Path) -> Target:
    off, on = await _prefilled(folder, keep_prefix=False), await _prefilled(folder)
    table([f"{TURNS} turns", "Tokens prefilled"], [["keep_prefix: false", off], ["default", on]])
    return Target("Keeping the prefix prefills less", f"{off / on:.1f}x fewer tokens", on < off)


async def _questions(http: aiohttp.ClientSession, count: int, draw: random.Random) -> tuple[float, list[str]]:
    """One after another. They differ from the first word, so none is cached."""
    began, backends = time.perf_counter(), []
    for _ in range(count):
        messages = [{"role": "user", "content": f"{draw.randrange(10**6, 10**7)}: {client.prose(650)}"}]
        backends.append((await _ask(http, "/v1/chat/completions", messages=messages))[1])
    return time.perf_counter() - began, backends


async def _balance(folder: Path, rounds: int, threads: int) -> Target:
    """Each side has a fresh proxy, so its wait includes the learning. Direct calls show what there was to gain."""
    draw, rows, ratios, gaps = random.Random(1), [], [], []
    async with _llama(folder, 1) as slow, _llama(folder, threads) as fast:
        for n in range(rounds):
            waits, used, direct = {}, {}, []
            for box in (slow, fast):
                async with client.session(box.url) as http:
                    direct.append((await _questions(http, 2, draw))[0])
            for balance in ("ordered", "fastest")[:: -1 if n % 2 else 1]:
                async with _proxy(folder, {"slow": slow, "fast": fast}, balance=balance) as http:
                    waits[balance], used[balance] = await _questions(http, QUESTIONS, draw)
            ratios.append(waits["ordered"] / waits["fastest"])
            gaps.append(direct[0] / direct[1])
            sides = [f"{waits[each]:.1f} s ({used[each].count('fast')})" for each in ("ordered", "fastest")]
            rows.append([n + 1, *sides, f"{ratios[-1]:.2f}", f"{gaps[-1]:.2f}"])
    table(["Round", "ordered (sent to the second)", "fastest", "Ratio", f"Direct: 1 thread over {threads}"], rows)
    ratio = statistics.median(ratios)
    met = ratio > 1 if statistics.median(gaps) >= LEAST_GAP else None
    return Target("fastest waits less than ordered", f"{ratio:.2f}x ({min(ratios):.2f} to {max(ratios):.2f})", met)


async def _wait_beside_a_batch(url: str) -> float:
    """The median of five chats, while another program keeps BATCH requests under way."""
    draw = random.Random(1)

    async def ask(http: aiohttp.ClientSession) -> float:
        began = time.perf_counter()
        messages = [{"role": "user", "content": f"{draw.randrange(10**6)}: Tell me a story."}]
        await _ask(http, "/v1/chat/completions", messages=messages, max_tokens=12)
        return time.perf_counter() - began

    async def churn() -> None:
        while True:
            await ask(batch)

    async with client.session(url) as batch, client.session(url) as person:
        batch.headers["User-Agent"] = "batch/1"
        workers = [asyncio.create_task(churn()) for _ in range(BATCH)]
        await asyncio.sleep(2)
        waits = [await ask(person) for _ in range(5)]
        for worker in workers:
            worker.cancel()
        await asyncio.wait(workers)
    return statistics.median(waits)


async def _batch(folder: Path) -> Target:
    async with _llama(folder, 1) as box:
        direct = await _wait_beside_a_batch(box.url)
    async with _llama(folder, 1) as box:
        with failwise(folder, {"backends": [box.url]}) as proxy:
            await _until_healthy(proxy)
            through = await _wait_beside_a_batch(proxy.url)
    table(
        [f"A chat beside a batch of {BATCH}", "Wait"], [["direct", f"{direct:.1f} s"], ["failwise", f"{through:.1f} s"]]
    )
    return Target("With no settings, a chat waits less", f"{direct / through:.1f}x", through < direct)


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.waits", description=__doc__)
    parser.add_argument("--only", choices=["prefix", "balance", "batch"], help="one of the measures")
    parser.add_argument("--rounds", type=int, default=3, help="for the balance (default: 3)")
    parser.add_argument("--threads", type=int, default=2, help="of the faster server (default: 2)")
    options = parser.parse_args(argv)
    if options.rounds < 1 or options.threads < 2:
        parser.error("--rounds must be at least 1, and --threads at least 2")
    targets = []
    with tempfile.TemporaryDirectory(prefix="failwise-bench-") as folder:
        if options.only in (None, "prefix"):
            targets.append(asyncio.run(_prefix(Path(folder))))
        if options.only in (None, "batch"):
            targets.append(asyncio.run(_batch(Path(folder))))
        if options.only in (None, "balance"):
            targets.append(asyncio.run(_balance(Path(folder), options.rounds, options.threads)))
    return conclude(targets)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except BenchError as error:
        print(f"bench: {error}", file=sys.stderr)
        sys.exit(2)
