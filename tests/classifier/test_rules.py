"""Each rule against its own examples."""

import json

import pytest

from classifier import Failure, classify
from classifier.rules import RULES

each_rule = pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)


def verdict_on(example):
    body = json.dumps({"error": {"message": example.message, "code": example.code}})
    return classify(Failure(example.status, body=body))


@each_rule
def test_it_decides_its_catch(rule):
    assert verdict_on(rule.catches).rule == rule.name


@each_rule
def test_its_near_miss_gets_another_verdict(rule):
    verdict = verdict_on(rule.near_miss)
    assert (verdict.reason, verdict.cause) != (rule.reason, rule.cause), verdict.rule


@each_rule
def test_it_is_vague_only_if_a_status_or_a_generic_type_decides(rule):
    assert verdict_on(rule.catches).vague == rule.name.startswith(("status-", "type-", "unrecognised"))


def test_names_are_unique():
    assert len({rule.name for rule in RULES}) == len(RULES)
