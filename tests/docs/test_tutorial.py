"""The tutorial is followed as written. Only the ports differ, and scripts/failwise skips its install."""

import asyncio
import json
import re
import shlex
import subprocess
import sys

from tests.deploy.parts import program
from tests.docs.manual import examples
from tests.support.process import ROOT, Server, clean_environment, eventually, free_port
from tests.support.simulator import TEXT

PAGE = ROOT / "docs/tutorial.md"
PROXY, ENGINE = "127.0.0.1:8400", "127.0.0.1:8000"


def blocks(language, addresses):
    """The page's blocks, moved to the test's own ports."""
    texts = [example.text for example in examples(PAGE) if example.language == language]
    assert set(re.findall(r"(?:://|listen: )([\w.:-]+)", "".join(texts))) <= set(addresses)
    return [re.sub("|".join(map(re.escape, addresses)), lambda found: addresses[found[0]], text) for text in texts]


def make_clone(folder, config):
    (folder / "failwise.yaml").write_text(config, encoding="utf-8")
    script = folder / "scripts/failwise"
    script.parent.mkdir()
    python = f"env {shlex.quote(f'PYTHONPATH={ROOT}')} {shlex.quote(sys.executable)}"
    script.write_text(f'#!/bin/sh\nexec {python} -P -m failwise_launcher "$@"\n', encoding="utf-8")
    script.chmod(0o755)


async def run(command, folder):
    # In a thread, as the box answers on this loop.
    options = {"cwd": folder, "env": clean_environment(), "capture_output": True, "text": True, "timeout": 60}
    result = await asyncio.to_thread(subprocess.run, ["sh", "-ec", command], **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def head_of_answer(output):
    head, body = output.split("\n\n", 1)
    assert json.loads(body)["choices"][0]["message"]["content"] == TEXT
    return head


async def test_the_tutorial_ends_in_a_recovered_request(box, tmp_path):
    program("curl")
    engine, port = await box("omlx", {"Qwen3-Coder-30B": 32768}), free_port()
    addresses = {PROXY: f"127.0.0.1:{port}", ENGINE: f"127.0.0.1:{engine.port}"}
    [config], [headers] = blocks("yaml", addresses), blocks("http", addresses)
    doctor, serve, ask, ask_again, status, classify = blocks("sh", addresses)
    # Without these two, failwise would use its default port and look on the engines'.
    assert all(address in config for address in addresses.values())
    make_clone(tmp_path, config)

    assert re.search(r"Qwen3-Coder-30B.*32,?768", await run(doctor, tmp_path))

    proxy = Server(["sh", "-ec", serve], port, tmp_path / "serve.log", cwd=tmp_path)

    async def is_retrying():
        return "retrying" in [request["outcome"] for request in (await proxy.http.get("/status")).json()["requests"]]

    try:
        await proxy.start()
        assert set(headers.splitlines()) <= set(head_of_answer(await run(ask, tmp_path)).splitlines())

        await engine.stop()
        waiting = asyncio.create_task(run(ask_again, tmp_path))
        await eventually(is_retrying)
        await engine.start()
        assert int(re.search(r"x-failwise-attempts: (\d+)", head_of_answer(await waiting))[1]) > 1

        recovered, first = json.loads(await run(status, tmp_path))["requests"]
        assert (first["outcome"], recovered["outcome"]) == ("ok", "recovered")
        assert recovered["attempts"][0]["verdict"]
    finally:
        await proxy.close()

    verdict = await run(classify, tmp_path)
    assert "overloaded" in verdict
    assert "memory_ceiling" in verdict
