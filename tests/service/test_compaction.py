"""Summaries and remembered compactions, through the proxy."""

import asyncio

import pytest

from tests.support.chat import QUESTION, conversation
from tests.support.simulator import Answer, Frozen, MemoryRefusal

LONG = conversation(6000)
NEXT_TURN = [{"role": "assistant", "content": "She climbed."}, {"role": "user", "content": "And then?"}]


def is_summary(request):
    return request.body.get("temperature") != 0.5


def summaries(box):
    return [request for request in box.requests if is_summary(request)]


def says(request):
    return Answer("The tide tables for the northern harbour are right.") if is_summary(request) else Answer()


async def test_later_turns_pay_nothing_more(box, serve):
    a = await box("llamacpp", {"m": 3000}, answer=says)
    proxy = await serve(a, api_keys=["one", "two"])
    first, racing = await asyncio.gather(*(proxy.chat(LONG, temperature=0.5) for _ in range(2)))
    sent, calls = a.requests[-1], len(summaries(a))
    assert first.headers["x-failwise-compressed"] == racing.headers["x-failwise-compressed"] == "summarize"
    assert "The tide tables for the northern harbour are right." in str(sent.messages)
    assert first.json()["usage"]["prompt_tokens"] == pytest.approx(a.requests[0].tokens, rel=0.03)
    assert len({str(request.messages) for request in summaries(a)}) == calls, "the race made it twice"

    later = await proxy.chat(LONG + NEXT_TURN, temperature=0.5)
    assert (later.headers["x-failwise-attempts"], len(summaries(a))) == ("1", calls)
    assert a.requests[-1].messages == sent.messages + NEXT_TURN

    await proxy.chat(LONG, temperature=0.5, headers={"Authorization": "Bearer two"})
    assert len(summaries(a)) == 2 * calls
    assert await proxy.metric("requests_total") == 4


async def test_a_conversation_that_keeps_growing_is_shortened_again_and_keeps_its_ids(box, serve):
    a = await box("omlx", {"m": 3000}, answer=says)
    proxy, messages = await serve(a), [{"role": "user", "content": "My booking is JG7FMM."}, *LONG[2:]]
    for _ in range(12):
        messages = [*messages, *LONG[2:7], *QUESTION]
        assert (await proxy.chat(messages, temperature=0.5)).status_code == 200
        assert "JG7FMM" in str(a.requests[-1].messages)
    assert 2 <= await proxy.metric("recoveries_total", action="compress") <= 6


@pytest.mark.parametrize("fault", [MemoryRefusal(), Frozen()])
async def test_a_failing_summariser_gives_way_to_a_digest(box, serve, fault):
    a, spare = await box("llamacpp", {"m": 3000}), await box("llamacpp", {"n": 99999})
    a.fail(fault, times=None, when=is_summary)
    models = {"m": {"targets": ["a/m"], "fallbacks": ["b/n"]}}
    proxy = await serve(a, spare, models=models, tasks={"compression": {"timeout": 0.5}})
    assert (await proxy.chat(LONG, temperature=0.5)).status_code == 200
    assert len({str(request.messages) for request in summaries(a)}) == 1
    assert not spare.requests
