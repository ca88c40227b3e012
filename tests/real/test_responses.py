"""Responses from a real llama-server, through the real OpenAI SDK."""

from openai.types.responses import Response


async def test_a_streamed_answer(llama, serve):
    proxy = await serve(await llama("-np", 1))
    items = [
        {"role": "developer", "content": "Answer in one short sentence."},
        {"role": "user", "content": [{"type": "input_text", "text": "What is the capital of France?"}]},
    ]
    asked = {"model": "smol", "input": items, "temperature": 0, "max_output_tokens": 40, "timeout": 300}
    async with proxy.client.responses.stream(**asked) as stream:
        deltas = [event.delta async for event in stream if event.type == "response.output_text.delta"]
        response = await stream.get_final_response()
    Response.model_validate(response.to_dict(warnings=False))
    assert "Paris" in response.output_text
    assert "".join(deltas) == response.output_text
    assert response.usage.total_tokens == response.usage.input_tokens + response.usage.output_tokens > 20
