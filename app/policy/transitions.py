"""A state and what came of a step -> the next state. This is the only place where one state follows from another."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from app.policy.retries import BAD_REQUEST, THE_MODELS_OWN
from app.policy.state import RecoveryState, TargetState
from app.policy.steps import (
    AttemptPlan,
    Compressed,
    Evicted,
    Failed,
    Preparation,
    Prepared,
    Queued,
    Reconfigured,
    StepResult,
    Waited,
)
from app.policy.verdicts import count_stopped
from app.policy.window import size_for
from app.rewrite.compaction import MIN_OUTPUT, CompressedHistory
from classifier import Cause, Fault, Reason, Verdict
from engines.chat.answer import Answer

MAX_EXTENSIONS = 5
MAX_REPAIRS = 16  # for each target
LEAST_UNASKED_OUTPUT = 256  # tokens. A limit that only a cap has set is no reason to shorten a history
TEMPLATE_FAILED = 500  # the status with which some engines refuse messages, and so perhaps a correction
NO_RETRIES: dict[str, Any] = {"verdict": None, "tries": 0, "round": -1}

T = TypeVar("T")


def after(state: RecoveryState, result: StepResult) -> RecoveryState:
    state = state if isinstance(result, Reconfigured) else replace(state, latest=None)
    match result:
        case Failed():
            return _failed(state, result)
        case Prepared():
            return _prepared(state, result)
        case Queued(seconds, ends_round):
            state = replace(_extend_deadline(state, seconds), has_queued=True)
            return _next_round(state) if ends_round else state
        case Waited(seconds, ends_round):
            return _next_round(state) if ends_round else replace(state, waited=state.waited + seconds)
        case Compressed(history, seconds):
            return _compressed(_extend_deadline(state, seconds), history)
        case Evicted(candidate, made_room):  # where room was made, the target is asked again at once
            return (
                replace(state, evictions=state.evictions + 1).with_target(candidate, round=-1) if made_room else state
            )
        case CompressedHistory():
            return _reused(state, result)
        case Reconfigured():
            return _reconfigured(state, result)


def _failed(state: RecoveryState, failed: Failed) -> RecoveryState:
    candidate = failed.plan.candidate
    verdict = failed.verdict
    state = replace(_after_output(state, failed), latest=failed)
    target = state.of(candidate)
    if len(target.repairs) < MAX_REPAIRS and not set(failed.repairs) <= set(target.repairs):
        return state.with_target(candidate, repairs=(*target.repairs, *failed.repairs), **NO_RETRIES)
    if state.correction and verdict.reason in (Reason.CONTEXT_OVERFLOW, *BAD_REQUEST) and not failed.had_output:
        return replace(state, correction=None)  # the request was taken without it
    if state.correction and failed.failure and failed.failure.status == TEMPLATE_FAILED:
        state = replace(state, correction=None)
    state = state.with_target(
        candidate, verdict=verdict, cannot_continue=target.cannot_continue or failed.cannot_continue
    )
    size = size_for(state, failed.plan)
    if verdict.should_compress and size and size < (candidate.window or 0):
        state = _after_size_outgrown(state, failed, size)
    elif verdict.fault is Fault.WINDOW_FULL:
        state = _after_window_full(state, failed)
    elif verdict.reason is Reason.CONTEXT_OVERFLOW:
        state = _after_overflow(state, failed.plan, verdict)
    elif verdict.cause in (*THE_MODELS_OWN, Cause.GARBAGE):
        varies = state.must_vary or verdict.cause in THE_MODELS_OWN
        state = replace(
            state, invalid_answers=state.invalid_answers + 1, must_vary=varies, correction=failed.correction
        )
        state = state.with_target(candidate, invalid_answers=target.invalid_answers + 1)
    else:
        state = _counted_as_a_try(state, failed)
    return _with_what_was_delivered(state, failed)


def _after_output(state: RecoveryState, failed: Failed) -> RecoveryState:
    """Output that reached the client starts the deadline and the rounds afresh. Other output only stops the clock."""
    if failed.output_seconds is None or state.extensions >= MAX_EXTENSIONS:
        return state
    state = replace(state, extensions=state.extensions + 1)
    if failed.delivered in (None, state.delivered):
        return _extend_deadline(state, failed.output_seconds)
    return _each_target(
        replace(state, round=0, waited=0, troubled_since=None), lambda each: replace(each, **NO_RETRIES)
    )


def _with_what_was_delivered(state: RecoveryState, failed: Failed) -> RecoveryState:
    # Silence can be honest, but not where an earlier sample had something to say.
    is_unlikely_silence = failed.verdict.fault is Fault.EMPTY and state.invalid_answers > 1 and not state.best_effort
    delivered = failed.delivered
    if delivered and delivered != state.delivered:
        still_fits = delivered.text == state.delivered.text and delivered.is_exact
        state = replace(
            state,
            delivered=delivered,
            written_by=failed.plan.candidate.model_names,
            best_effort=state.best_effort if still_fits else None,
        )
    if is_unlikely_silence:
        return state
    is_better = not state.best_effort or state.best_effort.is_empty or failed.verdict.fault is Fault.WINDOW_FULL
    return replace(state, best_effort=failed.best_effort) if failed.best_effort and is_better else state


def _counted_as_a_try(state: RecoveryState, failed: Failed) -> RecoveryState:
    verdict = failed.verdict
    target = state.of(failed.plan.candidate)
    never_began = verdict.fault is Fault.NO_OUTPUT and not failed.had_output
    # An engine may hide that it could not read the model's output, and only end the stream. Each sample would end so.
    broke_again = failed.had_output and verdict.fault is Fault.DROPPED and target.tries > 0
    state = replace(
        state, unexplained=state.unexplained + failed.is_unexplained, must_vary=state.must_vary or broke_again
    )
    if verdict.retryable and state.troubled_since is None:
        state = replace(state, troubled_since=failed.now)
    return state.with_target(
        failed.plan.candidate,
        doubted=target.doubted or verdict.is_doubted,
        excluded=not (verdict.retryable or failed.is_unexplained) or never_began,
        tries=target.tries + 1,
        round=state.round,
        not_before=failed.now + (verdict.wait or 0),
    )


def _after_size_outgrown(state: RecoveryState, failed: Failed, size: int) -> RecoveryState:
    """The model can be loaded with a larger window, so this is no overflow yet."""
    candidate, compressed, _ = failed.plan
    estimate = max(1.0, state.estimate_as_asked(candidate, compressed))
    if failed.verdict.prompt_tokens:
        state = _with_count(state, failed.plan, failed.verdict.prompt_tokens / estimate)
    else:
        state = state.with_target(candidate, least_ratio=size / estimate)
    return state.with_target(candidate, outgrown={**state.of(candidate).outgrown, compressed: size})


def _after_window_full(state: RecoveryState, failed: Failed) -> RecoveryState:
    """The prompt fits, so nobody would refuse it. Only a larger window has room for its answer too."""
    (candidate, compressed, _) = failed.plan
    verdict = failed.verdict
    assert failed.best_effort and isinstance(failed.best_effort.answer, Answer)
    if verdict.prompt_tokens:  # which leaves out the answer so far
        estimate = state.estimate_as_asked(candidate, compressed)
        state = _with_count(state, failed.plan, verdict.prompt_tokens / max(1.0, estimate))
    window = max(state.exhausted_window.get(compressed, 0), verdict.window or 0)
    exhausted = {**state.exhausted_window, compressed: window}
    return replace(state, exhausted_window=exhausted, answer_tokens=failed.best_effort.answer.output_tokens)


def _with_count(state: RecoveryState, plan: AttemptPlan, token_ratio: float) -> RecoveryState:
    return replace(state, counted={**state.counted, (plan.candidate.route, plan.compressed): token_ratio})


def _after_overflow(state: RecoveryState, plan: AttemptPlan, verdict: Verdict) -> RecoveryState:
    window = verdict.window or plan.candidate.window
    refused = _after_output_refused if verdict.cause is Cause.OUTPUT_BUDGET else _after_prompt_refused
    return refused(state, plan, verdict, window)


def _after_prompt_refused(
    state: RecoveryState, plan: AttemptPlan, verdict: Verdict, window: int | None
) -> RecoveryState:
    candidate = plan.candidate
    estimate = state.estimate(plan.candidate, plan.compressed)
    if verdict.prompt_tokens:
        least = state.token_ratio(candidate, plan.compressed) if count_stopped(verdict, window) else 0
        state = _with_count(state, plan, max(verdict.prompt_tokens / max(1.0, estimate), least))
    elif window:
        state = state.with_target(candidate, least_ratio=1.1 * window / max(1.0, estimate))
    return state.with_target(candidate, refused_estimate=estimate)


def _after_output_refused(
    state: RecoveryState, plan: AttemptPlan, verdict: Verdict, window: int | None
) -> RecoveryState:
    candidate = plan.candidate
    sent = plan.max_tokens or state.asked_output
    is_the_caps_limit = candidate.is_paid and plan.max_tokens and not state.asked_output
    floor = LEAST_UNASKED_OUTPUT if is_the_caps_limit else min(MIN_OUTPUT, state.asked_output or MIN_OUTPUT)
    prompt = verdict.prompt_tokens or state.tokens(candidate, plan.compressed)
    room = verdict.output_limit or (window - prompt if window else None)
    if room is not None and room < floor and window and verdict.prompt_tokens and prompt + floor > window:
        return _after_prompt_refused(state, plan, verdict, window)  # the counts leave no room to answer in
    if sent is not None and sent <= floor:
        return state.with_target(candidate, excluded=True)
    guess = room if room is not None else 4 * MIN_OUTPUT
    was_lowered = plan.compressed in state.of(candidate).output_room  # after a refusal, and not only by a cap
    if sent is not None and (was_lowered or guess >= sent - 1):  # the figures have misled us
        guess = min(guess, sent // 2)
    return state.with_target(
        candidate, output_room={**state.of(candidate).output_room, plan.compressed: max(floor, guess)}
    )


def _prepared(state: RecoveryState, prepared: Prepared) -> RecoveryState:
    candidate, compressed, _ = prepared.step.plan
    match prepared.step.what:
        case Preparation.PROBE:
            return state.with_target(candidate, probed=True)
        case Preparation.LOAD:
            return state.with_target(candidate, loaded=True)
        case Preparation.GROW:
            return state.with_target(candidate, loaded=True, grown_to=prepared.step.window)
        case Preparation.MEASURE:
            return state.with_target(
                candidate, measured={**state.of(candidate).measured, compressed: prepared.token_ratio}
            )


def _next_round(state: RecoveryState) -> RecoveryState:
    return _each_target(replace(state, round=state.round + 1, waited=0), lambda each: replace(each, probed=False))


def _extend_deadline(state: RecoveryState, seconds: float) -> RecoveryState:
    return state if state.troubled_since is None else replace(state, troubled_since=state.troubled_since + seconds)


def _compressed(state: RecoveryState, history: CompressedHistory | None) -> RecoveryState:
    state = replace(state, compressions=state.compressions + 1)
    if history is None:
        return replace(state, may_compress=False)
    return _each_target(
        replace(state, compressed_history=history, exhausted_window=_whole_only(state.exhausted_window)),
        lambda each: replace(
            each,
            output_room=_whole_only(each.output_room),
            measured=_whole_only(each.measured),
            outgrown=_whole_only(each.outgrown),
        ),
    )


def _whole_only(by_form: Mapping[bool, T]) -> dict[bool, T]:
    return {compressed: value for compressed, value in by_form.items() if not compressed}


def _reused(state: RecoveryState, history: CompressedHistory) -> RecoveryState:
    origin = history.compaction.made
    state = replace(state, compressed_history=history)
    if not history.proves_overflow:
        return state
    overflowed = origin.route if origin.window_is_guessed else ""
    return replace(state, counted={(origin.route, False): origin.token_ratio}, overflowed_route=overflowed)


def _reconfigured(state: RecoveryState, edit: Reconfigured) -> RecoveryState:
    """A backend whose settings have changed starts afresh, since the edit may be the cure."""
    return replace(
        state,
        retry=edit.retry,
        overflow_to_fallback=edit.overflow_to_fallback,
        may_compress=edit.may_compress,
        compressed_history=state.compressed_history if edit.may_compress else None,
        targets={
            target: TargetState(fallback=its.fallback, verdict=its.verdict)
            if target.backend in edit.edited_backends
            else its
            for target, its in state.targets.items()
        },
    )


def _each_target(state: RecoveryState, change: Callable[[TargetState], TargetState]) -> RecoveryState:
    return replace(state, targets={target: change(its) for target, its in state.targets.items()})
