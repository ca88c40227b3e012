"""The cap: what is reserved, what is charged, and when a request waits."""

import pytest

from app.accounts.spending import ALIVE_FOR, Spending
from app.core.records import Tokens
from app.recovery.metering import tokens_billed, tokens_used
from app.store.memory import MemoryStore
from app.upstream.attempt import AttemptFailed
from app.upstream.output import AttemptCompleted
from classifier import Failure, Fault, UpstreamError
from engines.chat.answer import Answer, Delivered
from engines.chat.request import Endpoint, Request


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


async def refusal(spending, *request):
    with pytest.raises(UpstreamError) as refused:
        await spending.reserve("cloud", *request)
    return refused.value.failure.fault


@pytest.mark.parametrize(
    ("cap", "asked", "answers", "limit"),
    [(10**6, None, 1, 32768), (10**6, 50, 1, 50), (3000, None, 1, 2900), (3000, 4000, 1, 2900), (3000, 4000, 2, 1450)],
)
async def test_the_output_limit_is_lowered_only_when_less_is_unspent(cap, asked, answers, limit):
    reservation = await Spending(MemoryStore(Clock())).reserve("cloud", cap, 100, answers, asked)
    assert reservation.output_limit == limit


async def test_too_little_for_a_useful_answer_is_not_spent():
    assert await refusal(Spending(MemoryStore(Clock())), 300, 100, 1, None) is Fault.CAPPED


async def test_room_that_is_only_reserved_is_waited_for_on_every_replica():
    store = MemoryStore(Clock())
    one, other = Spending(store), Spending(store)
    held = await one.reserve("cloud", 5000, 100, 1, 4000)
    assert await refusal(one, 5000, 100, 1, 4000) is Fault.CAP_RESERVED
    assert await refusal(other, 5000, 100, 1, 4000) is Fault.CAP_RESERVED
    held.settle(200)
    assert (await other.reserve("cloud", 5000, 100, 1, 4000)).output_limit == 4000


async def test_what_a_dead_process_had_reserved_is_spent():
    clock = Clock()
    store = MemoryStore(clock)
    await Spending(store).reserve("cloud", 5000, 100, 1, 4000)
    clock.now += ALIVE_FOR + 1
    assert (await Spending(store).reserve("cloud", 5000, 100, 1, 4000)).output_limit == 5000 - 4330 - 100


def test_a_batch_reserves_all_its_inputs():
    assert Request(Endpoint.EMBEDDINGS, {"input": ["x" * 330] * 10}, 100).total_size == pytest.approx(1000)


def test_thinking_that_only_the_total_counts_is_charged():
    usage = {"prompt_tokens": 20, "completion_tokens": 424, "total_tokens": 1016}
    assert tokens_used(AttemptCompleted(Answer([]), [], usage=usage), 999, 0) == Tokens(20, 0, 996)


@pytest.mark.parametrize(
    ("ending", "billed"),
    [
        (AttemptFailed(Failure(429), Delivered()), 0),
        (AttemptFailed(Failure(fault=Fault.UNREACHABLE), Delivered()), 0),
        (AttemptFailed(Failure(504), Delivered()), 5000),
        (AttemptFailed(Failure(fault=Fault.DROPPED), Delivered()), 5000),
        (AttemptFailed(Failure(fault=Fault.LOOP), Delivered(), had_output=True), 5000),
        (
            AttemptFailed(
                Failure(fault=Fault.LOOP), Delivered(), usage={"prompt_tokens": 90, "completion_tokens": 700}
            ),
            790,
        ),
        (AttemptCompleted(Answer([]), []), 5000),
        (None, 5000),
    ],
)
def test_an_attempt_without_a_count_keeps_its_reservation_unless_it_was_refused(ending, billed):
    assert tokens_billed(ending, tokens_used(ending, 100, 0), 5000) == billed
