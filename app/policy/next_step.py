"""A request's state, and its targets in order of preference -> the next step.

In this order:
1. The latest failure may call for something by itself: to stop, or to make room on the box.
2. Only targets that can take the request, and could finish what the client has, are considered.
3. The model's own targets come first, and its fallbacks join once those have had their rounds.
4. The first plan that is due is taken. With none, the history is compressed, or the request waits, or it ends.
5. A plan is queued for while its backend is full, and prepared for until its window can be judged. Then it is sent.
"""

from collections.abc import Sequence

from app.core.context import model_name
from app.policy.retries import MAX_SAMPLES, is_due, is_long_outage, may_ask, wait_for_next_round, went_silent
from app.policy.state import RecoveryState
from app.policy.steps import (
    Accept,
    AttemptPlan,
    Compress,
    Evict,
    Failed,
    GiveUp,
    Preparation,
    Prepare,
    Queue,
    Send,
    Step,
    Wait,
)
from app.policy.verdicts import ALL_DRAINING, final_verdict, lacking
from app.policy.window import least_tokens, must_measure, options, size_for
from app.rewrite.asking_again import Correct, EnforceChoice
from app.rewrite.edits import (
    ApplySettings,
    AskForCalls,
    AskForUsage,
    Compact,
    Continue,
    Edit,
    LimitOutput,
    Resample,
    SetWindow,
)
from app.scheduling.candidate import Candidate
from classifier import Cause, Verdict
from engines.chat.size import history_tokens
from engines.chat.tool_choice import EVERY_DEMAND

MAX_EVICTIONS = 8
LEAST_ROOM = 64  # tokens, where the prompt only seems to fill the window

Choosing = AttemptPlan | Queue | Wait | None


def next_step(state: RecoveryState, candidates: Sequence[Candidate], now: float) -> Step:
    if state.latest and (reaction := _reaction(state, state.latest, candidates)):
        return reaction
    if candidates and all(candidate.lacks for candidate in candidates):
        return GiveUp(lacking(candidates))
    candidates = [candidate for candidate in candidates if not candidate.lacks]
    if candidates and all(candidate.is_draining for candidate in candidates):
        return _ending(state, ALL_DRAINING)
    candidates = [candidate for candidate in candidates if not candidate.is_draining]
    able = [candidate for candidate in candidates if _could_finish(state, candidate)]
    choice = _choose(state, _with_samples_left(state, able), now, is_long_outage(state, candidates))
    if isinstance(choice, AttemptPlan):
        return _step_towards(state, choice)
    return choice or _ending(state, final_verdict(state, able))


def edits_for(state: RecoveryState, plan: AttemptPlan) -> tuple[Edit, ...]:
    """All that sets what this plan sends apart from what the client asked."""
    candidate = plan.candidate
    delivered = state.delivered
    edits: list[Edit] = [ApplySettings(candidate.settings)]
    if plan.compressed and state.compressed_history:
        edits += Compact(state.compressed_history), state.compressed_history.recall
    correction = correction_for(state, plan)
    own_samples = state.of(candidate).invalid_answers
    # The client chose its temperature, so a correction is tried before another one is.
    if own_samples > 1 if correction else state.must_vary or own_samples:
        edits.append(Resample(state.invalid_answers, candidate.greedy_by_default))
    if correction:
        edits.append(correction)
    if state.correction and state.correction.complaint.ignored_choice:
        edits.append(EnforceChoice(EVERY_DEMAND, by_schema="required" in candidate.ignores_choice))
    elif candidate.ignores_choice:
        edits.append(EnforceChoice(candidate.ignores_choice))
    if delivered.needs_only_calls:
        edits.append(AskForCalls())
    elif delivered.text:
        edits.append(Continue(delivered))
    if plan.max_tokens:
        edits.append(LimitOutput(plan.max_tokens))
    if size := size_for(state, plan):
        edits.append(SetWindow(size, max(LEAST_ROOM, size - least_tokens(state, plan))))
    if candidate.is_paid:
        edits.append(AskForUsage())
    return (*edits, *candidate.repairs)


def correction_for(state: RecoveryState, plan: AttemptPlan) -> Correct | None:
    """None where the window has no room for it: it is no reason to shorten a history."""
    correction, window = state.correction, plan.candidate.window
    if not (correction and correction.complaint.can_be_told) or state.delivered.to_continue:
        return None
    tokens = state.tokens(plan.candidate, plan.compressed) + history_tokens(correction.messages)
    return None if window and tokens >= window else correction


def _ending(state: RecoveryState, verdict: Verdict) -> Accept | GiveUp:
    return Accept(state.best_effort) if state.best_effort else GiveUp(verdict)


def _reaction(state: RecoveryState, failed: Failed, candidates: Sequence[Candidate]) -> Step | None:
    verdict = failed.verdict
    if not verdict.should_fallback:
        return GiveUp(verdict, failed.failure)
    # An edit may have taken it out of the route.
    candidate = next((each for each in candidates if each.target == failed.plan.candidate.target), None)
    if not (candidate and candidate.may_evict and verdict.cause is Cause.MEMORY_CEILING):
        return None
    return None if failed.crowded or candidate.is_draining or state.evictions >= MAX_EVICTIONS else Evict(candidate)


def _could_finish(state: RecoveryState, candidate: Candidate) -> bool:
    delivered = state.delivered
    if not (delivered.is_exact and delivered.text):
        return delivered.is_exact  # with nothing or only reasoning sent, any target may start again
    can_go_on = delivered.needs_only_calls or (candidate.continues and not state.of(candidate).cannot_continue)
    return can_go_on and model_name(candidate.target) in state.written_by


def _with_samples_left(state: RecoveryState, candidates: list[Candidate]) -> list[Candidate]:
    """Once the samples are spent, only a target that has given no invalid answer is still asked, or waited for.

    An answer that the client could use ends the search, unless it is empty. No fallback is asked to better it.
    """
    if state.invalid_answers < MAX_SAMPLES:
        return candidates
    unspoiled = [each for each in candidates if not state.of(each).invalid_answers]
    if not state.best_effort:
        return unspoiled
    return [each for each in unspoiled if state.best_effort.is_empty and each.is_working and not each.fallback]


def _choose(
    state: RecoveryState, candidates: Sequence[Candidate], now: float, in_long_outage: bool
) -> Choosing | Compress:
    own = [candidate for candidate in candidates if not candidate.fallback]
    fallbacks = [candidate for candidate in candidates if candidate.fallback]
    plans, compress = options(state, own, fallbacks, now)
    choice = compress or _plan_or_wait(state, plans, now, in_long_outage)
    some_is_awake = any(candidate.up and not went_silent(state, candidate) for candidate in own)
    if not fallbacks or (some_is_awake and (compress or not _own_had_their_turn(state, choice))):
        return choice
    wider = options(state, candidates, (), now)
    plans = sorted(plans + [each for each in wider.plans if each not in plans], key=lambda plan: not plan.candidate.up)
    return wider.compress or _plan_or_wait(state, plans, now, in_long_outage) or compress


def _own_had_their_turn(state: RecoveryState, choice: Choosing | Compress) -> bool:
    """The last sample goes to a fallback only where the client would otherwise get an error."""
    is_last_sample = state.invalid_answers == MAX_SAMPLES - 1 and not state.best_effort
    return choice is None or is_last_sample or state.round + isinstance(choice, Wait) >= state.retry.rounds


def _plan_or_wait(state: RecoveryState, plans: Sequence[AttemptPlan], now: float, in_long_outage: bool) -> Choosing:
    live = [plan for plan in plans if may_ask(state, plan.candidate, in_long_outage)]
    if any(plan.candidate.is_second_best for plan in live):
        live = _best_while_there_is_hope(state, live, now)
    due = [plan for plan in live if is_due(state, plan.candidate, now)]
    if not due:
        return wait_for_next_round(state, live, now)
    if state.invalid_answers:
        # The first correction goes to the box that has the prompt in its cache.
        sign = -1 if state.correction and state.invalid_answers == 1 else 1
        due.sort(key=lambda plan: (not plan.candidate.is_working, sign * state.of(plan.candidate).invalid_answers))
    due.sort(key=lambda plan: went_silent(state, plan.candidate))
    return _queue_or_keep_place(state, live, due, now) if due[0].candidate.full else due[0]


def _best_while_there_is_hope(state: RecoveryState, plans: list[AttemptPlan], now: float) -> list[AttemptPlan]:
    """A target that takes the request as it is has its rounds before a repair loses anything."""
    best = [plan for plan in plans if not plan.candidate.is_second_best]
    hopeful = [
        each for each in best if each.candidate.is_working and state.of(each.candidate).tries < state.retry.rounds
    ]
    if any(is_due(state, each.candidate, now) for each in hopeful) or wait_for_next_round(state, hopeful, now):
        return best
    return plans


def _queue_or_keep_place(state: RecoveryState, live: list[AttemptPlan], due: list[AttemptPlan], now: float) -> Choosing:
    """A place in one queue is not given up for the end of another."""
    plan = next((each for each in due if each.candidate.has_place and each.candidate.is_working), due[0])
    if not plan.candidate.full:
        return plan
    idle = [each for each in live if each not in due and each.candidate.is_working and not each.candidate.full]
    wait = wait_for_next_round(state, idle, now) if state.round + 1 < state.retry.rounds else None
    is_new = not (state.has_queued or state.delivered.started)
    return Queue(plan, wait.seconds if wait else None, may_be_refused=is_new)


def _step_towards(state: RecoveryState, plan: AttemptPlan) -> Step:
    candidate = plan.candidate
    edits = edits_for(state, plan)
    if not candidate.up and not state.of(candidate).probed:
        return Prepare(plan, edits, Preparation.PROBE)
    if (size := size_for(state, plan)) not in (candidate.present_window, state.of(candidate).grown_to):
        return Prepare(plan, edits, Preparation.GROW, size)
    if candidate.window_is_stale:
        return Prepare(plan, edits, Preparation.LOAD)
    if must_measure(state, candidate, plan.compressed):
        return Prepare(plan, edits, Preparation.MEASURE)
    return Send(plan, edits)
