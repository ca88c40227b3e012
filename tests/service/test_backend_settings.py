"""What an operator can say of a backend, and a prefill that tells its progress."""

import asyncio

import pytest

from tests.support.chat import answer, conversation, error
from tests.support.proxy import backend
from tests.support.simulator import TEXT, Reply
from tests.support.wire import STOP, event, said

SSE = {"Content-Type": "text/event-stream"}


async def test_its_headers_are_sent_and_masked(box, serve):
    a = await box()
    a.fail(error(503, "nothing is free for gateway-secret"))
    proxy = await serve(backends={"a": backend(a, headers={"X-Gateway": "Token gateway-secret"})})
    await proxy.chat()
    assert {each.headers["x-gateway"] for each in (*a.requests, *a.probes)} == {"Token gateway-secret"}
    assert ("nothing is free" in proxy.log, "gateway-secret" in proxy.log) == (True, False)


@pytest.mark.parametrize("continues", [True, False])
async def test_an_operator_says_whether_it_continues(box, serve, continues):
    a = await box("llamacpp")
    a.fail(Reply(200, said("The", " lighthouse", " keeper"), SSE))
    proxy = await serve(backends={"a": backend(a, engine="generic" if continues else "auto", continues=continues)})
    streamed = await proxy.stream()
    assert (streamed.whole, streamed.text == TEXT) == (continues, continues)


@pytest.mark.parametrize(("tokens", "is_shortened"), [(3700, False), (4400, True)])
async def test_a_window_is_kept_with_leeway_where_nothing_counts(box, serve, tokens, is_shortened):
    a = await box("generic", {"m": 10**6})
    proxy = await serve(backends={"a": backend(a, context_window=4096)}, compression="trim")
    assert ("x-failwise-compressed" in (await proxy.chat(conversation(tokens))).headers) == is_shortened


@pytest.mark.parametrize("step", [100, 0])
async def test_a_prefill_is_timed_out_only_when_it_stands_still(box, serve, step):
    async def prefill():
        for done in range(8):
            progress = {"total": 999, "cache": 0, "processed": 1 + done * step}
            yield event({"choices": [{"delta": {}}], "prompt_progress": progress})
            await asyncio.sleep(0.3)
        yield said("Late.") + STOP

    a, b = await box("llamacpp"), await box("llamacpp")
    a.fail(Reply(200, prefill, SSE))
    assert (await answer(await serve(a, b, timeouts={"output": 1.2}), True))[0] == ("Late." if step else TEXT)
    assert a.requests[0].body["return_progress"] is True
