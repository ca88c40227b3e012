"""What is learned, against real llama-servers. Run with -s to see the figures."""

import asyncio
import itertools

from tests.support.llama import model_path
from tests.support.process import eventually
from tests.support.proxy import backend

NAMES = ["Ann", "Bob", "Cem", "Dev", "Eva", "Fay", "Gus", "Hal"]
CHAT = "/v1/chat/completions"
PATIENT = {"backoff": 0.2, "deadline": 120}


def prompt(name, repeats):
    """They differ from the first word, so that no slot can share another's tokens."""
    return [{"role": "user", "content": f"{name}: " + "one two three " * repeats}]


def ask(server, messages, model="smol", **fields):
    body = {"model": model, "messages": messages, "max_tokens": 8, "temperature": 0, **fields}
    return server.http.post(CHAT, json=body, timeout=600)


async def test_requests_that_fill_the_shared_cache_take_turns(llama, serve):
    server = await llama(window=256)
    direct = await asyncio.gather(*(ask(server, prompt(name, 35)) for name in NAMES))
    proxy = await serve(server, retry=PATIENT)
    replies = await asyncio.gather(*(ask(proxy, prompt(name.upper(), 35)) for name in NAMES))
    alone = sum(reply.status_code == 200 for reply in direct)
    print(f"answered: {alone} of 8 direct, {sum(reply.status_code == 200 for reply in replies)} of 8 through failwise")
    assert alone < 8
    assert all(reply.json()["usage"]["prompt_tokens"] > 128 for reply in replies)
    assert not any("x-failwise-compressed" in reply.headers for reply in replies)


async def cached_share(servers, names):
    """Five conversations of four turns, each turn of all five sent at once."""
    chats, cached, total = [prompt(name, 10) for name in names], 0, 0
    for turn in range(4):
        replies = await asyncio.gather(*(ask(next(servers), chat, max_tokens=2) for chat in chats))
        for chat, reply in zip(chats, (reply.json() for reply in replies), strict=True):
            cached += reply["usage"]["prompt_tokens_details"]["cached_tokens"]
            total += reply["usage"]["prompt_tokens"]
            chat += [reply["choices"][0]["message"], {"role": "user", "content": f"{turn}: " + "four five " * 10}]
    return cached / total


async def test_conversations_stay_with_their_cache(llama, serve):
    first, second = await llama("-np", 5, window=5120), await llama("-np", 5, window=5120)
    in_turn = await cached_share(itertools.cycle([first, second]), NAMES[:5])
    for server in (first, second):
        await server.kill()
        await server.start()
    proxy = await serve(first, second, args=["--log-format", "json"])
    ours = await cached_share(itertools.repeat(proxy), NAMES[:5])
    print(f"prompt tokens from the cache: {ours:.0%} through failwise, {in_turn:.0%} by round robin")
    assert {line["backend"] for line in proxy.json_log() if line["event"] == "attempt"} == {"a", "b"}
    assert ours > in_turn + 0.1


async def test_a_router_is_discovered_without_loading_and_made_to_evict(llama, serve, tmp_path):
    for name in ("smol", "idle"):
        (tmp_path / f"{name}.gguf").symlink_to(model_path())
    router = await llama("--models-dir", tmp_path, window=256, router=True)

    async def loaded():
        models = (await router.http.get("/models")).json()["data"]
        return {model["id"] for model in models if model["status"]["value"] != "unloaded"}

    proxy = await serve(backends={"a": backend(router, evict_idle=True)}, retry=PATIENT)
    assert {model.id async for model in proxy.client.models.list()} == {"smol", "idle"}
    await asyncio.sleep(1)  # several probes
    assert await loaded() == set()

    assert (await ask(router, prompt("Ann", 1), "idle")).status_code == 200
    # Someone who goes past the proxy fills the cache, which is a real memory ceiling for our request.
    hog = {"model": "smol", "messages": prompt("Bob", 35), "stream": True, "ignore_eos": True}
    async with router.http.stream("POST", CHAT, json=hog):
        assert (await ask(proxy, prompt("Cem", 35))).status_code == 200
    assert await proxy.metric("recoveries_total", action="evict") == 1
    assert await eventually(loaded) == {"smol"}
