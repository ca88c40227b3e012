import pytest

from app.core.context import Target
from app.scheduling.candidate import Candidate, LastTurn
from app.scheduling.ranking import Workload, ranked
from app.scheduling.speeds import Speeds, Timing, learned

CACHED = {"last_turn": LastTurn("", 2000, None)}
WORK = Workload(lambda _: 2000, 2000, None, lambda candidate: candidate.window == 10)
SHORT_OF_MEMORY = {"memory_limit": 1500}


@pytest.mark.parametrize(
    ("a", "b", "order"),
    [
        ({}, {}, "ab"),
        ({"load": 2}, {}, "ab"),
        ({"load": 4}, {"load": 1}, "ba"),
        ({"full": True}, {"load": 9}, "ba"),
        ({}, {**CACHED, "load": 9, "full": True}, "ba"),
        ({}, {**CACHED, "serves_conversation": True, "load": 1}, "ba"),
        ({}, {**CACHED, "serves_conversation": True, "full": True}, "ab"),
        (CACHED | SHORT_OF_MEMORY, {}, "ba"),
        ({"is_ejected": True}, SHORT_OF_MEMORY, "ba"),
        ({"up": False}, {"is_ejected": True}, "ba"),
        ({"window": 10, **CACHED}, SHORT_OF_MEMORY, "ba"),
    ],
)
def test_the_order_of_preference(a, b, order):
    candidates = [
        Candidate(target=Target("a", "m"), route="m", **a),
        Candidate(target=Target("b", "m"), route="m", **b),
    ]
    assert "".join(c.target.backend for c in ranked(candidates, WORK, by_speed=False)) == order


FAST = {"speeds": Speeds(prefill=2000, decode=100, output=100)}
SLOW = {"speeds": Speeds(prefill=500, decode=25, output=100)}
STALE = {"speeds_are_stale": True}
CRAWLING = {"speeds": Speeds(prefill=50, decode=5, output=100)}


@pytest.mark.parametrize(
    ("a", "b", "first", "why"),
    [
        ({}, {}, "a", "listed first"),
        (FAST, FAST, "a", "listed first"),
        (SLOW, FAST, "b", "faster"),
        (SLOW | STALE, FAST | STALE, "b", "faster"),
        (SLOW | STALE, FAST, "a", "not yet measured"),
        (FAST, {}, "b", "not yet measured"),
        (CRAWLING, {}, "b", "not yet measured"),
        (FAST, FAST | CACHED, "b", "holds the cache"),
        (FAST | CACHED | {"ahead": 0.5}, FAST, "a", "holds the cache"),
        (FAST | CACHED | {"ahead": 5}, FAST, "b", "less work ahead"),
        (FAST, FAST | {"cached_opening": 1500}, "b", "holds the cache"),
        (SLOW, FAST | {"ahead": 3, "full": True}, "b", "faster"),
        (FAST | {"is_loaded": False}, SLOW, "b", "the model is loaded"),
        (FAST | SHORT_OF_MEMORY, SLOW, "b", "a is short of memory"),
        (FAST | {"up": False}, SLOW, "b", "a is down"),
        (SLOW | {"ahead": 99}, FAST | {"is_remote": True}, "a", "listed first"),
        (SLOW, {"is_remote": True}, "a", "listed first"),
        (SLOW | {"is_remote": True}, FAST, "b", "faster"),
    ],
)
def test_the_one_that_should_finish_soonest(a, b, first, why):
    candidates = [
        Candidate(target=Target("a", "m"), route="m", **a),
        Candidate(target=Target("b", "m"), route="m", **b),
    ]
    chosen, _ = ranked(candidates, WORK, by_speed=True)
    assert (chosen.target.backend, chosen.why) == (first, why)


def test_a_long_prompt_is_not_risked_on_an_unknown_box():
    candidates = [Candidate(target=Target("a", "m"), route="m", **SLOW), Candidate(target=Target("b", "m"), route="m")]
    chosen, _ = ranked(candidates, Workload(lambda _: 30000, 30000, None, lambda candidate: False), by_speed=True)
    assert chosen.target.backend == "a"


def test_speeds_are_learned_and_follow_a_box_that_slows_down():
    speeds = learned(Speeds(), SLOW["speeds"], Timing(uncached=2000, output=100, seconds=2, first_output=1))
    assert (speeds.prefill, speeds.decode) == pytest.approx((2000, 100))
    for _ in range(3):
        speeds = learned(speeds, speeds, Timing(uncached=2000, output=100, seconds=8, first_output=None))
    assert (speeds.prefill, speeds.decode) == pytest.approx((500, 25), rel=0.15)


def test_a_load_or_a_wait_inside_the_box_is_no_slow_prefill():
    fast = FAST["speeds"]
    loaded = learned(fast, fast, Timing(uncached=2000, output=100, seconds=12, first_output=11, was_loaded=False))
    assert (loaded.prefill, loaded.load) == pytest.approx((2000, 10))
    shared = learned(fast, fast, Timing(uncached=2000, output=100, seconds=3, first_output=1.5, beside=4))
    assert (shared.prefill, shared.decode, shared.sharing < 1) == (2000, 100, True)
