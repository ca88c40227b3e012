import asyncio
import json
import os
import re
import signal
import socket
import subprocess
import sys

import httpx
import pytest

from app.commands.demo import start_demo
from app.commands.demo.scenes import TEXT
from tests.support.process import ROOT, Server, eventually, free_port


async def test_it_ignores_the_users_setup_stays_up_and_ends_cleanly(box, tmp_path):
    trap = await box()
    (tmp_path / "failwise.yaml").write_text("not: [a config")
    env = {
        "PYTHONPATH": str(ROOT),
        "FAILWISE_BACKENDS": trap.url,
        "FAILWISE_API_KEYS": "secret",
        "FAILWISE_AUXILIARY_COMPRESSION_TIMEOUT": "never",
        "http_proxy": trap.url,
        "ALL_PROXY": trap.url,
    }
    port = free_port()
    command = [sys.executable, "-m", "app", "demo", "--serve", "--listen", f"127.0.0.1:{port}"]
    process = await Server(command, port, tmp_path / "out", env=env, cwd=tmp_path).start(wait=False)
    try:
        await eventually(lambda: "Ctrl-C" in process.log or process.process.poll() is not None, timeout=60)
        shown = process.log
        for fact in ("simulated", "memory guard", "memory_ceiling", "21 of 21", "resume", "compress", "3 of 3"):
            assert fact in shown
        for fact in ("reasoning and no answer", "server_error/loop", "<tool_call>", "a call to read_log", "2 of 2"):
            assert fact in shown
        assert f"Status page: {process.url}/" in shown
        assert max(map(len, shown.splitlines())) < 80

        curl = re.search(r"(?s)curl .*?\n\n", shown)[0]
        reply = await asyncio.to_thread(
            subprocess.check_output, curl, shell=True, env=env | {"PATH": os.environ["PATH"]}
        )
        assert json.loads(reply)["choices"][0]["message"]["content"] == TEXT

        async with httpx.AsyncClient(base_url=re.search(r"Status page: (\S+)", shown)[1], trust_env=False) as http:

            async def failures():
                return re.findall(r"(?m)^failwise_failures_total.*", (await http.get("/metrics")).text)

            async def more_have_happened():
                return await failures() != so_far

            so_far = await failures()
            await eventually(more_have_happened, timeout=40)
        process.signal(signal.SIGINT)
        assert (await process.exited(), process.log) == (0, shown)
        assert trap.probes == trap.requests == []
    finally:
        await process.close()


def no_faults(demo):
    demo.boxes["studio"].is_faulty = False


def wrong_words(demo):
    demo.boxes["mini"].text = "Something else entirely."


@pytest.mark.parametrize("mishap", [no_faults, wrong_words])
async def test_it_reports_what_really_came_back(mishap, capsys):
    async with start_demo() as demo:
        mishap(demo)
        assert not await demo.compare()
    assert re.search("(?s)better in [01] of 3.*better in [01] of 2", capsys.readouterr().out)


def test_an_address_that_it_cannot_use_is_explained():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for address, cause in {str(taken.getsockname()[1]): "cannot listen on", "a b": "needs HOST:PORT"}.items():
            command = [sys.executable, "-m", "app", "demo", "--serve", "--listen", address]
            result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)
            assert result.returncode == 2 and cause in result.stderr
