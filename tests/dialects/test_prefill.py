from app.simulator import TEXT
from tests.support.chat import QUESTION


async def test_a_prefill_is_continued_on_omlx_too(box, serve):
    messages = [*QUESTION, {"role": "assistant", "content": "The lighthouse"}]
    proxy = await serve(await box("omlx"))
    reply = await proxy.http.post("/v1/messages", json={"model": "m", "max_tokens": 99, "messages": messages})
    assert reply.json()["content"][0]["text"].strip() == TEXT.removeprefix("The lighthouse ")
