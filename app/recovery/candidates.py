"""Reads the fleet, and gives a request's targets as plain facts, in order of preference."""

import functools

from app.core.candidate import MOST_TOKENS, Candidate
from app.core.request import RequestContext
from app.core.route import Route, Target
from app.fleet.observations import Observations
from app.fleet.queue import Slot
from app.fleet.scheduler import ranked
from app.recovery.fit import MOST_UNDERESTIMATED, seems_too_small
from app.recovery.forms import unrepaired
from app.recovery.repairs.table import fixes_for_lack_of, repaired
from app.recovery.state import UNTRIED, RecoveryState
from app.upstream.payload import can_continue

ANSWER_ROOM = 256  # tokens that a running request is reckoned to need beyond its prompt


def candidates(context: RequestContext, state: RecoveryState, seen: Observations, slot: Slot | None) -> list[Candidate]:
    """`slot` is the request's own, if it has one."""
    found: dict[Target, Candidate] = {}
    sizes, is_cramped = (state.size_of(False), state.size_of(True)), functools.partial(seems_too_small, state)
    for route in (context.route, *context.route.fallbacks):
        continuable = any(seen.backends[target.backend].may_continue(target.model) for target in route.targets)
        its = [_candidate(context, state, seen, slot, route, target, continuable) for target in route.targets]
        for candidate in ranked(its, *sizes, is_cramped):
            found.setdefault(candidate.target, candidate)
    return list(found.values())


def best_window(route: Route, seen: Observations) -> int:
    """The largest among the model's own targets that are in working order, or 0."""
    working = (target for target in route.targets if seen.backends[target.backend].up and target not in seen.aside)
    largest = max((seen.backends[target.backend].window(target.model) or 0 for target in working), default=0)
    return min(largest, route.context_window or largest)


def _candidate(
    context: RequestContext,
    state: RecoveryState,
    seen: Observations,
    slot: Slot | None,
    route: Route,
    target: Target,
    continuable: bool,
) -> Candidate:
    request, backend = context.request, seen.backends[target.backend]
    engine, queue = backend.engine, backend.queue
    is_stale = request.generates and backend.hides_window() and not state.targets.get(target, UNTRIED).loaded
    told = backend.window(target.model) or (None if is_stale else engine.assumed_window)
    window = min(filter(None, (told, route.context_window)), default=None)
    # A server that we do not know may cut in silence too, which is one reason to give it a window.
    may_cut = backend.config.context_window and not engine.refuses_overflow
    must_judge = engine.truncates_silently or (may_cut and window and state.size > MOST_UNDERESTIMATED * window)
    demand = min(round(state.size_of(short=False) * backend.sizes.scale(target.model)), window or MOST_TOKENS)
    info, own_fixes = backend.describe(target.model), state.targets.get(target, UNTRIED).fixes
    told_fixes = fixes_for_lack_of(info.lacks)
    needs = repaired(unrepaired(request, state), dict.fromkeys([*told_fixes, *seen.fixes.get(target, ()), *own_fixes]))
    is_here = slot is not None and slot.queue is queue
    has_place = is_here and slot is not None and slot.model == target.model
    return Candidate(
        target,
        route.name,
        fallback=route is not context.route,
        up=backend.up,
        down_since=backend.down_since,
        set_aside=target in seen.aside,
        window=window,
        window_is_stale=is_stale,
        enforced=bool(request.generates and window and not is_stale and (window == route.context_window or must_judge)),
        scale=backend.sizes.cautious_scale(target.model),
        memory_limit=seen.memory_limits.get(target),
        may_evict=backend.config.evict_idle,
        fixes=needs.applied,
        is_second_best=needs.loses or bool(needs.impossible),
        lacks=next((fix.argument or fix.name for fix in needs.impossible if fix in told_fixes), ""),
        continues=state.delivered.started and can_continue(request, engine, info),
        continuable=continuable,
        last_turn=seen.last_turn_at(target),
        serves_conversation=queue.conversations[context.conversation] > is_here,
        load=queue.load - is_here,
        demand=demand + ANSWER_ROOM,
        full=not (slot.is_running if slot and has_place else queue.has_room(demand + ANSWER_ROOM)),
        has_place=has_place,
    )
