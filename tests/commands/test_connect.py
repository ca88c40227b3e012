import asyncio
import json
import logging
import os
import re
import shlex
import subprocess
import sys
import tomllib

import pytest
import yaml

from app.cli import main
from tests.support.process import clean_environment, free_port
from tests.support.proxy import backend
from tests.support.simulator import TEXT

URL, KEY = "http://127.0.0.1:8411", "the-clients-secret"


@pytest.fixture
def connect(monkeypatch, tmp_path, capsys):
    """await connect(*args, **config) -> the exit status, stdout and stderr."""
    (folder := tmp_path / "here").mkdir()
    monkeypatch.chdir(folder)
    for name in os.environ.keys() - clean_environment().keys():
        monkeypatch.delenv(name)
    monkeypatch.setattr(logging.root, "handlers", [])

    async def run(*args, **config):
        if config:
            (folder / "failwise.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        status = await asyncio.to_thread(main, ["connect", *args])
        assert set(os.listdir(folder)) <= {"failwise.yaml"}
        return status, *capsys.readouterr()

    return run


def parsed(output):
    """Every part, read by its real parser, as one mapping."""
    settings = {}
    for where, text in re.findall(r"(?ms)^# (.*?)\n(.*?)(?=^# |\Z)", output):
        if where.endswith("shell"):
            shown = subprocess.check_output(["sh", "-ec", f"{text}\nenv"], env={"FAILWISE_KEY": KEY}, text=True)
            settings |= dict(line.split("=", 1) for line in shown.splitlines())
        else:
            settings |= tomllib.loads(text) if where.endswith(".toml") else json.loads(text)
    return settings


NAME = 'it\'s "$(my)" \\ modèle'
EXPECTED = {
    "codex": {
        ("model",): NAME,
        ("model_context_window",): 20000,
        ("model_providers", "failwise", "base_url"): f"{URL}/v1",
        ("model_providers", "failwise", "env_key"): "FAILWISE_KEY",
        ("model_providers", "failwise", "stream_idle_timeout_ms"): 230000,
    },
    "claude-code": {
        ("ANTHROPIC_BASE_URL",): URL,
        ("ANTHROPIC_MODEL",): NAME,
        ("ANTHROPIC_AUTH_TOKEN",): KEY,
        ("CLAUDE_CODE_MAX_CONTEXT_TOKENS",): "20000",
        ("API_TIMEOUT_MS",): "230000",
    },
    "opencode": {
        ("model",): f"failwise/{NAME}",
        ("provider", "failwise", "options", "baseURL"): f"{URL}/v1",
        ("provider", "failwise", "models", NAME, "limit"): {"context": 20000, "output": 5000},
        ("provider", "failwise", "models", "m", "limit", "context"): 32768,
    },
    "pi": {
        ("defaultModel",): NAME,
        ("providers", "failwise", "models", 0): {"id": NAME, "contextWindow": 20000, "maxTokens": 5000},
        ("retry", "provider", "timeoutMs"): 230000,
    },
    "aider": {
        ("OPENAI_API_BASE",): f"{URL}/v1",
        ("AIDER_MODEL",): f"openai/{NAME}",
        ("AIDER_TIMEOUT",): "230",
        (f"openai/{NAME}", "max_input_tokens"): 20000,
    },
    "open-webui": {("OPENAI_API_BASE_URL",): f"{URL}/v1", ("OPENAI_API_KEY",): KEY, ("DEFAULT_MODELS",): NAME},
}


@pytest.mark.parametrize("client", EXPECTED)
async def test_the_settings_parse_and_hold_this_setup(box, connect, client):
    a = await box("omlx", {"m": 32768}, key="the-boxes-secret")
    status, out, err = await connect(
        client,
        listen="0.0.0.0:8411",
        api_keys=[KEY],
        state="state.db",
        backends={"a": backend(a)},
        models={NAME: {"targets": ["a/m"], "context_window": 20000}},
        timeouts={"output": 100},
        retry={"deadline": 30},
    )
    assert (status, "secret" in out + err, "FAILWISE_KEY" in err, a.requests) == (0, False, True, [])
    settings = parsed(out)
    for path, expected in EXPECTED[client].items():
        value = settings
        for step in path:
            value = value[step]
        assert value == expected


@pytest.mark.parametrize("keys", [[], [KEY]])
@pytest.mark.parametrize("client", ["anthropic", "ollama", "openai"])
async def test_a_script_made_from_a_running_failwise_gets_an_answer(box, serve, connect, monkeypatch, client, keys):
    proxy = await serve(await box("omlx", {"coder": 8192}), api_keys=keys)
    if keys:
        status, _, err = await connect(client, "--listen", proxy.url)
        assert (status, "set FAILWISE_KEY" in err) == (2, True)
        monkeypatch.setenv("FAILWISE_KEY", KEY)
    _, script, _ = await connect(client, "--listen", proxy.url)
    assert KEY not in script
    environment = {"FAILWISE_KEY": KEY} if keys else {}
    command = [sys.executable, "-c", script[script.index("# In Python") :]]
    assert await asyncio.to_thread(subprocess.check_output, command, env=environment, text=True) == f"{TEXT}\n"


async def test_home_assistant_is_given_a_name_that_the_tags_list(box, serve, connect):
    proxy = await serve(await box("omlx", {"coder": 8192}))
    _, out, _ = await connect("home-assistant", "--listen", proxy.url)
    [tag] = (await proxy.http.get("/api/tags")).json()["models"]
    assert out.splitlines()[1:] == [f"URL: {proxy.url}", f"Model: {tag['model']}"]


async def test_a_name_stays_a_string_in_javascript_and_in_a_command(box, connect):
    config = {"backends": {"a": backend(await box())}, "models": {NAME: "a/m"}}
    assert json.loads(re.search(r"failwise\((.*)\), prompt", (await connect("ai-sdk", **config))[1])[1]) == NAME
    assert shlex.split((await connect("ollama", **config))[1].splitlines()[1])[1:] == ["ollama", "run", NAME]


async def test_the_model_is_chosen_among_those_found_nearby(box, connect, usual_ports):
    usual_ports(await box("omlx", {"an-embedder": 512, "{file:x}": 512, "big": 65536, "small": 4096}))
    args = ("codex", "--listen", str(free_port()))
    assert parsed((await connect(*args))[1])["model"] == "big"
    assert parsed((await connect(*args, "--model", "small"))[1])["model_context_window"] == 4096
    status, out, err = await connect(*args, "--model", "tiny")
    assert (status, out, "none named 'tiny' among an-embedder, big, small" in err) == (2, "", True)


async def test_what_is_not_known_is_said_and_not_made_up(connect):
    off = {"off": f"127.0.0.1:{free_port()}"}
    status, _, err = await connect("codex", backends=off)
    assert (status, "no model to offer; the backend off is not up" in err) == (2, True)
    status, out, err = await connect("codex", backends=off, models={"m": "off/m"})
    assert (status, "model_context_window" in out, "window of m is not known" in err) == (0, False, True)
    status, _, err = await connect("codex", "--listen", "0")
    assert (status, "port 0" in err) == (2, True)


async def test_a_misspelt_target_is_named(box, connect):
    a = await box("omlx", {"qwen": 8192})
    status, _, notes = await connect("codex", backends={"a": backend(a)}, models={"coder": {"targets": ["a/qwne"]}})
    assert (status, re.findall(r"(\S+) cannot be used", notes)) == (0, ["a/qwne"])
