"""What holds with no settings: the default state file, the cap, and a compaction under a system prompt that changes."""

import asyncio
import contextlib
import os
import random
import signal
import sqlite3
import stat
import zlib
from pathlib import Path

import httpx
import pytest

from app.store.opening import default_state_file
from tests.support.chat import answer, conversation, error
from tests.support.process import eventually
from tests.support.proxy import backend
from tests.support.simulator import Answer, Cut, EmptyTurn, Frozen, Loop, MemoryRefusal, SlowPrefill


async def restart(proxy, how=signal.SIGTERM):
    proxy.signal(how)
    await proxy.exited()
    await proxy.start()


@pytest.mark.parametrize(
    ("variables", "folder"),
    [
        ({"XDG_STATE_HOME": "/x", "STATE_DIRECTORY": "/var/lib/f"}, "/x/failwise"),
        ({"XDG_STATE_HOME": "", "STATE_DIRECTORY": "/var/lib/f:/other"}, "/var/lib/f"),
    ],
)
def test_where_the_file_is(monkeypatch, variables, folder):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert default_state_file(8400) == Path(folder, "state-8400.db")


async def test_the_file_is_private_and_holds_no_word_of_a_conversation_that_was_shortened(box, serve):
    a = await box("llamacpp", {"m": 4096}, answer=Answer("The harbour's tide tables were checked, in Query 0001."))
    a.fail(error(500, "failed on: The tide tables for the northern harbour were checked again"))
    proxy = await serve(a)
    assert (await answer(proxy, False, conversation(9000)))[1]["x-failwise-compressed"]
    proxy.signal(signal.SIGTERM)
    await proxy.exited()
    file = default_state_file(proxy.port)
    with contextlib.closing(sqlite3.connect(file)) as db:
        values = [value for table in ("entries", "records") for (value,) in db.execute(f"SELECT value FROM {table}")]
    plain = [zlib.decompress(value) if value.startswith(b"x") else value for value in values]
    assert any(b'"recovered"' in value for value in plain)
    assert not any(b"harbour" in each for each in (*plain, *(path.read_bytes() for path in file.parent.iterdir())))
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


@pytest.mark.parametrize("state", ["memory", False])
async def test_memory_keeps_nothing_on_disk(box, serve, state):
    await answer(await serve(await box(), state=state), False)
    assert not Path(os.environ["XDG_STATE_HOME"]).exists()


async def test_a_file_that_cannot_be_used_closes_only_capped_backends(box, serve):
    Path(os.environ["XDG_STATE_HOME"]).write_text("a file, where a folder should be")
    own, cloud = await box(), await box(models={"paid": 8192})
    proxy = await serve(own, backends={"cloud": backend(cloud, paid={"daily_tokens": 10**6})})
    assert [(await proxy.chat(model=name)).status_code for name in ("m", "paid")] == [200, 503]
    assert "the state file is unusable" in proxy.log


async def test_after_a_restart_each_key_finds_only_its_own_failed_requests(box, serve):
    async def ids_seen_by(key, **query):
        found = await proxy.http.get("/status", params=query, headers={"Authorization": f"Bearer {key}"})
        return [each["id"] for each in found.json()["requests"]]

    a = await box("omlx")
    a.fail(MemoryRefusal(), times=None)
    proxy = await serve(a, api_keys={"ann": "anns-key", "bob": "bobs-key", "ops": {"key": "ops-key", "admin": True}})
    failed = (await proxy.chat()).headers["x-request-id"]
    await restart(proxy)
    for query in ({}, {"request_id": failed}):
        assert [await ids_seen_by(key, **query) for key in ("anns-key", "bobs-key", "ops-key")] == [
            [failed],
            [],
            [failed],
        ]


async def test_a_compaction_serves_under_a_new_system_prompt_but_a_much_shorter_one_may_fit_whole(box, serve):
    a = await box("llamacpp", {"m": 4096})
    proxy = await serve(a)
    turns = conversation(3400)[1:]

    async def ask(instructions):
        a.requests.clear()
        _, headers = await answer(proxy, False, [{"role": "system", "content": instructions}, *turns])
        assert a.requests[-1].messages[0]["content"] == instructions
        return len(a.requests), "x-failwise-compressed" in headers

    house = "The hall lamp is on. " * 200
    assert (await ask(f"It is 09:00. {house}"))[1]
    assert await ask(f"It is 9:01. {house}") == (1, True)
    assert await ask("It is 9:02.") == (1, False)


@pytest.mark.parametrize("headers", [{}, {"x-failwise-guards": "off"}], ids=["a short stream", "one piece"])
async def test_a_box_that_tells_no_slots_is_filled_by_answers_that_come_at_once(box, serve, headers):
    a = await box("ollama", answer=Answer("Yes."))
    a.slots = asyncio.Semaphore(8)
    a.fail(SlowPrefill(0.3), times=None)
    proxy = await serve(a)
    await asyncio.gather(*(proxy.chat(headers=headers) for _ in range(30)))
    assert a.peak == 8


CAP = 40_000
LARGEST_PROMPT = 900  # tokens, as the provider counts them


@pytest.mark.parametrize("seed", [1, 2])
async def test_the_provider_never_bills_more_than_the_cap(box, serve, seed):
    """It bills a request's prompt and its whole limit, whatever becomes of the answer, and counts densely."""
    draw = random.Random(seed)
    cloud = await box(answer=lambda request: Answer([" word" + str(n) for n in range(request.body["max_tokens"])]))
    cloud.chars_per_token = 2.0
    cloud.pace = 0.0005
    for fault in draw.choices([Cut(20), Loop(), EmptyTurn(), Frozen(), None, None], k=60):
        cloud.fail(fault)
    proxy = await serve(backends={"cloud": backend(cloud, paid={"daily_tokens": CAP})})

    async def ask():
        fields = {"stream": draw.random() < 0.5, "max_tokens": draw.choice([100, 300])}
        with contextlib.suppress(httpx.TransportError, TimeoutError):
            return await asyncio.wait_for(proxy.chat(conversation(400), **fields), draw.choice([0.05, 0.3, 1]))

    for _ in range(3):
        burst = asyncio.gather(*(ask() for _ in range(12)))
        await asyncio.sleep(draw.random() / 2)
        await restart(proxy, signal.SIGKILL)
        await burst
    while "daily-cap" not in proxy.log:
        await asyncio.gather(*(ask() for _ in range(12)))
    await eventually(lambda: not cloud.active)
    billed = sum(request.tokens + request.body["max_tokens"] for request in cloud.requests)
    assert max(request.tokens for request in cloud.requests) <= LARGEST_PROMPT
    assert CAP / 4 < billed <= CAP + LARGEST_PROMPT
