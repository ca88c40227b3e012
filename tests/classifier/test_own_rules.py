"""Operators' own rules: what they match, and what the verdict keeps."""

import json

import pytest

from classifier import Cause, Failure, Fault, OwnRule, Reason, classify


def error(message, **more):
    return json.dumps({"error": {"message": message, **more}})


def matches(contains, body):
    return classify(Failure(400, body=body), [OwnRule("mine", Reason.BILLING, contains=contains)]).rule == "mine"


@pytest.mark.parametrize(
    ("contains", "body"),
    [
        ("Code Ochre", "CODE\n ochre: try again"),
        ("mémoire épuisée", error(error("Mémoire épuisée"))),
        ("e\u0301puise\u0301e", "Mémoire épuisée"),
        ("gpu/0 lost", r'{"error": "gpu\/0 lost"}'),
        ("e_wedged", error("no", code="E_WEDGED")),
        ("1210", error("no", code=1210)),
        ("slot (a+) [", error("slot (a+) [ broke")),
        ('model "big" is wedged', error('The model "big" is wedged.')),
        ("invalid role: wizard", error("Invalid role: wizard")),
    ],
)
def test_text_is_found_in_words_and_codes(contains, body):
    assert matches(contains, body)


@pytest.mark.parametrize(
    ("contains", "body"),
    [
        ("code.*ochre", "code ochre"),
        ("message", error("no")),
        ("code ochre", error("no", input="code ochre")),
        ("code ochre", error("Cannot parse 'what is code ochre?' here")),
        ("code ochre", error("Bad turn. Prompt was: what is code ochre?")),
        ("model 'big' is wedged", error("model 'small' is wedged")),
    ],
)
def test_patterns_keys_and_echoes_do_not_match(contains, body):
    assert not matches(contains, body)


def test_the_first_rule_whose_tests_all_hold_decides():
    rules = [OwnRule("a", Reason.AUTH, status=500, contains="ochre"), OwnRule("b", Reason.BILLING, status=500)]
    failures = [(500, "ochre"), (500, "Loading model"), (None, error("ochre", code=500)), (400, "ochre")]
    found = [classify(Failure(status, body=body), rules).rule for status, body in failures]
    assert found == ["a", "b", "a", classify(Failure(400, body="ochre")).rule]


@pytest.mark.parametrize("fault", Fault)
def test_our_own_faults_are_left_alone(fault):
    failure = Failure(body="ochre", fault=fault)
    assert classify(failure, [OwnRule("mine", Reason.BILLING, cause=Cause.BUSY)]) == classify(failure)


def test_counts_and_the_wait_are_kept():
    failure = Failure(400, {"retry-after": "7"}, error("ochre", n_prompt_tokens=9000, n_ctx=8192))
    verdict = classify(failure, [OwnRule("mine", Reason.CONTEXT_OVERFLOW, contains="ochre")])
    assert (verdict.rule, verdict.prompt_tokens, verdict.window, verdict.wait) == ("mine", 9000, 8192, 7)
    assert not verdict.vague
