"""Whether a prompt fits a target. Pure.

The backend is the judge: a prompt that only seems too long is sent, as the refusal is quick and has exact counts. An
estimate rules a target out only where its window is `enforced`, and only after the backend was asked to count.
"""

from app.policy.state import RecoveryState
from app.rewrite.compaction import TokenBudget
from app.scheduling.candidate import Candidate

SURELY_FITS = 0.3  # windows. An estimate under this holds for the densest text
MOST_UNDERESTIMATED = 2.5
SMALL_GROWTH = 0.05  # windows. After so little, the last turn's count is still good
GUESSED_WINDOW = 0.75  # of a prompt that was refused


def fits(state: RecoveryState, candidate: Candidate, short: bool) -> bool:
    """True also where it is not known yet."""
    if state.size_of(short) >= state.of(candidate).refused_size:
        return False
    if candidate.window and candidate.window <= state.filled.get(short, 0):
        return False
    if candidate.window and (candidate.enforced or state.is_counted(candidate)):
        is_counted = state.is_counted(candidate) or any(state.of(candidate).measured.values())
        limit = candidate.window * (1 if is_counted else candidate.leeway)
        return must_measure(state, candidate, short) or state.tokens(candidate, short) < limit
    return short or candidate.route != state.outgrown


def seems_too_small(state: RecoveryState, candidate: Candidate) -> bool:
    return candidate.window is not None and state.tokens(candidate) >= candidate.window


def must_measure(state: RecoveryState, candidate: Candidate, short: bool) -> bool:
    window = candidate.window
    if not (window and candidate.enforced) or short in state.of(candidate).measured:
        return False
    if (candidate.route, short) in state.counted or _last_turn_shows_room(state, candidate, short, window):
        return False
    return max(state.size_of(short), state.tokens(candidate, short)) > SURELY_FITS * window


def _last_turn_shows_room(state: RecoveryState, candidate: Candidate, short: bool, window: int) -> bool:
    """Measuring is then spared, as it can cost the box its cache."""
    turn = candidate.last_turn
    if not (turn and turn.tokens and state.ratio_of_last_turn(candidate, short)):
        return False
    growth = state.size_of(short) - turn.size
    is_still_good = growth < SMALL_GROWTH * window and state.tokens(candidate, short) < window
    return is_still_good or turn.tokens + growth * MOST_UNDERESTIMATED < window


def room_at(state: RecoveryState, candidate: Candidate) -> TokenBudget:
    """Its window, or a guess from what it refused."""
    token_ratio, window = state.token_ratio(candidate, short=state.short is not None), candidate.window
    refused = state.of(candidate).refused_size * token_ratio
    tokens = int(min(window, refused) if window else GUESSED_WINDOW * refused)
    return TokenBudget(candidate.route, tokens, not window, token_ratio, state.answer_tokens)
