"""A state and what came of a step -> the next state. Pure, and the only place where a state follows from another."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeVar

from app.policy.flaws import after_flaw, after_window_full, is_flaw
from app.policy.overflow import DOUBTED, after_overflow, reconcile_verdict
from app.policy.state import RecoveryState, TargetState
from app.policy.steps import (
    Compressed,
    Evicted,
    Failed,
    Preparation,
    Prepared,
    Queued,
    Recalled,
    Reconfigured,
    RepairNoted,
    StepResult,
    Waited,
)
from classifier import Fault, Reason

MAX_RESTARTS = 5

T = TypeVar("T")


def after(state: RecoveryState, outcome: StepResult) -> RecoveryState:
    state = state if isinstance(outcome, Reconfigured) else replace(state, latest=None)
    match outcome:
        case Failed():
            return _failed(state, outcome)
        case Prepared():
            return _prepared(state, outcome)
        case Queued(seconds, ends_round):
            state = replace(_extend_deadline(state, seconds), has_queued=True)
            return _next_round(state) if ends_round else state
        case Waited():
            return _next_round(state)
        case Compressed():
            return _compressed(_extend_deadline(state, outcome.seconds), outcome)
        case RepairNoted():
            return _repaired(state, outcome)
        case Evicted():
            return _evicted(state, outcome)
        case Recalled():
            return _recalled(state, outcome)
        case Reconfigured():
            return _reconfigured(state, outcome)


def _failed(state: RecoveryState, failed: Failed) -> RecoveryState:
    offer, candidate = failed.offer, failed.offer.candidate
    if failed.had_output:
        state = _restarted(state)
    verdict = reconcile_verdict(state, offer, failed.verdict, failed.had_output)
    target = state.of(candidate)
    target = replace(target, verdict=verdict, cannot_continue=target.cannot_continue or failed.cannot_continue)
    state = replace(state, latest=replace(failed, verdict=verdict)).with_target(candidate, target)
    if verdict.rule == Fault.WINDOW_FULL:
        state = after_window_full(state, failed)
    elif verdict.reason is Reason.CONTEXT_OVERFLOW:
        state = after_overflow(state, offer, verdict)
    else:
        state = after_flaw(state, failed) if is_flaw(verdict) else _counted_as_a_try(state)
    if failed.delivered and failed.delivered != state.delivered:
        still_fits = failed.delivered.text == state.delivered.text and failed.delivered.is_exact
        usable = state.usable if still_fits else None
        state = replace(state, delivered=failed.delivered, delivered_by=candidate.route, usable=usable)
    return replace(state, usable=failed.usable) if failed.usable else state


def _counted_as_a_try(state: RecoveryState) -> RecoveryState:
    assert state.latest
    failed, verdict, target = state.latest, state.latest.verdict, state.of(state.latest.offer.candidate)
    never_began = verdict.rule == Fault.NO_OUTPUT and not failed.had_output
    target = replace(
        target,
        doubted=target.doubted or verdict.rule == DOUBTED,
        excluded=not (verdict.retryable or failed.is_unexplained) or never_began,
        tries=target.tries + 1,
        round=state.round,
        not_before=failed.now + (verdict.wait or 0),
    )
    state = replace(state, unexplained=state.unexplained + failed.is_unexplained)
    if verdict.retryable and state.troubled_since is None:
        state = replace(state, troubled_since=failed.now)
    return state.with_target(failed.offer.candidate, target)


def _restarted(state: RecoveryState) -> RecoveryState:
    """New output starts the deadline and the rounds afresh, a few times."""
    if state.restarts >= MAX_RESTARTS:
        return state
    return _each_target(replace(state, restarts=state.restarts + 1, round=0, troubled_since=None), _reset_retries)


def _reset_retries(target: TargetState) -> TargetState:
    return replace(target, verdict=None, tries=0, round=-1)


def _prepared(state: RecoveryState, prepared: Prepared) -> RecoveryState:
    offer = prepared.step.offer
    target = state.of(offer.candidate)
    match prepared.step.what:
        case Preparation.PROBE:
            target = replace(target, probed=True)
        case Preparation.LOAD:
            target = replace(target, loaded=True)
        case Preparation.MEASURE:
            target = replace(target, measured={**target.measured, offer.short: prepared.token_ratio})
    return state.with_target(offer.candidate, target)


def _next_round(state: RecoveryState) -> RecoveryState:
    return _each_target(replace(state, round=state.round + 1), lambda each: replace(each, probed=False))


def _extend_deadline(state: RecoveryState, seconds: float) -> RecoveryState:
    """Time spent queued or compressing does not count against the deadline."""
    return state if state.troubled_since is None else replace(state, troubled_since=state.troubled_since + seconds)


def _compressed(state: RecoveryState, compressed: Compressed) -> RecoveryState:
    state = replace(state, compressions=state.compressions + 1)
    if compressed.short is None:
        return replace(state, may_compress=False)
    return _each_target(
        replace(state, short=compressed.short, filled=_whole_only(state.filled)),
        lambda each: replace(each, output_room=_whole_only(each.output_room), measured=_whole_only(each.measured)),
    )


def _whole_only(by_form: Mapping[bool, T]) -> dict[bool, T]:
    return {short: value for short, value in by_form.items() if not short}


def _repaired(state: RecoveryState, repaired: RepairNoted) -> RecoveryState:
    candidate = repaired.step.offer.candidate
    target = replace(state.of(candidate), fixes=(*state.of(candidate).fixes, *repaired.step.fixes), excluded=False)
    return state.with_target(candidate, _reset_retries(target))


def _evicted(state: RecoveryState, evicted: Evicted) -> RecoveryState:
    """Where room was made, the target is asked again at once."""
    if not evicted.made_room:
        return state
    target = replace(state.of(evicted.candidate), round=-1)
    return replace(state, evictions=state.evictions + 1).with_target(evicted.candidate, target)


def _recalled(state: RecoveryState, recalled: Recalled) -> RecoveryState:
    short, made = recalled.short, recalled.short.compaction.made
    if not short.proves_overflow:
        return replace(state, short=short)
    outgrown = made.route if made.window_is_guessed else ""
    return replace(state, short=short, counted={(made.route, False): made.token_ratio}, outgrown=outgrown)


def _reconfigured(state: RecoveryState, edit: Reconfigured) -> RecoveryState:
    """A backend whose settings have changed starts afresh, since the edit may be the cure."""
    return replace(
        state,
        retry=edit.retry,
        overflow_to_fallback=edit.overflow_to_fallback,
        may_compress=edit.may_compress,
        short=state.short if edit.may_compress else None,
        targets={
            target: TargetState(its.fallback, its.verdict) if target.backend in edit.edited_backends else its
            for target, its in state.targets.items()
        },
    )


def _each_target(state: RecoveryState, change: Callable[[TargetState], TargetState]) -> RecoveryState:
    return replace(state, targets={target: change(its) for target, its in state.targets.items()})
