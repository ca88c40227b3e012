"""A request's state, and its targets in order of preference -> the next step. Pure.

In this order:

1. The latest failure may call for something by itself: to stop, to repair the request, or to make room on the box.
2. Only targets that can take the request, and could finish what the client has, are considered.
3. The model's own targets come first, and its fallbacks join once those have had their rounds.
4. The first offer that is due is taken. With none, the history is compressed, or the request waits, or it ends.
5. An offer is queued for while its backend is full, and prepared for until its window can be judged. Then it is sent.
"""

from collections.abc import Sequence

from app.policy.fit import must_measure
from app.policy.flaws import MAX_SAMPLES
from app.policy.offers import plan
from app.policy.retries import is_due, is_long_outage, may_ask, wait_for_next_round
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
    RepairStep,
    Resume,
    Send,
    Step,
    Wait,
)
from app.policy.verdicts import ALL_DRAINING, final_verdict, lacking
from app.scheduling.candidate import Candidate
from classifier import Cause, Verdict

MAX_EVICTIONS = 8
MAX_REPAIRS = 16  # for each target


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
    choice = _choose(state, able, now, is_long_outage(state, candidates))
    if isinstance(choice, AttemptPlan):
        return _step_towards(state, choice)
    return choice or _ending(state, final_verdict(state, able))


def _ending(state: RecoveryState, verdict: Verdict) -> Accept | GiveUp:
    return Accept(state.usable) if state.usable else GiveUp(verdict)


def _reaction(state: RecoveryState, failed: Failed, candidates: Sequence[Candidate]) -> Step | None:
    verdict = failed.verdict
    if not verdict.should_fallback:
        return GiveUp(verdict, failed.failure)
    if state.flaws >= MAX_SAMPLES:
        return _ending(state, verdict)
    candidate = next((each for each in candidates if each.target == failed.offer.candidate.target), None)
    if candidate is None:  # an edit has taken it out of the route
        return None
    tried = state.of(candidate).fixes
    if len(tried) < MAX_REPAIRS and not set(failed.cure) <= set(tried):
        return RepairStep(failed.offer, failed.cure)
    needs_room = verdict.cause is Cause.MEMORY_CEILING and not (failed.crowded or candidate.is_draining)
    return Evict(candidate) if needs_room and candidate.may_evict and state.evictions < MAX_EVICTIONS else None


def _could_finish(state: RecoveryState, candidate: Candidate) -> bool:
    delivered = state.delivered
    if not (delivered.is_exact and delivered.text):
        return delivered.is_exact  # with nothing or only reasoning sent, any target may start again
    return candidate.route == state.delivered_by and candidate.continues and not state.of(candidate).cannot_continue


def _choose(
    state: RecoveryState, candidates: Sequence[Candidate], now: float, in_long_outage: bool
) -> AttemptPlan | Queue | Wait | Compress | None:
    own = [candidate for candidate in candidates if not candidate.fallback]
    fallbacks = [candidate for candidate in candidates if candidate.fallback]
    offers, compress = plan(state, own, fallbacks, now)
    choice = compress or _offer_or_wait(state, offers, now, in_long_outage)
    some_is_up = any(candidate.up for candidate in own)
    if not fallbacks or (some_is_up and (compress or not _own_had_their_turn(state, choice))):
        return choice
    wider = plan(state, candidates, (), now)
    offers = sorted(offers + [each for each in wider.offers if each not in offers], key=lambda o: not o.candidate.up)
    return wider.compress or _offer_or_wait(state, offers, now, in_long_outage) or compress


def _own_had_their_turn(state: RecoveryState, choice: AttemptPlan | Queue | Wait | Compress | None) -> bool:
    """The last sample goes to a fallback only where the client would otherwise get an error."""
    is_last_chance = state.flaws == MAX_SAMPLES - 1 and not state.usable
    return choice is None or is_last_chance or state.round + isinstance(choice, Wait) >= state.retry.rounds


def _offer_or_wait(
    state: RecoveryState, offers: Sequence[AttemptPlan], now: float, in_long_outage: bool
) -> AttemptPlan | Queue | Wait | None:
    live = [offer for offer in offers if may_ask(state, offer.candidate, in_long_outage)]
    if any(offer.candidate.is_second_best for offer in live):
        live = _best_while_there_is_hope(state, live, now)
    due = [offer for offer in live if is_due(state, offer.candidate, now)]
    if state.flaws:
        due.sort(key=lambda offer: (not offer.candidate.is_working, state.of(offer.candidate).flaws))
    if not due:
        return wait_for_next_round(state, live, now)
    return _queue_or_keep_place(state, live, due, now) if due[0].candidate.full else due[0]


def _best_while_there_is_hope(state: RecoveryState, offers: list[AttemptPlan], now: float) -> list[AttemptPlan]:
    """A target that takes the request as it is has its rounds before a repair loses anything."""
    best = [offer for offer in offers if not offer.candidate.is_second_best]
    hopeful = [
        each for each in best if each.candidate.is_working and state.of(each.candidate).tries < state.retry.rounds
    ]
    if any(is_due(state, each.candidate, now) for each in hopeful) or wait_for_next_round(state, hopeful, now):
        return best
    return offers


def _queue_or_keep_place(
    state: RecoveryState, live: list[AttemptPlan], due: list[AttemptPlan], now: float
) -> AttemptPlan | Queue:
    """A place in one queue is not given up for the end of another."""
    offer = next((each for each in due if each.candidate.has_place and each.candidate.is_working), due[0])
    if not offer.candidate.full:
        return offer
    idle = [each for each in live if each not in due and each.candidate.is_working and not each.candidate.full]
    wait = wait_for_next_round(state, idle, now) if state.round + 1 < state.retry.rounds else None
    is_new = not (state.has_queued or state.delivered.started)
    return Queue(offer, wait.seconds if wait else None, may_be_refused=is_new)


def _step_towards(state: RecoveryState, offer: AttemptPlan) -> Step:
    candidate = offer.candidate
    if not candidate.up and not state.of(candidate).probed:
        return Prepare(offer, Preparation.PROBE)
    if candidate.window_is_stale:
        return Prepare(offer, Preparation.LOAD)
    if must_measure(state, candidate, offer.short):
        return Prepare(offer, Preparation.MEASURE)
    return Resume(offer) if state.delivered.started else Send(offer)
