"""What a failure means, given all else that is known of the request, and which failure its client hears of."""

from collections.abc import Sequence
from dataclasses import replace

from app.policy.retries import BAD_REQUEST, WORTH_WAITING, was_refused
from app.policy.state import RecoveryState
from app.policy.steps import AttemptPlan, Failed
from app.policy.window import fits
from app.rewrite.repairs.table import repairs_for
from app.scheduling.candidate import Candidate
from classifier import Fault, Reason, Verdict, verdict_on
from classifier.refusals import Refusal
from engines.chat.request import Request

ALL_DRAINING = Verdict(Reason.OVERLOADED, rule="draining")
KEY_WITHDRAWN = Verdict(Reason.AUTH, rule="key-withdrawn")
# Engines answer 500 to whatever their request parser or their template throws.
MAY_BE_A_REFUSAL = (*BAD_REQUEST, Reason.SERVER_ERROR, Reason.UNKNOWN)
TOO_MUCH = (Reason.PAYLOAD_TOO_LARGE, Reason.CONTEXT_OVERFLOW)  # a batch may be split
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
TOO_LARGE = "exceeds-known-window"
SEEMS_TO_FIT = 0.75  # of the window
SEEMS_TO_FIT_A_NEW_WINDOW = 0.33  # where the error names a window that is news to us, only a gross mismatch is doubted
SURELY_EXCEEDS = 1.5
MAY_HIDE_AN_OVERFLOW = (Reason.FORMAT_ERROR, Reason.UNKNOWN, Reason.SERVER_ERROR)


def final_verdict(state: RecoveryState, candidates: Sequence[Candidate]) -> Verdict:
    told = [(target.fallback, target.verdict) for target in state.targets.values() if target.verdict]
    if was_refused(state, Reason.FORMAT_ERROR):
        told = [(fallback, verdict) for fallback, verdict in told if not fallback]
    if cramped := [candidate for candidate in candidates if not fits(state, candidate, compressed=False)]:
        largest = max(cramped, key=lambda each: (not each.fallback, each.window or 0))
        # It leads, since it speaks of the whole history, where an error may speak of a shortened one.
        told.insert(0, (largest.fallback, _overflow(state, largest)))
    return min(told, key=_how_telling)[1] if told else verdict_on(Fault.UNREACHABLE)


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


def reconcile_verdict(state: RecoveryState, plan: AttemptPlan, verdict: Verdict, had_output: bool = False) -> Verdict:
    """The verdict as it stands against what is known of the attempt, and of the prompt's size."""
    if verdict.fault in (Fault.WINDOW_FULL, Fault.PROMPT_CUT) or verdict.is_operators:  # none is a guess
        return verdict
    if had_output and verdict.reason in (Reason.FORMAT_ERROR, Reason.UNSUPPORTED):  # it had taken the request
        return replace(verdict, reason=Reason.SERVER_ERROR, cause=None, rule="after-output", vague=False)
    candidate = plan.candidate
    tokens = state.tokens(candidate, plan.compressed)
    window = verdict.window or candidate.window
    if verdict.should_compress and verdict.prompt_tokens is None and not candidate.is_resizable:
        share = SEEMS_TO_FIT if window == candidate.window else SEEMS_TO_FIT_A_NEW_WINDOW
        has_other_evidence = state.compressed_history is not None or state.of(candidate).doubted
        if tokens < share * window if window else not has_other_evidence:
            return replace(verdict, reason=Reason.OVERLOADED, rule="overflow-doubted", is_doubted=True)
    if verdict.vague and verdict.reason in MAY_HIDE_AN_OVERFLOW and window and tokens > SURELY_EXCEEDS * window:
        return replace(verdict, reason=Reason.CONTEXT_OVERFLOW, cause=None, rule=TOO_LARGE)
    return verdict


def count_stopped(verdict: Verdict, window: int | None) -> bool:
    """A count of one past the window says only that counting stopped there."""
    return window is not None and verdict.prompt_tokens == window + 1


def judged(state: RecoveryState, failed: Failed, sent: Request) -> Failed:
    """Takes a failure with the classifier's verdict, and adds what it calls for. `sent` is what the backend got."""
    verdict = reconcile_verdict(state, failed.plan, failed.verdict, failed.had_output)
    failed = replace(failed, verdict=verdict)
    may_be_a_refusal = verdict.reason in MAY_BE_A_REFUSAL or (verdict.reason in TOO_MUCH and not sent.generates)
    if failed.had_output or not failed.failure or verdict.fault or not may_be_a_refusal:
        return failed
    refusal = Refusal(verdict, failed.failure)
    before = state.of(failed.plan.candidate).verdict
    repairs, impossible = repairs_for(refusal, sent)
    # A fault of the engine's may pass by itself, so nothing is given up for it until it has come twice.
    is_sure = verdict.reason in BAD_REQUEST or (before is not None and before.message == verdict.message)
    if (repairs or impossible) and (is_sure or not (impossible or any(repair.rule.loses for repair in repairs))):
        return replace(failed, repairs=repairs, impossible=impossible)
    # The history's calls are sound, or there would be a repair. So the model wrote the one that is complained of.
    is_the_models_call = refusal.says(r"parse tool.call arg")
    names_nothing = verdict.vague and not refusal.names_part_of(sent.body)
    return replace(
        failed, is_unexplained=verdict.reason is Reason.FORMAT_ERROR and (names_nothing or is_the_models_call)
    )
