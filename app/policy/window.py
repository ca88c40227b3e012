"""Whether a prompt fits a target, and what may be sent where with the least loss.

The backend is the judge: a prompt that only seems too long is sent, as the refusal is quick and has exact counts. An
estimate rules a target out only where its window is `enforced`, and only after the backend was asked to count.

The forms of a request are in tiers: as it is; with a lower `max_tokens`; to a fallback with room, if the model says so;
with the compressed history. A tier opens only when no target in those before it may still answer, and a history is
compressed only when none may. A target that is busy or short of memory always may.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from app.policy.retries import WORTH_WAITING, time_left
from app.policy.state import RecoveryState
from app.policy.steps import AttemptPlan, Compress
from app.rewrite.compaction import TokenBudget
from app.scheduling.candidate import Candidate

SURELY_FITS = 0.3  # windows. An estimate under this holds for the densest text
MOST_UNDERESTIMATED = 2.5
SMALL_GROWTH = 0.05  # windows. After so little, the last turn's count is still good
GUESSED_WINDOW = 0.75  # of a prompt that was refused
MAX_COMPRESSIONS = 3
ANSWER_SHARE = 0.25  # of a window that can grow, kept free so that an answer is seldom cut
LEAST_RATIO = 0.6  # real tokens for each estimated one, as in English prose


def fits(state: RecoveryState, candidate: Candidate, compressed: bool) -> bool:
    """True also where it is not known yet."""
    if state.estimate(candidate, compressed) >= state.of(candidate).refused_estimate:
        return False
    too_small = max(state.exhausted_window.get(compressed, 0), state.of(candidate).outgrown.get(compressed, 0))
    if candidate.window and candidate.window <= too_small:
        return False
    if candidate.window and (candidate.enforced or state.is_counted(candidate)):
        is_counted = state.is_counted(candidate) or any(state.of(candidate).measured.values())
        limit = candidate.window * (1 if is_counted else candidate.leeway)
        return must_measure(state, candidate, compressed) or state.tokens(candidate, compressed) < limit
    return compressed or candidate.route != state.overflowed_route


def size_for(state: RecoveryState, plan: AttemptPlan) -> int | None:
    """The window to run a resizable model with: its present one, or else the next power of two that has room.

    It errs low, since a refusal is quick and a larger window takes memory.
    """
    candidate, present = plan.candidate, plan.candidate.present_window
    if not (present and candidate.window):
        return present
    prompt = least_tokens(state, plan)
    outgrown = state.of(candidate).outgrown.get(plan.compressed, 0)
    size = present
    while size < candidate.window and (size <= outgrown or prompt + _room_for_an_answer(state, size) > size):
        size = min(candidate.window, 1 << size.bit_length())
    return size


def _room_for_an_answer(state: RecoveryState, size: int) -> float:
    """A limit that is larger than the window says little of the answer."""
    asked = state.asked_output
    return asked if asked and asked <= size else ANSWER_SHARE * size


def least_tokens(state: RecoveryState, plan: AttemptPlan) -> int:
    """The fewest that the prompt is likely to have."""
    candidate, compressed, _ = plan
    if state.is_counted(candidate) or state.ratio_of_last_turn(candidate, compressed):
        return state.tokens(candidate, compressed)
    return round(state.estimate(candidate, compressed) * LEAST_RATIO)


def seems_too_small(state: RecoveryState, candidate: Candidate) -> bool:
    return candidate.window is not None and state.tokens(candidate) >= candidate.window


def must_measure(state: RecoveryState, candidate: Candidate, compressed: bool) -> bool:
    window = candidate.window
    if not (window and candidate.enforced) or compressed in state.of(candidate).measured:
        return False
    if (candidate.route, compressed) in state.counted or _last_turn_shows_room(state, candidate, compressed, window):
        return False
    return max(state.estimate(candidate, compressed), state.tokens(candidate, compressed)) > SURELY_FITS * window


def _last_turn_shows_room(state: RecoveryState, candidate: Candidate, compressed: bool, window: int) -> bool:
    turn = candidate.last_turn
    if not (turn and turn.tokens and state.ratio_of_last_turn(candidate, compressed)):
        return False
    growth = state.estimate(candidate, compressed) - turn.size
    is_still_good = growth < SMALL_GROWTH * window and state.tokens(candidate, compressed) < window
    return is_still_good or turn.tokens + growth * MOST_UNDERESTIMATED < window


def budget_at(state: RecoveryState, candidate: Candidate) -> TokenBudget:
    """Its window, or a guess from what it refused."""
    token_ratio = state.token_ratio(candidate, compressed=state.compressed_history is not None)
    window = candidate.window
    refused = state.of(candidate).refused_estimate * token_ratio
    tokens = int(min(window, refused) if window else GUESSED_WINDOW * refused)
    return TokenBudget(
        route=candidate.route,
        window=tokens,
        window_is_guessed=not window,
        token_ratio=token_ratio,
        reserved=state.answer_tokens,
    )


class Options(NamedTuple):
    plans: list[AttemptPlan]
    compress: Compress | None = None  # where no plan may still be answered, and a shorter history might


def options(state: RecoveryState, pool: Sequence[Candidate], reserve: Sequence[Candidate], now: float) -> Options:
    """`reserve` holds the fallbacks whose turn has not come."""
    pool = _not_excluded(state, pool)
    plans: list[AttemptPlan] = []
    for tier in _tiers(state, pool, reserve):
        if any(_may_still_answer(state, plan.candidate, now) for plan in tier):
            return Options(tier + plans)
        plans += tier
    planned = {plan.candidate.target for plan in plans}
    cramped = [each for each in pool if each.target not in planned and (each.up or not plans)]
    if not (cramped and _may_compress(state)):
        return Options(plans)
    best = max(cramped, key=lambda each: (each.up, not each.fallback, budget_at(state, each).window))
    return Options(plans, Compress(budget_at(state, best)))


def _may_compress(state: RecoveryState) -> bool:
    """In mid-answer only for a full window. If the answer itself took most of that, a shorter history gains little."""
    would_help = (
        2 * state.answer_tokens < max(state.exhausted_window.values())
        if state.exhausted_window
        else not state.delivered.text
    )
    return state.may_compress and state.compressions < MAX_COMPRESSIONS and would_help


def _not_excluded(state: RecoveryState, pool: Sequence[Candidate]) -> list[Candidate]:
    return [candidate for candidate in pool if not state.of(candidate).excluded]


def _tiers(
    state: RecoveryState, pool: Sequence[Candidate], reserve: Sequence[Candidate]
) -> Iterator[list[AttemptPlan]]:
    whole = _plans(state, pool, compressed=False)
    yield [plan for plan in whole if plan.max_tokens is None]
    yield [plan for plan in whole if plan.max_tokens is not None]
    cramped = [candidate for candidate in pool if not fits(state, candidate, compressed=False)]
    if cramped and state.overflow_to_fallback:
        yield _plans(state, _not_excluded(state, reserve), compressed=False)
    if state.compressed_history:
        yield _plans(state, cramped, compressed=True)


def _plans(state: RecoveryState, pool: Sequence[Candidate], compressed: bool) -> list[AttemptPlan]:
    return [
        AttemptPlan(each, compressed, state.of(each).output_room.get(compressed))
        for each in pool
        if fits(state, each, compressed)
    ]


def _may_still_answer(state: RecoveryState, candidate: Candidate, now: float) -> bool:
    """It is neither down nor broken, as far as this request has seen."""
    target = state.of(candidate)
    if not target.tries or not target.verdict:
        # Health data may be stale. Until the history has been compressed, unhealthy targets are tried too.
        return candidate.is_working or state.compressed_history is None
    if target.verdict.reason in WORTH_WAITING:
        return True
    return candidate.is_working and target.tries < state.retry.rounds and time_left(state, now) > 0
