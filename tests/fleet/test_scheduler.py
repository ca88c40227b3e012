import pytest

from app.core.candidate import Candidate, LastTurn
from app.core.route import Target
from app.fleet.scheduler import ranked

CACHED = {"last_turn": LastTurn("", 2000, None)}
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
        ({"set_aside": True}, SHORT_OF_MEMORY, "ba"),
        ({"up": False}, {"set_aside": True}, "ba"),
        ({"window": 10, **CACHED}, SHORT_OF_MEMORY, "ba"),
    ],
)
def test_the_order_of_preference(a, b, order):
    candidates = [Candidate(Target("a", "m"), "m", **a), Candidate(Target("b", "m"), "m", **b)]
    assert "".join(c.target.backend for c in ranked(candidates, 2000, 2000, lambda c: c.window == 10)) == order
