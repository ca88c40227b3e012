import asyncio

import pytest

from app.fleet.gate import MAX_WAITING, TURNS_LAST, Gate, Ticket
from engines.inference import Broken


def joined(gate, tokens=100, arrived=0, abort=None):
    ticket = Ticket("m", tokens, arrived, abort)
    gate.join(ticket)
    return ticket


async def test_the_queue_is_in_order_of_arrival_so_a_retry_keeps_its_place():
    gate = Gate(1, lambda: 0)
    first, late, retried = (joined(gate, arrived=moment) for moment in (0, 9, 5))
    gate.leave(first)
    await retried.admitted
    assert (gate.running, gate.waiting) == ({retried}, [late])


async def test_one_that_hangs_up_just_as_its_turn_comes_gives_the_slot_back():
    gate = Gate(1, lambda: 0)
    first, gone, last = (joined(gate) for _ in range(3))
    gate.leave(first)
    await asyncio.sleep(0)
    gate.leave(gone)
    await last.admitted
    assert (gate.running, gate.load) == ({last}, 1)


async def test_the_queue_is_bounded():
    gate = Gate(1, lambda: 0)
    for _ in range(MAX_WAITING + 1):
        joined(gate)
    with pytest.raises(Broken):
        joined(gate)


def test_every_member_of_a_crowd_knows_that_it_was_not_alone():
    gate = Gate(None, lambda: 0)
    for ticket in reversed([joined(gate) for _ in range(8)]):
        gate.leave(ticket)
        assert ticket.crowd > ticket.tokens


def test_turns_let_small_requests_by_then_open_up_and_lapse():
    now = [0]
    gate = Gate(None, lambda: now[0])
    gate.take_turns(4096)
    assert gate.has_room(10**6), "a request that is alone always runs"
    joined(gate, 2000)
    assert (gate.has_room(2500), gate.has_room(300)) == (False, True)
    gate.open_up(1.25)
    assert gate.has_room(2500)
    now[0] = TURNS_LAST
    assert gate.budget is None


async def test_a_box_that_is_asleep_ends_both_the_running_and_the_waiting():
    gate, alarms = Gate(1, lambda: 0), []
    _, waiting = (joined(gate, abort=alarms.append) for _ in range(2))
    gate.abort_all("asleep")
    await waiting.admitted
    assert [alarm.failure.body for alarm in alarms] == ["asleep"] * 2
