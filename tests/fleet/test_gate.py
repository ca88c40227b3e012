import asyncio

import pytest

from app.fleet.gate import MAX_WAITING, TURNS_LAST, Gate, QueueFull, Ticket
from engines.inference import Broken


def ticket(tokens=100, arrived=0, abort=None):
    return Ticket("m", tokens, arrived, abort)


async def queue(gate, *tickets):
    tasks = [asyncio.create_task(gate.enter(each)) for each in tickets]
    await asyncio.sleep(0)
    return tasks


async def test_the_queue_is_in_order_of_arrival_so_a_retry_keeps_its_place():
    gate, (first, late, retried) = Gate(1, lambda: 0), (ticket(arrived=n) for n in (0, 9, 5))
    await queue(gate, first, late, retried)
    gate.leave(first)
    await asyncio.sleep(0)
    assert (gate.running, gate.waiting) == ({retried}, [late])


async def test_one_that_hangs_up_leaves_the_queue_and_takes_no_slot():
    gate, (first, gone, last) = Gate(1, lambda: 0), (ticket() for _ in range(3))
    _, waiting, _ = await queue(gate, first, gone, last)
    waiting.cancel()
    gate.leave(first)
    await asyncio.sleep(0)
    gate.leave(gone)
    assert (gate.running, gate.load) == ({last}, 1)


async def test_the_queue_is_bounded():
    gate = Gate(1, lambda: 0)
    await queue(gate, *(ticket() for _ in range(MAX_WAITING + 1)))
    with pytest.raises(QueueFull):
        await gate.enter(ticket())


async def test_a_crowd_that_failed_takes_turns_then_opens_up_and_is_forgotten():
    now = [0]
    gate, crowd = Gate(None, lambda: now[0]), [ticket(2500) for _ in range(8)]
    await queue(gate, *crowd)
    for each in crowd:
        gate.leave(each)
        assert each.crowd > each.tokens
        gate.take_turns(each, pool=4096)
    await queue(gate, ticket(2000))
    assert (gate.has_room(2500), gate.has_room(300)) == (False, True)
    for _ in range(15):
        gate.open_up()
    assert gate.has_room(2500)
    now[0] = TURNS_LAST
    assert gate.budget is None


async def test_a_request_larger_than_the_budget_still_runs_alone():
    gate, small = Gate(None, lambda: 0), ticket()
    small.crowd = 200
    gate.take_turns(small, None)
    assert gate.has_room(10**6)


async def test_a_box_that_is_asleep_ends_both_the_running_and_the_waiting():
    gate, alarms = Gate(1, lambda: 0), []
    _, waiting = await queue(gate, ticket(abort=alarms.append), ticket())
    gate.abort_all("asleep")
    with pytest.raises(Broken):
        await waiting
    assert [alarm.failure.body for alarm in alarms] == ["asleep"]
