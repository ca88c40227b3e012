"""Whether a target that has failed is asked again, and when."""

from collections.abc import Sequence

from app.policy.state import RecoveryState
from app.policy.steps import AttemptPlan, Wait
from app.scheduling.candidate import Candidate
from classifier import Cause, Fault, Reason, Verdict

MIN_BACKOFF = 0.02
MAX_BACKOFF = 8.0
MAX_SAMPLES = 3  # invalid answers, after which no target that gave one is asked again
THE_MODELS_OWN = (Cause.LOOP, Cause.EMPTY, Cause.BAD_CALL, Cause.BAD_JSON)  # garbage is the box's
BAD_REQUEST = (Reason.FORMAT_ERROR, Reason.UNSUPPORTED)
WORTH_WAITING = (Reason.OVERLOADED, Reason.RATE_LIMIT)


def time_left(state: RecoveryState, now: float) -> float:
    return state.retry.deadline - (0 if state.troubled_since is None else now - state.troubled_since)


def is_long_outage(state: RecoveryState, candidates: Sequence[Candidate]) -> bool:
    """Clients retry on top of us, so a whole deadline for each of their tries would add up to many minutes."""
    long_ago = state.arrived - state.retry.deadline
    return all(each.down_since is not None and each.down_since <= long_ago for each in candidates)


def was_refused(state: RecoveryState, *reasons: Reason) -> bool:
    """By one of the model's own targets."""
    return any(each.verdict and each.verdict.reason in reasons and not each.fallback for each in state.targets.values())


def may_ask(state: RecoveryState, candidate: Candidate, in_long_outage: bool) -> bool:
    target = state.of(candidate)
    verdict = target.verdict
    if not target.tries or not verdict:
        return True
    if verdict.fault is Fault.QUEUE_FULL or (in_long_outage and not _shows_life(verdict)):
        return False
    if verdict.reason in BAD_REQUEST:  # it is not excluded, so its refusal named nothing: that gets one more try in all
        return state.unexplained == 1 and not any(each.excluded for each in state.targets.values())
    # A request that one box refused as bad waits neither for another to wake, nor, if malformed, for a fallback.
    if candidate.fallback and was_refused(state, Reason.FORMAT_ERROR):
        return False
    if verdict.fault is Fault.UNREACHABLE:
        return not was_refused(state, *BAD_REQUEST)
    return verdict.reason in (*WORTH_WAITING, Reason.CONTEXT_OVERFLOW) or target.tries < state.retry.rounds


def _shows_life(verdict: Verdict) -> bool:
    """Whether this error proves that the engine is running.

    A plain 503 does not: a gateway sends it for one that is off.
    """
    is_about_the_request = verdict.reason in (Reason.RATE_LIMIT, Reason.CONTEXT_OVERFLOW)
    return is_about_the_request or verdict.cause in (Cause.MODEL_LOADING, Cause.MEMORY_CEILING)


def went_silent(state: RecoveryState, candidate: Candidate) -> bool:
    """Asking it again could take as long again, so every other target goes first."""
    verdict = state.of(candidate).verdict
    return verdict is not None and verdict.fault in (Fault.SILENCE, Fault.NO_OUTPUT)


def is_due(state: RecoveryState, candidate: Candidate, now: float) -> bool:
    """Each target is asked once in a round, and not before its Retry-After."""
    target = state.of(candidate)
    return target.round < state.round and target.not_before <= now


def wait_for_next_round(state: RecoveryState, plans: Sequence[AttemptPlan], now: float) -> Wait | None:
    """None where no round could start before the deadline."""
    first = min(plans, key=lambda plan: max(now, state.of(plan.candidate).not_before), default=None)
    left = time_left(state, now)
    if first is None or left <= 0 or (soonest := state.of(first.candidate).not_before - now) > left:
        return None
    least = max(state.retry.backoff, MIN_BACKOFF)
    backoff = min(least * 2 ** min(state.round, 20), max(least, MAX_BACKOFF)) * (0.75 + state.jitter / 2)
    # A stream that is being resumed keeps its slot during its first backoff, so new requests cannot overtake it.
    keeps_place = state.delivered.started and state.round == 0 and soonest <= backoff
    return Wait(max(soonest, min(backoff - state.waited, left)), first if keeps_place else None)
