import re

import pytest

from engines.chat.sample import sample_of

PROSE, FIGURES = "lorem ipsum dolor ", "3141592653,"


def density(text):
    """As tokenizers count: a token for each digit, mark and word."""
    return len(re.findall(r"[a-z]+|\S", text)) / len(text)


@pytest.mark.parametrize("turns", [8, 16, 25, 50, 400])
@pytest.mark.parametrize(("figures", "prose"), [(400, 1600), (1000, 500), (100, 1900), (1900, 100)])
def test_a_sample_is_as_dense_as_a_text_that_repeats(turns, figures, prose):
    texts = [(FIGURES * figures)[:figures] + (PROSE * prose)[:prose]] * turns
    sample = sample_of(texts, 1600)
    assert len(sample) == pytest.approx(1600, rel=0.1)
    assert density(sample) == pytest.approx(density("\n".join(texts)), rel=0.08)


def test_cuts_split_no_word():
    assert set(sample_of([PROSE * 5000], 1600).split()) == set(PROSE.split())


def test_a_short_text_is_its_own_sample():
    assert sample_of(["a", None, {"b": 1}], 100) == 'a\n{"b":1}'


@pytest.mark.parametrize("text", [" " * 1601, "语" * 9000, "\ud83d a" * 9000])
@pytest.mark.parametrize("size", [1, 30, 1600])
def test_any_text_has_a_sample(text, size):
    assert set() < set(sample_of([text], size)) <= set(text)
