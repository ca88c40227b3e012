import asyncio
import heapq
import random
import statistics
from collections import deque

import pytest

from app.core.waiting import Interruptible, wait_for_any
from app.fleet.admission import LEAST_PATIENCE, OVERLAP, TURNS_LAST, AdmissionQueue, Slot
from app.scheduling.fair_queue import MAX_WAITING, Claim
from app.scheduling.slots import AssumedSlots
from classifier import Failure, UpstreamError


class OneAtATime:
    loaded = "m"

    def is_loaded(self, model):
        return model == self.loaded

    def asking_for(self, model):
        self.loaded = model

    def longest_load(self):
        return 5

    def slots(self, model):
        return None

    def holds_together(self, models):
        return True


def joined(queue, tokens=100, arrived=0, model="m", key="", **more):
    slot = Slot(queue, Claim(model=model, tokens=tokens, arrived=arrived, seconds=1, key=key, **more))
    queue.enter(slot)
    return slot


async def test_the_queue_is_in_order_of_arrival_so_a_retry_keeps_its_place():
    queue = AdmissionQueue(1, lambda: 0, OneAtATime())
    first, late, retried = (joined(queue, arrived=moment) for moment in (0, 9, 5))
    queue.leave(first)
    await wait_for_any([retried.admitted])
    assert (queue.running, list(queue.waiting)) == ({retried}, [late])


async def test_one_that_hangs_up_just_as_its_turn_comes_gives_the_slot_back():
    queue = AdmissionQueue(1, lambda: 0, OneAtATime())
    first, gone, last = (joined(queue) for _ in range(3))
    queue.leave(first)
    await asyncio.sleep(0)
    queue.leave(gone)
    await wait_for_any([last.admitted])
    assert (queue.running, queue.load) == ({last}, 1)


async def test_the_queue_is_bounded():
    queue = AdmissionQueue(1, lambda: 0, OneAtATime())
    for _ in range(MAX_WAITING + 1):
        assert not queue.refuses("")
        joined(queue)
    assert queue.refuses("")
    assert not queue.refuses("another key")


def test_every_member_of_a_crowd_knows_that_it_was_not_alone():
    queue = AdmissionQueue(None, lambda: 0, OneAtATime())
    for slot in reversed([joined(queue) for _ in range(8)]):
        queue.leave(slot)
        assert slot.peak_tokens > slot.claim.tokens


def test_turns_let_small_requests_by_then_open_up_and_lapse():
    now = [0]
    queue = AdmissionQueue(None, lambda: now[0], OneAtATime())
    queue.limit_tokens(4096)
    assert queue.has_room("m", 10**6), "a request that is alone always runs"
    joined(queue, 2000)
    assert (queue.has_room("m", 2500), queue.has_room("m", 300)) == (False, True)
    queue.raise_token_limit(1.25)
    assert queue.has_room("m", 2500)
    now[0] = TURNS_LAST
    assert queue.budget is None


async def test_a_box_that_is_asleep_ends_both_the_running_and_the_waiting():
    queue = AdmissionQueue(1, lambda: 0, OneAtATime())
    slots = [joined(queue) for _ in range(2)]
    for slot in slots:
        slot.wait = Interruptible()
    queue.interrupt_all(Failure(body="asleep"))
    for slot in slots:
        with pytest.raises(UpstreamError), slot.wait:
            pass


async def test_room_that_nobody_here_wants_is_announced():
    queue = AdmissionQueue(1, lambda: 0, OneAtATime())
    queue.leave(joined(queue))
    async with asyncio.timeout(5):
        await wait_for_any([queue.changed])
    assert queue.has_room("m", 0)


def served(queue, now, count):
    """Each request takes a second."""
    order = []
    for _ in range(count):
        [slot] = queue.running
        order.append(slot.claim)
        now[0] += 1
        queue.leave(slot)
        queue.admit_waiting()
    return order


async def test_keys_take_turns_and_idling_earns_no_credit():
    now = [0]
    queue = AdmissionQueue(1, lambda: now[0], OneAtATime())
    for _ in range(20):
        joined(queue, key="batch")
    served(queue, now, 10)
    for _ in range(3):
        joined(queue, arrived=10, key="person")
    assert "".join(claim.key[0] for claim in served(queue, now, 7)) == "bpbpbpb"


async def test_the_loaded_model_goes_first_for_a_bounded_time():
    now = [0]
    queue = AdmissionQueue(1, lambda: now[0], OneAtATime())
    for moment, model in enumerate("mn" * 100):
        joined(queue, arrived=moment / 1000, model=model)
    order = "".join(claim.model for claim in served(queue, now, 100))
    assert order.index("n") == LEAST_PATIENCE + 1
    assert order.count("mn") + order.count("nm") <= 3


async def order_of_admission(queue, slots):
    order = []
    while len(order) < len(slots):
        order += sorted(queue.running, key=slots.index)
        for slot in list(queue.running):
            queue.leave(slot)
        await asyncio.sleep(0)
    return [slots.index(slot) for slot in order]


async def test_programs_take_turns_within_a_key_and_gain_nothing_over_another_key():
    queue = AdmissionQueue(1, lambda: 0, OneAtATime())
    queue.waiting.charge = lambda claim, seconds, charge=queue.waiting.charge: charge(claim, max(0, seconds))
    parties = [("a", "batch")] * 4 + [("a", "chat"), ("b", "one"), ("b", "one")]
    slots = [joined(queue, arrived=n, key=key, program=program) for n, (key, program) in enumerate(parties)]
    assert await order_of_admission(queue, slots) == [0, 5, 4, 6, 1, 2, 3]


async def test_told_slots_are_for_each_model_and_turn_nobody_away():
    box = OneAtATime()
    box.slots = lambda model: 2
    queue = AdmissionQueue(None, lambda: 0, box)
    crowd = [joined(queue) for _ in range(MAX_WAITING + 3)]
    others = [joined(queue, model="other"), joined(queue, takes_a_slot=False)]
    assert (queue.running, queue.refuses("")) == ({*crowd[:2], *others}, False)


async def test_models_that_do_not_fit_together_take_turns_in_batches():
    box = OneAtATime()
    box.holds_together = lambda models: False
    queue = AdmissionQueue(None, lambda: 0, box)
    slots = [joined(queue, arrived=n, model=model) for n, model in enumerate("mnmnmn")]
    assert await order_of_admission(queue, slots) == [0, 2, 4, 1, 3, 5]


@pytest.mark.parametrize(("first_has_ended", "figure"), [(False, 2), (True, 1)])
async def test_an_assumed_figure_rises_only_when_the_extra_request_runs_beside_the_others(first_has_ended, figure):
    box, assumed = OneAtATime(), AssumedSlots(1)
    box.slots = lambda model: assumed
    queue = AdmissionQueue(None, lambda: 0, box)
    first, second, *_ = (joined(queue) for _ in range(9))
    assert queue.running == {first, second}
    queue.note_output(first)
    queue.note_output(second)
    if first_has_ended:  # its last bytes were read just after the other's first
        queue.leave(first)
    await asyncio.sleep(2 * OVERLAP)
    assert (assumed.figure, len(queue.running)) == (figure, figure + 1)


@pytest.mark.parametrize("prefill_seconds", [0.1, 30])
async def test_a_large_box_is_filled_in_a_few_steps_however_long_its_prefill(prefill_seconds):
    box, assumed, now = OneAtATime(), AssumedSlots(1), [0]
    box.slots = lambda model: assumed
    queue = AdmissionQueue(None, lambda: now[0], box)
    for _ in range(64):
        joined(queue)
    for _ in range(8):
        now[0] += prefill_seconds
        for slot in [each for each in queue.running if each.output_since is None]:
            queue.note_output(slot)
        await asyncio.sleep(2 * OVERLAP)
    assert len(queue.running) == 64


@pytest.mark.parametrize("spread", [0, 0.5])
@pytest.mark.parametrize(("real_slots", "least", "most"), [(1, 2, 4), (8, 8, 16), (32, 32, 64)])
async def test_answers_that_come_at_once_fill_a_box_but_leave_the_queue_here(real_slots, least, most, spread):
    box, assumed, now, draw = OneAtATime(), AssumedSlots(1), [0], random.Random(1)
    box.slots = lambda model: assumed
    box.is_loaded = lambda model: True
    queue = AdmissionQueue(None, lambda: now[0], box)
    unsent = deque(joined(queue, arrived=n) for n in range(1000))
    free_at, ends, at_the_box = [0] * real_slots, {}, []
    for _ in range(600):
        while unsent[0].is_running:
            end = max(now[0], heapq.heappop(free_at)) + draw.uniform(1 - spread, 1 + spread)
            heapq.heappush(free_at, end)
            ends[unsent.popleft()] = end
        at_the_box.append(len(ends))
        slot = min(ends, key=ends.get)
        now[0] = slot.output_since = ends.pop(slot)
        queue.leave(slot)
        queue.admit_waiting()
    assert least <= statistics.mean(at_the_box[200:]) <= most


async def test_a_request_that_was_told_of_room_is_admitted_however_much_later():
    box, assumed, now = OneAtATime(), AssumedSlots(1), [0]
    box.slots = lambda model: assumed
    queue = AdmissionQueue(None, lambda: now[0], box)
    for together in (2, 3):
        assumed.saw(together, 0, 0)
    for _ in range(4):
        joined(queue)
    assert queue.has_room("m", 0)
    now[0] = 60
    assert joined(queue).is_running
