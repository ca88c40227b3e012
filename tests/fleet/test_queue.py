import asyncio

import pytest

from app.fleet.queue import MAX_WAITING, TURNS_LAST, AdmissionQueue, Slot
from app.fleet.signals import wait_for_any
from app.fleet.timeouts import Interruptible
from classifier import Failure
from engines.inference import Broken


def joined(queue, tokens=100, arrived=0):
    slot = Slot(queue, "m", tokens, arrived)
    queue.enter(slot)
    return slot


async def test_the_queue_is_in_order_of_arrival_so_a_retry_keeps_its_place():
    queue = AdmissionQueue(1, lambda: 0)
    first, late, retried = (joined(queue, arrived=moment) for moment in (0, 9, 5))
    queue.leave(first)
    await wait_for_any([retried.admitted])
    assert (queue.running, queue.waiting) == ({retried}, [late])


async def test_one_that_hangs_up_just_as_its_turn_comes_gives_the_slot_back():
    queue = AdmissionQueue(1, lambda: 0)
    first, gone, last = (joined(queue) for _ in range(3))
    queue.leave(first)
    await asyncio.sleep(0)
    queue.leave(gone)
    await wait_for_any([last.admitted])
    assert (queue.running, queue.load) == ({last}, 1)


async def test_the_queue_is_bounded():
    queue = AdmissionQueue(1, lambda: 0)
    for _ in range(MAX_WAITING + 1):
        assert not queue.is_full
        joined(queue)
    assert queue.is_full


def test_every_member_of_a_crowd_knows_that_it_was_not_alone():
    queue = AdmissionQueue(None, lambda: 0)
    for slot in reversed([joined(queue) for _ in range(8)]):
        queue.leave(slot)
        assert slot.crowd > slot.tokens


def test_turns_let_small_requests_by_then_open_up_and_lapse():
    now = [0]
    queue = AdmissionQueue(None, lambda: now[0])
    queue.take_turns(4096)
    assert queue.has_room(10**6), "a request that is alone always runs"
    joined(queue, 2000)
    assert (queue.has_room(2500), queue.has_room(300)) == (False, True)
    queue.open_up(1.25)
    assert queue.has_room(2500)
    now[0] = TURNS_LAST
    assert queue.budget is None


async def test_a_box_that_is_asleep_ends_both_the_running_and_the_waiting():
    queue = AdmissionQueue(1, lambda: 0)
    slots = [joined(queue) for _ in range(2)]
    for slot in slots:
        slot.wait = Interruptible()
    queue.interrupt_all(Failure(body="asleep"))
    for slot in slots:
        with pytest.raises(Broken), slot.wait:
            pass


async def test_room_that_nobody_here_wants_is_announced():
    queue = AdmissionQueue(1, lambda: 0)
    queue.leave(joined(queue))
    async with asyncio.timeout(5):
        await wait_for_any([queue.changed])
    assert queue.has_room(0)
