"""What may be sent where, with the least loss. Pure.

The forms of a request are in tiers: as it is; with a lower `max_tokens`; to a fallback with room, if the model says so;
with the short history. A tier opens only when no target in those before it gives hope, and a history is compressed only
when none does. A target that is busy or short of memory always gives hope.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from app.policy.fit import fits, room_at
from app.policy.retries import WORTH_WAITING, time_left
from app.policy.state import RecoveryState
from app.policy.steps import AttemptPlan, Compress
from app.scheduling.candidate import Candidate

MAX_COMPRESSIONS = 3


class Options(NamedTuple):
    offers: list[AttemptPlan]
    compress: Compress | None = None  # where no offer gives hope, and a shorter history might


def plan(state: RecoveryState, pool: Sequence[Candidate], reserve: Sequence[Candidate], now: float) -> Options:
    """`reserve` holds the fallbacks whose turn has not come."""
    pool = _not_excluded(state, pool)
    offers: list[AttemptPlan] = []
    for tier in _tiers(state, pool, reserve):
        if any(_may_still_answer(state, offer.candidate, now) for offer in tier):
            return Options(tier + offers)
        offers += tier
    offered = {offer.candidate.target for offer in offers}
    cramped = [each for each in pool if each.target not in offered and (each.up or not offers)]
    if not (cramped and _may_compress(state)):
        return Options(offers)
    best = max(cramped, key=lambda each: (each.up, not each.fallback, room_at(state, each).window))
    return Options(offers, Compress(room_at(state, best)))


def _may_compress(state: RecoveryState) -> bool:
    """In mid-answer only for a full window. If the answer itself took most of that, a shorter history gains little."""
    would_help = 2 * state.answer_tokens < max(state.filled.values()) if state.filled else not state.delivered.text
    return state.may_compress and state.compressions < MAX_COMPRESSIONS and would_help


def _not_excluded(state: RecoveryState, pool: Sequence[Candidate]) -> list[Candidate]:
    return [candidate for candidate in pool if not state.of(candidate).excluded]


def _tiers(
    state: RecoveryState, pool: Sequence[Candidate], reserve: Sequence[Candidate]
) -> Iterator[list[AttemptPlan]]:
    whole = _offers(state, pool, short=False)
    yield [offer for offer in whole if offer.max_tokens is None]
    yield [offer for offer in whole if offer.max_tokens is not None]
    cramped = [candidate for candidate in pool if not fits(state, candidate, short=False)]
    if cramped and state.overflow_to_fallback:
        yield _offers(state, _not_excluded(state, reserve), short=False)
    if state.short:
        yield _offers(state, cramped, short=True)


def _offers(state: RecoveryState, pool: Sequence[Candidate], short: bool) -> list[AttemptPlan]:
    return [
        AttemptPlan(each, short, state.of(each).output_room.get(short)) for each in pool if fits(state, each, short)
    ]


def _may_still_answer(state: RecoveryState, candidate: Candidate, now: float) -> bool:
    """It is neither down nor broken, as far as this request has seen."""
    target = state.of(candidate)
    if not target.tries or not target.verdict:
        # Before any loss even a box that seems down or broken is tried, as we may be behind.
        return candidate.is_working or state.short is None
    if target.verdict.reason in WORTH_WAITING:
        return True
    return candidate.is_working and target.tries < state.retry.rounds and time_left(state, now) > 0
