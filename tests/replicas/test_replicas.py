"""Two real proxies on a real store, and real nginx in front of them."""

import asyncio
import contextlib
import itertools
import json
import signal
import sys
import time

from app.store.memory import unpacked
from app.store.opening import open_store
from tests.deploy.parts import DEPLOY, program
from tests.service.test_cached_summary import NOTES
from tests.support.chat import QUESTION, Streamed, conversation
from tests.support.process import ROOT, Server, eventually, free_port
from tests.support.simulator import TEXT, Answer, MemoryRefusal, Stall

LONG = conversation(6000)
NEXT_TURN = [{"role": "assistant", "content": "She climbed."}, {"role": "user", "content": "And then?"}]


async def replicas(serve, redis, *boxes, **config):
    return await asyncio.gather(*(serve(*boxes, state=redis.state, **config) for _ in range(2)))


def stored(redis, kind):
    return eventually(lambda: redis.client.keys(f"failwise:v1:{kind}:*"))


@contextlib.asynccontextmanager
async def load_on(*servers):
    """Clients that ask without pause. Gives their answers, each of which must be whole."""
    answers, stopping, numbers = [], asyncio.Event(), itertools.count()

    async def client(server):
        while not stopping.is_set():
            messages = [{"role": "user", "content": f"Question {next(numbers)}"}]
            body = {"model": "m", "messages": messages, "stream": True}
            answers.append(Streamed(await server.http.post("/v1/chat/completions", json=body)))

    async with asyncio.TaskGroup() as clients:
        for server in servers * (6 // len(servers)):
            clients.create_task(client(server))
        yield answers
        stopping.set()
    assert [each for each in answers if not each.whole or each.text != TEXT] == []


async def some_more(answers):
    enough = len(answers) + 18
    await eventually(lambda: len(answers) >= enough)


async def test_a_compaction_made_on_one_replica_is_reused_by_the_other(box, serve, redis):
    summaries = itertools.count()  # each differs, so a second one could not pass for the first
    a = await box("llamacpp", {"m": 3000}, answer=lambda _: Answer(f"Summary {next(summaries)}: {NOTES}"))
    one, other = await replicas(serve, redis, a, api_keys=["a-client-key"])
    await one.chat(LONG)
    await stored(redis, "lengths")
    sent, before = a.requests[-1].messages, len(a.requests)
    assert "Summary" in str(sent)

    assert (await other.chat(LONG + NEXT_TURN)).headers["x-failwise-compressed"] == "summarize"
    assert [json.dumps(request.messages) for request in a.requests[before:]] == [json.dumps(sent + NEXT_TURN)]

    await stored(redis, "record")
    for key in await redis.client.keys():
        assert key.startswith(b"failwise:v1:")
        assert await redis.client.ttl(key) > 0
        kind = key.split(b":")[2]
        if kind not in (b"counters", b"batch", b"records"):
            value = unpacked(await redis.client.get(key))
            assert kind == b"record" or json.loads(value).keys() == {"value", "until", "crc32"}
            assert b"a-client-key" not in key + value


async def test_a_wall_and_a_cache_learned_on_one_replica_steer_the_other(box, serve, redis):
    a, b = await box("omlx"), await box("omlx")
    a.fail(MemoryRefusal())
    one, other = await replicas(serve, redis, a, b)
    chat = {"x-failwise-conversation-id": "x"}
    await one.chat(conversation(3000), headers=chat)
    await stored(redis, "home")

    async def asked(*args, **fields):
        headers = (await other.chat(*args, **fields)).headers
        return headers["x-failwise-backend"], headers["x-failwise-attempts"]

    assert await asked(conversation(4000)) == ("b", "1")
    assert await asked(QUESTION, headers=chat) == ("b", "1")
    assert await asked(QUESTION) == ("a", "1")


async def test_no_request_fails_while_the_store_is_killed_frozen_and_restarted(box, serve, redis):
    a = await box("omlx")
    a.pace = 0.005
    one, other = await replicas(serve, redis, a, await box("llamacpp"))

    async def both_see(is_up):
        async def agree():
            return await one.metric("state_up") == await other.metric("state_up") == is_up

        await eventually(agree)
        await some_more(answers)

    async with load_on(one, other) as answers:
        await both_see(1)
        outages = one.log.count("shared state is unavailable")
        await redis.kill()
        await both_see(0)
        assert one.log.count("shared state is unavailable") == outages + 1
        await redis.start()
        await both_see(1)
        redis.signal(signal.SIGSTOP)
        await both_see(0)
        redis.signal(signal.SIGCONT)
        await both_see(1)
        await redis.client.flushall()
        await stored(redis, "home")
    print(f"{len(answers)} answers, all whole")
    shown = one.log + (await one.http.get("/status")).text + (await one.http.get("/metrics")).text
    assert "state-pass" not in shown


async def nginx_before(folder, one, other):
    """With the config in deploy/, changed only in its addresses and folders."""
    port, text = free_port(), (DEPLOY / "replicas/nginx.conf").read_text()
    paths = "".join(
        f"{kind}_temp_path {folder}/{kind}; " for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    for theirs, ours in {
        "failwise-1:8400": f"127.0.0.1:{one.port}",
        "failwise-2:8400": f"127.0.0.1:{other.port}",
        "listen 8400": f"listen 127.0.0.1:{port}",
        "http {": "http { " + paths,
    }.items():
        assert theirs in text
        text = text.replace(theirs, ours)
    (folder / "nginx.conf").write_text(text)
    settings = f"daemon off; master_process off; pid {folder}/nginx.pid;"
    command = [program("nginx"), "-e", "stderr", "-c", folder / "nginx.conf", "-g", settings]
    return await Server(command, port, folder / "nginx.log").start()


async def test_behind_nginx_streams_flow_and_a_replica_can_stop_under_load(box, serve, redis, tmp_path):
    a = await box("llamacpp")
    a.pace = 0.01
    one, other = await replicas(serve, redis, a)
    async with contextlib.AsyncExitStack() as stack:
        nginx = await nginx_before(tmp_path, one, other)
        stack.push_async_callback(nginx.close)

        a.fail(Stall(5))
        body = {"model": "m", "messages": QUESTION, "stream": True}
        async with nginx.http.stream("POST", "/v1/chat/completions", json=body, timeout=10) as stalled:
            assert await anext(line async for line in stalled.aiter_lines() if "lighthouse" in line)

        async with load_on(nginx) as answers:
            await some_more(answers)
            await eventually(lambda: one.metric("backend_running"))
            one.signal(signal.SIGTERM)
            assert await one.exited() == 0
            await some_more(answers)
    print(f"{len(answers)} answers, all whole")


async def test_without_the_extra_the_start_fails_with_the_command_that_installs_it(box, serve):
    without = "import sys, app.cli; sys.modules['valkey'] = None; sys.exit(app.cli.main())"
    command, env = [sys.executable, "-c", without], {"PYTHONPATH": str(ROOT)}
    proxy = await serve(await box(), state="redis://:secret@127.0.0.1:1", command=command, env=env, wait=False)
    assert await proxy.exited() == 2
    assert "pipx install --force '.[valkey]'" in proxy.log
    assert "Traceback" not in proxy.log


async def test_absurd_numbers_in_the_store_are_ignored(box, serve, redis):
    a = await box()
    writer = open_store(redis.state, time.monotonic)
    writer.put(f"wall:{a.url} m", b"9" * 400, 60)
    await stored(redis, "wall")
    await writer.aclose()
    proxy = await serve(a, state=redis.state)
    assert ((await proxy.chat()).status_code, await proxy.metric("memory_wall_tokens")) == (200, 0)
