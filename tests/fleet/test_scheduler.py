import pytest

from app.core.route import Target
from app.fleet.scheduler import ranked
from app.recovery.state import Candidate


@pytest.mark.parametrize(
    ("a", "b", "order"),
    [
        ({}, {}, "ab"),
        ({"load": 2}, {}, "ab"),
        ({"load": 4}, {"load": 1}, "ba"),
        ({"full": True}, {"load": 9}, "ba"),
        ({}, {"holds_cache": True, "load": 9, "full": True}, "ba"),
        ({"holds_cache": True, "walled": True}, {}, "ba"),
        ({"aside": True}, {"walled": True}, "ba"),
        ({"up": False}, {"aside": True}, "ba"),
        ({"window": 10, "holds_cache": True}, {"walled": True}, "ba"),
    ],
)
def test_the_order_of_preference(a, b, order):
    candidates = [Candidate(Target("a", "m"), "m", **a), Candidate(Target("b", "m"), "m", **b)]
    assert "".join(c.target.backend for c in ranked(candidates, lambda c: c.window == 10)) == order
