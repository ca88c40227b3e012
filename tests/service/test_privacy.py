"""A refusal may quote anything that the backend was sent, and none of that may be kept."""

from tests.support.chat import conversation, error
from tests.support.simulator import Answer, Cut


async def shown_by(proxy):
    return proxy.log + (await proxy.http.get("/status")).text


async def test_a_refusal_that_quotes_the_answer_so_far_is_masked(box, serve):
    said = "the vault opens with tangerine walrus and nothing else will do at all"
    a = await box("omlx", answer=lambda request: Answer(said))
    a.fail(Cut(after=10))
    a.fail(error(400, f"cannot go on from {said[:40]}"), times=None)
    proxy = await serve(a)
    assert "tangerine" in (await proxy.stream()).text
    assert "cannot go on" in proxy.log
    assert "tangerine" not in await shown_by(proxy)


async def test_a_refusal_that_quotes_a_summary_is_masked(box, serve):
    summary = "They checked the tide tables for the northern harbour, with a tangerine walrus."
    a = await box("llamacpp", {"m": 4096}, answer=lambda request: Answer(summary))
    proxy = await serve(a)
    await proxy.chat(conversation(6000))
    a.fail(error(400, f"cannot render {summary[-40:]}"), times=None)
    await proxy.chat(conversation(6000))
    assert "tangerine" in str(a.requests[-1].messages)
    assert "tangerine" not in await shown_by(proxy)
