from tests.support.chat import conversation


async def test_the_turn_after_a_compaction_comes_from_the_cache(llama, serve):
    proxy = await serve(await llama("-np", 1, window=1024), args=["--log-format", "json"])
    messages = conversation(1300)

    async def ask():
        create = proxy.client.chat.completions.with_raw_response.create
        raw = await create(model="smol", messages=messages, temperature=0, max_tokens=8, timeout=600)
        assert raw.headers["x-failwise-compressed"] == "summarize"
        return raw.parse(), sum(line.get("task") == "compression" for line in proxy.json_log())

    first, calls = await ask()
    messages += [
        {"role": "assistant", "content": first.choices[0].message.content},
        {"role": "user", "content": "Why?"},
    ]
    second, calls_after = await ask()
    cached, computed = second.timings["cache_n"], second.timings["prompt_n"]
    print(f"{cached} of {cached + computed} prompt tokens came from the cache, after {calls} summary calls")
    assert calls_after == calls > 0
    assert cached >= 0.9 * (cached + computed)
