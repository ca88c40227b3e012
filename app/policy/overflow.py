"""Whether to believe an overflow, and what it shows about a target. Pure."""

from dataclasses import replace

from app.policy.state import RecoveryState
from app.policy.steps import AttemptPlan
from app.rewrite.compaction import MIN_OUTPUT
from classifier import Cause, Fault, Reason, Verdict

DOUBTED = "overflow-doubted"
OPERATORS_RULE = "rules["
AFTER_OUTPUT = "after-output"
TOO_LARGE = "exceeds-known-window"
SEEMS_TO_FIT = 0.75  # of the window
SEEMS_TO_FIT_A_NEW_WINDOW = 0.33  # where the error names a window that is news to us, only a gross mismatch is doubted
SURELY_EXCEEDS = 1.5
MAY_HIDE_AN_OVERFLOW = (Reason.FORMAT_ERROR, Reason.UNKNOWN, Reason.SERVER_ERROR)


def reconcile_verdict(state: RecoveryState, offer: AttemptPlan, verdict: Verdict, had_output: bool = False) -> Verdict:
    """The verdict as it stands against what is known of the attempt, and of the prompt's size."""
    if verdict.rule == Fault.WINDOW_FULL or verdict.rule.startswith(OPERATORS_RULE):  # neither is a guess
        return verdict
    if had_output and verdict.reason in (Reason.FORMAT_ERROR, Reason.UNSUPPORTED):  # it had taken the request
        return replace(verdict, reason=Reason.SERVER_ERROR, cause=None, rule=AFTER_OUTPUT, vague=False)
    candidate = offer.candidate
    tokens, window = state.tokens(candidate, offer.short), verdict.window or candidate.window
    if verdict.should_compress and verdict.prompt_tokens is None:
        share = SEEMS_TO_FIT if window == candidate.window else SEEMS_TO_FIT_A_NEW_WINDOW
        has_other_evidence = state.short is not None or state.of(candidate).doubted
        if tokens < share * window if window else not has_other_evidence:
            return replace(verdict, reason=Reason.OVERLOADED, rule=DOUBTED)
    if verdict.vague and verdict.reason in MAY_HIDE_AN_OVERFLOW and window and tokens > SURELY_EXCEEDS * window:
        return replace(verdict, reason=Reason.CONTEXT_OVERFLOW, cause=None, rule=TOO_LARGE)
    return verdict


def count_stopped(verdict: Verdict, window: int | None) -> bool:
    """A count of one past the window says only that counting stopped there."""
    return window is not None and verdict.prompt_tokens == window + 1


def after_overflow(state: RecoveryState, offer: AttemptPlan, verdict: Verdict) -> RecoveryState:
    window = verdict.window or offer.candidate.window
    if verdict.cause is Cause.OUTPUT_BUDGET:
        return _after_output_refused(state, offer, verdict, window)
    return _after_prompt_refused(state, offer, verdict, window)


def _after_prompt_refused(
    state: RecoveryState, offer: AttemptPlan, verdict: Verdict, window: int | None
) -> RecoveryState:
    candidate, size = offer.candidate, state.size_of(offer.short)
    target = replace(state.of(candidate), refused_size=size)
    if verdict.prompt_tokens:
        least = state.token_ratio(candidate, offer.short) if count_stopped(verdict, window) else 0
        token_ratio = max(verdict.prompt_tokens / max(1.0, size), least)
        state = replace(state, counted={**state.counted, (candidate.route, offer.short): token_ratio})
    elif window:
        target = replace(target, least_ratio=1.1 * window / max(1.0, size))
    return state.with_target(candidate, target)


def _after_output_refused(
    state: RecoveryState, offer: AttemptPlan, verdict: Verdict, window: int | None
) -> RecoveryState:
    target, sent = state.of(offer.candidate), offer.max_tokens or state.asked_output
    floor = min(MIN_OUTPUT, state.asked_output or MIN_OUTPUT)
    prompt = verdict.prompt_tokens or state.tokens(offer.candidate, offer.short)
    room = verdict.output_limit or (window - prompt if window else None)
    if room is not None and room < floor and window and verdict.prompt_tokens and prompt + floor > window:
        return _after_prompt_refused(state, offer, verdict, window)  # the counts leave no room to answer in
    if sent is not None and sent <= floor:
        return state.with_target(offer.candidate, replace(target, excluded=True))
    guess = room if room is not None else 4 * MIN_OUTPUT
    if sent is not None and (offer.max_tokens or guess >= sent - 1):  # the figures have misled us
        guess = min(guess, sent // 2)
    output_room = {**target.output_room, offer.short: max(floor, guess)}
    return state.with_target(offer.candidate, replace(target, output_room=output_room))
