"""Real llama-servers on one side, the real OpenAI SDK on the other."""

from app.config import Config
from app.fleet.fleet import Fleet
from tests.support.chat import chat_request, conversation

CAPITAL = [{"role": "user", "content": "What is the capital of France?"}]


async def ask(proxy, messages, max_tokens=16, **fields):
    create = proxy.client.chat.completions.with_raw_response.create
    return await create(model="smol", messages=messages, temperature=0, max_tokens=max_tokens, timeout=300, **fields)


async def test_a_killed_server_is_passed_over(llama, serve):
    first, second = await llama(), await llama()
    # So that a request, and not a probe, finds it dead.
    proxy = await serve(first, second, models={"smol": {"balance": "ordered"}}, health={"interval": 600})
    assert (await ask(proxy, CAPITAL)).headers["x-failwise-backend"] == "a"
    await first.kill()

    raw = await ask(proxy, CAPITAL, stream=True)
    assert (raw.headers["x-failwise-backend"], raw.headers["x-failwise-attempts"]) == ("b", "2")
    assert "Paris" in "".join([choice.delta.content or "" async for chunk in raw.parse() for choice in chunk.choices])


async def test_a_real_overflow_is_answered(llama, serve):
    server = await llama("-np", 1, window=1024)
    messages = conversation(2000)[:-1] + CAPITAL
    direct = await server.http.post("/v1/chat/completions", json={"messages": messages})
    assert direct.json()["error"]["type"] == "exceed_context_size_error"

    raw = await ask(await serve(server, compression={"engine": "trim"}), messages)
    assert "x-failwise-compressed" in raw.headers
    assert raw.parse().choices[0].message.content


async def test_a_full_kv_pool_shortens_nothing(llama, serve):
    server = await llama(window=256)  # by default the four slots share these 256 tokens
    proxy = await serve(server, compression={"engine": "trim"}, retry={"backoff": 0.2, "deadline": 60})
    # The prompts differ from the first word, so that no slot can share another's tokens.
    theirs, ours = ([{"role": "user", "content": f"{name}: " + "one two three " * 35}] for name in ("Ann", "Bob"))
    size = await prompt_tokens(server, ours)
    assert 128 < size < 200

    # Someone who goes past the proxy holds over half of the pool, and keeps generating.
    hog = {"messages": theirs, "stream": True, "ignore_eos": True}
    async with server.http.stream("POST", "/v1/chat/completions", json=hog):
        raw = await ask(proxy, ours, max_tokens=8)
    assert raw.parse().usage.prompt_tokens == size
    assert "x-failwise-compressed" not in raw.headers
    assert await proxy.metric("failures_total", reason="overloaded", cause="memory_ceiling") >= 1


async def prompt_tokens(server, messages):
    prompt = (await server.http.post("/apply-template", json={"messages": messages})).json()["prompt"]
    return len((await server.http.post("/tokenize", json={"content": prompt})).json()["tokens"])


async def test_a_models_window_is_kept_to_by_count_and_not_by_estimate(llama, serve):
    server = await llama()
    messages = conversation(600)[:-1] + CAPITAL
    size = await prompt_tokens(server, messages)
    models = {"smol": {"context_window": size + 40}, "tight": {"targets": ["a/smol"], "context_window": size - 40}}
    proxy = await serve(server, models=models, compression={"engine": "trim"})
    assert "x-failwise-compressed" not in (await ask(proxy, messages)).headers
    assert "x-failwise-compressed" in (await proxy.chat(messages, "tight", max_tokens=1)).headers


async def test_a_whole_prompt_is_counted_exactly(llama):
    server, request = await llama(), chat_request(conversation(600))
    fleet = Fleet(Config.model_validate({"backends": {"a": server.url}}))
    await fleet.backends["a"].probe()
    token_ratio = await fleet.backends["a"].measure("smol", request, 60)
    await fleet.aclose()
    reply = await server.http.post("/v1/chat/completions", json={**request.body, "max_tokens": 1})
    assert round(token_ratio * request.estimated_tokens) == reply.json()["usage"]["prompt_tokens"]
