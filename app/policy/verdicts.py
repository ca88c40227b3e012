"""Which of a request's failures its client hears of. Pure."""

from collections.abc import Sequence

from app.policy.fit import fits
from app.policy.overflow import TOO_LARGE
from app.policy.retries import BAD_REQUEST, WORTH_WAITING, was_refused
from app.policy.state import RecoveryState
from app.scheduling.candidate import Candidate
from classifier import Fault, Reason, Verdict

ALL_DRAINING = Verdict(Reason.OVERLOADED, rule="draining")
NEEDS = {"image": "images", "file": "files such as a PDF"}
# First those that say what the client can do about it.
MOST_TELLING_FIRST = (
    *WORTH_WAITING,
    *BAD_REQUEST,
    Reason.CONTEXT_OVERFLOW,
    Reason.PAYLOAD_TOO_LARGE,
    Reason.TIMEOUT,
    Reason.SERVER_ERROR,
    Reason.UNKNOWN,
    Reason.CONNECTION,
    Reason.BILLING,
    Reason.AUTH,
    Reason.MODEL_NOT_FOUND,
)


def final_verdict(state: RecoveryState, candidates: Sequence[Candidate]) -> Verdict:
    told = [(target.fallback, target.verdict) for target in state.targets.values() if target.verdict]
    if was_refused(state, Reason.FORMAT_ERROR):
        told = [(fallback, verdict) for fallback, verdict in told if not fallback]
    if cramped := [candidate for candidate in candidates if not fits(state, candidate, short=False)]:
        largest = max(cramped, key=lambda each: (not each.fallback, each.window or 0))
        # It leads, since it speaks of the whole history, where an error may speak of a shortened one.
        told.insert(0, (largest.fallback, _overflow(state, largest)))
    return min(told, key=_how_telling)[1] if told else Verdict(Reason.CONNECTION, rule=Fault.UNREACHABLE)


def lacking(candidates: Sequence[Candidate]) -> Verdict:
    needed = " and ".join(sorted({NEEDS.get(each.lacks, each.lacks) for each in candidates}))
    message = f"The request needs a model that takes {needed}, and no target of this model does."
    return Verdict(Reason.UNSUPPORTED, rule="no-target-can", message=message)


def _overflow(state: RecoveryState, candidate: Candidate) -> Verdict:
    is_a_guess = state.of(candidate).least_ratio and not state.is_counted(candidate)
    tokens = state.tokens(candidate) if candidate.window and not is_a_guess else None
    return Verdict(Reason.CONTEXT_OVERFLOW, rule=TOO_LARGE, prompt_tokens=tokens, window=candidate.window)


def _how_telling(told: tuple[bool, Verdict]) -> tuple[bool, bool, int, float]:
    fallback, verdict = told
    place = MOST_TELLING_FIRST.index(verdict.reason)
    return verdict.reason is not Reason.OVERLOADED, fallback, place, verdict.wait or 0
