"""No request starves in a small simulated fleet, and the check notices a queue that lets one starve."""

import math
from operator import attrgetter

import pytest

from app.fleet import admission as queue
from app.scheduling.fair_queue import Claim, FairQueue
from bench.simulation import Simulation


def simulated(seed=1, by_speed=True):
    return Simulation(boxes=3, requests=900, by_speed=by_speed, seed=seed).run()


@pytest.mark.parametrize(
    ("seed", "by_speed"),
    [(1, True), (2, True), (3, True), (1, False), (2, False), (3, False)],
)
async def test_no_request_starves(seed, by_speed):
    run = await simulated(seed, by_speed)
    assert len(run.turns_waited()) == 900
    assert run.starved() == 0


async def test_a_seed_gives_the_same_run():
    assert (await simulated()).requests == (await simulated()).requests


@pytest.mark.parametrize("field", ["arrived", "tokens"])
async def test_a_queue_in_order_of_arrival_or_size_is_caught(monkeypatch, field):
    monkeypatch.setattr(FairQueue, "_first", lambda _, slots: min(slots, key=attrgetter(f"claim.{field}")))
    assert (await simulated()).starved()


async def test_a_loaded_model_that_always_goes_first_is_caught(monkeypatch):
    monkeypatch.setattr(queue, "LEAST_PATIENCE", math.inf)
    assert (await simulated()).starved()


def test_a_request_that_needs_a_load_is_not_passed_for_ever_by_its_own_key():
    lanes, rare = FairQueue(lambda claim: claim), Claim(model="rare", tokens=1, arrived=0, seconds=1, key="ann")
    for claim in (
        rare,
        Claim(model="common", tokens=1, arrived=0, seconds=1, key="ann"),
        Claim(model="common", tokens=1, arrived=0, seconds=1, key="bob"),
    ):
        lanes.add(claim)
    for now in range(1, 10_000):
        claim = lanes.next(lambda model: model == "common", 30, now)
        if claim is rare:
            break
        lanes.admitted(claim)
        lanes.add(Claim(model="common", tokens=1, arrived=now, seconds=1, key=claim.key))
    assert now < 100
