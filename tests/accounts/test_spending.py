"""The cap: what is reserved, what is charged, and when a request waits."""

import asyncio
import contextlib
from dataclasses import replace

import httpx
import pytest

from app.accounts.spending import ALIVE_FOR, Spending, spent_table, utc_day
from app.accounts.usage import tokens_used
from app.core.records import Tokens
from app.recovery.runner import GaveUp
from app.store.memory import MemoryStore
from classifier import Fault, UpstreamError
from engines.chat.request import Endpoint, Request
from tests.support.chat import chat_request
from tests.support.mocked import mocked_fleet, runner_for


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


async def reserve(spending, cap, prompt, answers, limit):
    body = {"messages": [], "n": answers, "max_tokens": limit}
    return await spending.reserve("cloud", cap, Request(Endpoint.CHAT, body, prompt))


async def refusal(spending, *request):
    with pytest.raises(UpstreamError) as refused:
        await reserve(spending, *request)
    return refused.value.failure.fault


@pytest.mark.parametrize(
    ("cap", "asked", "answers", "limit"),
    [(10**6, None, 1, 32768), (10**6, 50, 1, 50), (3000, None, 1, 2900), (3000, 4000, 1, 2900), (3000, 4000, 2, 1450)],
)
async def test_the_output_limit_is_lowered_only_when_less_is_unspent(cap, asked, answers, limit):
    reservation = await reserve(Spending(MemoryStore(Clock())), cap, 100, answers, asked)
    assert reservation.output_limit == limit


async def test_too_little_for_a_useful_answer_is_not_spent():
    assert await refusal(Spending(MemoryStore(Clock())), 300, 100, 1, None) is Fault.CAPPED


async def test_an_image_holds_the_most_that_one_is_billed_so_that_a_burst_of_them_waits():
    spending = Spending(MemoryStore(Clock()))
    shown = chat_request(
        [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]}], max_tokens=9
    )
    held = await spending.reserve("cloud", 40_000, shown)
    assert await refusal(spending, 40_000, 800, 1, 9) is Fault.CAP_RESERVED
    held.settle(900)
    assert await spending.reserve("cloud", 40_000, shown)


async def test_room_that_is_only_reserved_is_waited_for_on_every_replica():
    store = MemoryStore(Clock())
    one, other = Spending(store), Spending(store)
    held = await reserve(one, 5000, 100, 1, 4000)
    assert await refusal(one, 5000, 100, 1, 4000) is Fault.CAP_RESERVED
    assert await refusal(other, 5000, 100, 1, 4000) is Fault.CAP_RESERVED
    held.settle(200)
    assert (await reserve(other, 5000, 100, 1, 4000)).output_limit == 4000


async def test_what_a_dead_process_had_reserved_is_spent():
    clock = Clock()
    store = MemoryStore(clock)
    await reserve(Spending(store), 5000, 100, 1, 4000)
    clock.now += ALIVE_FOR + 1
    assert (await reserve(Spending(store), 5000, 100, 1, 4000)).output_limit == 5000 - 4330 - 100


async def test_a_process_is_taken_for_alive_as_long_as_it_holds_room(monkeypatch):
    monkeypatch.setattr("app.accounts.spending.RENEW_EVERY", 0)
    clock = Clock()
    store = MemoryStore(clock)
    held = await reserve(Spending(store), 5000, 100, 1, 4000)
    clock.now += 100 * ALIVE_FOR
    await asyncio.sleep(0.01)
    assert await refusal(Spending(store), 5000, 100, 1, 4000) is Fault.CAP_RESERVED
    held.settle(200)
    clock.now += ALIVE_FOR + 1
    await asyncio.sleep(0.01)
    assert await store.get([f"alive:{held.lease.process}"]) == [None]


def test_a_batch_reserves_all_its_inputs():
    assert Request(Endpoint.EMBEDDINGS, {"input": ["x" * 330] * 10}, 100).total_tokens == pytest.approx(1000)


@pytest.mark.parametrize(
    "more",
    [
        {"total_tokens": 1016},
        {"completion_tokens_details": {"reasoning_tokens": 572}},
        {"total_tokens": 1016, "completion_tokens_details": {"reasoning_tokens": 572}},
        {"completion_tokens": 996, "completion_tokens_details": {"reasoning_tokens": 572}},
    ],
)
def test_thinking_is_charged_once_wherever_it_is_counted(more):
    usage = {"prompt_tokens": 20, "completion_tokens": 424} | more
    assert tokens_used(usage, 999, str) == Tokens(20, 0, 996)


USAGE = {"prompt_tokens": 90, "completion_tokens": 700}
RESERVED = "all that was reserved"


def reply(text, **fields):
    return httpx.Response(200, json={"choices": [{"message": {"content": text}, "finish_reason": "stop"}], **fields})


@pytest.mark.parametrize(
    ("outcome", "billed"),
    [
        (httpx.Response(429), 0),
        (httpx.ConnectError("refused"), 0),
        (httpx.Response(504), RESERVED),
        (httpx.ReadError("reset"), RESERVED),
        (reply("Hello."), RESERVED),
        (reply("Hello.", usage={"prompt_tokens": 90}), RESERVED),
        (reply("Hello.", usage=USAGE), 790),
        (reply("!" * 400, usage=USAGE), 790),
    ],
)
async def test_an_attempt_without_a_count_keeps_its_reservation_unless_it_was_refused(outcome, billed):
    backends = {"a": {"url": "http://a.test", "paid": {"daily_tokens": 10**6}}}
    fleet, router = mocked_fleet(backends=backends, models={"m": "a/m"}, retry={"rounds": 1, "deadline": 0})
    route = router.post("/v1/chat/completions").mock(side_effect=[outcome, *[httpx.Response(429)] * 3])
    await fleet.backends["a"].probe()
    request = replace(chat_request(max_tokens=5000), guards=True)
    with contextlib.suppress(GaveUp):
        await (await runner_for(fleet, request)).whole_answer()
    spent = (await fleet.store.counters(spent_table(utc_day())))["a"]
    assert route.called
    assert 5000 < spent < 5100 if billed is RESERVED else spent == billed
