"""Anthropic's SDK gets its answers from a real llama-server."""

import anthropic


async def test_an_answer_its_cached_tokens_and_a_prefill(llama, serve):
    proxy = await serve(await llama())
    turns = [{"role": "user", "content": "Count from one to twenty in words."}]
    request = {"model": "smol", "max_tokens": 8, "system": "Be exact.", "extra_body": {"temperature": 0}}
    http = anthropic.DefaultAsyncHttpxClient(trust_env=False)
    async with anthropic.AsyncAnthropic(base_url=proxy.url, api_key="any", max_retries=0, http_client=http) as client:
        first = await client.messages.create(messages=turns, **request)
        async with client.messages.stream(messages=turns, **request) as stream:
            second = await stream.get_final_message()
        begun = {"role": "assistant", "content": "one, two, three, four,"}
        continued = await client.messages.create(messages=[*turns, begun], **request)
    for message in (first, second):
        assert message.content[0].text.strip()
        assert (message.stop_reason, message.usage.output_tokens) == ("max_tokens", 8)
    assert second.usage.cache_read_input_tokens > 0
    assert second.usage.input_tokens + second.usage.cache_read_input_tokens == first.usage.input_tokens
    assert continued.content[0].text.startswith(" five")
