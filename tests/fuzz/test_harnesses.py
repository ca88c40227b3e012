import importlib
from random import Random

import pytest

from fuzz import HARNESSES


@pytest.mark.parametrize("name", HARNESSES)
def test_the_seeds_and_their_mutations_pass_the_check(name):
    harness, rng = importlib.import_module(f"fuzz.{name}"), Random(0)
    mutations = {harness.mutate(seed, rng) for seed in harness.SEEDS for _ in range(10)} - set(harness.SEEDS)
    assert len(mutations) > 5 * len(harness.SEEDS)
    for data in (*harness.SEEDS, *sorted(mutations)):
        harness.check(data)
