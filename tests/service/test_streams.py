"""A stream is held until its first output, and a broken one never passes as whole."""

import asyncio

import openai
import pytest

from tests.support.chat import QUESTION, answer
from tests.support.process import eventually
from tests.support.simulator import TEXT, Abort, CleanEnd, Cut, Frozen, Garbage, MemoryRefusal, SlowPrefill, Stall

NO_RESUME = {"resume": False}


def breaks(after):
    return [Abort(after), Cut(after), CleanEnd(after), CleanEnd(after, done=True), Garbage(after)]


@pytest.mark.parametrize("engine", ["omlx", "llamacpp", "ollama"])
async def test_a_break_before_any_output_is_invisible(box, serve, engine):
    a = await box(engine)
    proxy = await serve(a, retry={"deadline": 10})
    for fault in breaks(after=0):
        a.fail(fault)
        streamed = await proxy.stream()
        assert streamed.whole, (fault, streamed)
        assert (streamed.text, streamed.headers["x-failwise-attempts"]) == (TEXT, "2"), fault
        assert sum("role" in delta for delta in streamed.deltas) == 1, fault


@pytest.mark.parametrize("engine", ["omlx", "llamacpp", "ollama"])
async def test_a_later_break_ends_in_an_error_event(box, serve, engine):
    a = await box(engine)
    proxy = await serve(a, stream=NO_RESUME, timeouts={"silence": 0.5})
    for fault in [*breaks(after=4), Stall(after=4)]:
        a.fail(fault)
        streamed = await proxy.stream()
        assert (len(streamed.errors), streamed.finish_reasons) == (1, []), (fault, streamed)
        assert streamed.text, fault
        assert TEXT.startswith(streamed.text), fault


async def test_the_sdk_raises_on_a_broken_stream(box, serve):
    a = await box("omlx")
    a.fail(Abort(after=2))
    proxy = await serve(a, stream=NO_RESUME)
    stream = await proxy.client.chat.completions.create(model="m", messages=QUESTION, stream=True)
    with pytest.raises(openai.APIError) as raised:
        async for _ in stream:
            pass
    assert raised.value.code == "overloaded"
    assert "context" not in raised.value.message.lower()


@pytest.mark.filterwarnings("ignore:deprecated")  # the SDK says so of this route
async def test_a_broken_text_completion_ends_in_an_error(box, serve):
    a = await box("omlx")
    completions = (await serve(a)).client.completions
    for fault in breaks(after=2):
        a.fail(fault)
        stream = await completions.create(model="m", prompt="Once", stream=True)
        with pytest.raises(openai.APIError) as raised:
            async for chunk in stream:
                assert "[Error" not in chunk.choices[0].text
        assert not isinstance(raised.value, openai.APIConnectionError), fault


async def test_keepalives_are_not_output(box, serve):
    a = await box("omlx")
    a.keepalive = 0.05
    a.fail(SlowPrefill(60))
    response = await (await serve(a, timeouts={"output": 0.5})).chat(stream=True)
    assert response.status_code == 504


async def test_a_prefill_is_no_silence(box, serve):
    a = await box("llamacpp")
    a.fail(SlowPrefill(1))
    _, headers = await answer(await serve(a, timeouts={"silence": 0.3}), True)
    assert headers["x-failwise-attempts"] == "1"


async def test_heartbeats_fill_a_long_wait(box, serve):
    a = await box("llamacpp")
    a.fail(SlowPrefill(1))
    streamed = await (await serve(a, stream={"heartbeat": 0.1})).stream()
    assert streamed.whole
    assert streamed.text == TEXT
    first_output = next(index for index, event in enumerate(streamed.events) if "The" in str(event["choices"]))
    assert first_output >= 3


async def test_after_a_heartbeat_a_failure_is_an_event_but_only_for_streams(box, serve):
    a = await box("omlx")
    a.fail(MemoryRefusal(), times=None)
    proxy = await serve(a, stream={"heartbeat": 0.6})
    streamed = await proxy.stream()
    assert (streamed.status_code, [error["code"] for error in streamed.errors]) == (200, ["overloaded"])
    assert (await proxy.chat()).status_code == 503


async def test_text_flows_before_the_end_and_a_hang_up_frees_the_box(box, serve):
    a = await box("llamacpp")
    a.fail(Stall(after=6))
    proxy = await serve(a)
    async with await proxy.client.chat.completions.create(model="m", messages=QUESTION, stream=True) as stream:
        async for chunk in stream:
            if chunk.choices[0].delta.content:
                break
        assert a.active == 1
    await eventually(lambda: a.requests[0].hung_up)
    await eventually(lambda: proxy.metric("requests_total", outcome="cancelled"))
    assert await proxy.metric("failures_total") == 0


@pytest.mark.parametrize("stream", [False, True])
async def test_a_hang_up_before_any_output_frees_the_box(box, serve, stream):
    a = await box()
    a.fail(Frozen())
    proxy = await serve(a)
    pending = asyncio.create_task(proxy.chat(stream=stream))
    await eventually(lambda: a.active)
    pending.cancel()
    await eventually(lambda: a.requests[0].hung_up)
    await eventually(lambda: proxy.metric("requests_total", outcome="cancelled"))
    assert len(a.requests) == 1
