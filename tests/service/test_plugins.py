"""Plugins in a real proxy, the guide's examples among them."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.chat import answer, conversation
from tests.support.process import ROOT, clean_environment, eventually
from tests.support.simulator import TEXT

GUIDE = (ROOT / "docs" / "plugins.md").read_text(encoding="utf-8")
LONG = conversation(6000)

KEYED = """
import asyncio, json, threading, time

def note(file, value):
    with open(file, "a") as out:
        out.write(json.dumps(value) + "\\n")

class Engine:
    name = "keyed"
    def __init__(self, who):
        self.who, self.lock, self.api_key = who, threading.Lock(), "engine-secret"
    def clone_for_agent(self):
        return Engine("clone")
    async def compress(self, messages, job):
        return [messages[0], messages[-1]]
    def shutdown(self):
        note("shutdown.jsonl", self.who)

async def blocks(**fields):
    time.sleep(600)

async def waits_for_a_thread(**fields):
    await asyncio.to_thread(time.sleep, 600)

def register(ctx):
    ctx.register_context_engine(Engine("template"))
    for callback in (waits_for_a_thread, blocks, lambda **fields: time.sleep(600), lambda **fields: 1 / 0):
        ctx.register_hook("post_llm_call", callback)
    ctx.register_hook("post_llm_call", lambda **fields: note("hook.jsonl", fields))
"""
NOISY = """
import atexit, os
print("at import")
os.write(1, b"past sys.stdout")
atexit.register(print, "at the exit")
def register(ctx):
    ctx.register_auxiliary_task("noisy", "Noisy", "Prints.", {"extra_body": {"seed": 1}})
"""


@pytest.fixture
def guide(tmp_path):
    for source, name in re.findall(r"(?s)```\w+\n(# (\S+)\n.*?)```", GUIDE):
        (tmp_path / name).write_text(source, encoding="utf-8")
    return tmp_path


def lines(proxy, name):
    path = proxy.config_path.with_name(name)
    return path.read_text(encoding="utf-8").splitlines() if path.exists() else []


def tasks(folder, *args):
    env = clean_environment() | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-m", "app", "tasks", *args]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=60)


async def test_the_guides_plugins_work(box, serve, guide):
    a = await box("llamacpp", {"m": 4096})
    config = yaml.safe_load((guide / "failwise.yaml").read_text())
    proxy = await serve(a, **config | {"plugins": [str(guide / name) for name in config["plugins"]]})
    await answer(proxy, True, LONG)
    system, *kept = a.requests[-1].messages
    assert [system, *kept] == [LONG[0], *LONG[-len(kept) :]]
    assert 1 < len(kept) < len(LONG) - 1
    await answer(proxy, False, temperature=1.5)
    proxy.signal(signal.SIGTERM)
    await proxy.exited()
    assert lines(proxy, "titles.txt") == [TEXT.strip()]
    assert (a.requests[-1].body["max_tokens"], a.requests[-1].body.get("temperature")) == (200, None)
    assert [json.loads(line)["backend"] for line in lines(proxy, "usage.jsonl")] == ["a", "a"]
    assert "plugin failed" not in proxy.log


def test_the_guides_listing_is_true(guide):
    assert tasks(guide).stdout == re.search(r"(?s)\$ failwise tasks\n(.*?)```", GUIDE)[1]


async def test_hooks_see_no_credential_and_hold_up_neither_a_request_nor_the_exit(box, serve, tmp_path):
    (plugin := tmp_path / "keyed.py").write_text(KEYED)
    a = await box("omlx", {"m": 4096}, key="backend-secret")
    proxy = await serve(a, plugins=["fw_absent", str(plugin)], compression="keyed", api_keys=["client-secret"])
    for stream in (False, True):
        text, _ = await answer(proxy, stream, LONG, headers={"X-Failwise-Chat-Id": "7"})
        assert (text, len(a.requests[-1].messages)) == (TEXT, 2)
    await eventually(lambda: len(lines(proxy, "hook.jsonl")) == 2)
    table = GUIDE.split("| Field |")[1].split("\n\n")[0]
    documented = re.findall(r"`(\w+)`", "".join(re.findall(r"(?m)^\|[^|]+", table)))
    for line in lines(proxy, "hook.jsonl"):
        fields = json.loads(line)
        assert "secret" not in line
        assert set(fields) == set(documented)
        assert (fields["context_engine"], fields["chat_id"], fields["thread_id"]) == ("keyed", "7", "")
        assert (fields["messages"], fields["assistant_response"]) == (LONG, TEXT)
    assert await proxy.metric("plugin_errors_total", plugin="fw_absent", kind="load") == 1
    assert await proxy.metric("plugin_errors_total", plugin="keyed", kind="hook") >= 1
    proxy.signal(signal.SIGTERM)
    await proxy.exited()
    assert lines(proxy, "shutdown.jsonl") == ['"clone"']


def test_tasks_lists_json_whatever_the_plugins_do(tmp_path):
    assert [task["key"] for task in json.loads(tasks(tmp_path, "--json").stdout)] == ["compression"]
    Path(tmp_path, "noisy.py").write_text(NOISY)
    Path(tmp_path, "broken.py").write_text("raise SystemExit('no licence')")
    Path(tmp_path, "own.yaml").write_text("{plugins: [broken.py, noisy.py], listen: '0.0.0.0:1'}")
    listed = tasks(tmp_path, "--config", "own.yaml", "--json")
    assert listed.returncode == 0
    assert "no licence" in listed.stderr
    assert json.loads(listed.stdout)[1] == {
        "key": "noisy",
        "display_name": "Noisy",
        "description": "Prints.",
        "model": "auto",
        "timeout": 60,
        "extra_body": {"seed": 1},
    }


async def test_an_unknown_engine_stops_the_start(box, serve):
    proxy = await serve(await box(), compression="mine", wait=False)
    assert await proxy.exited() == 2
    assert "the known names are: summarize, trim, off" in proxy.log
    assert "Traceback" not in proxy.log
