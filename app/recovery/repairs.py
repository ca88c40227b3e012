"""Small changes that cure a refusal. Each is a row: the refusal that it answers, and the change. Pure."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from app.core.records import Action
from app.core.request import Request
from classifier import Cause, Verdict
from engines.context.roles import in_order


@dataclass(frozen=True, slots=True)
class Rule:
    action: Action
    answers: Callable[[Verdict], bool]
    change: Callable[[Request], Request]


def _roles_in_order(request: Request) -> Request:
    return request.with_messages(in_order(request.messages)) if request.messages else request


RULES = (Rule(Action.REORDER, lambda verdict: verdict.cause is Cause.ROLE_ORDER, _roles_in_order),)


def repaired(request: Request, rules: Iterable[Rule]) -> Request:
    for rule in rules:
        request = rule.change(request)
    return request
