"""Reads the fleet, and gives a request's targets as plain facts, in order of preference."""

import functools
from dataclasses import dataclass

from app.core.context import RequestContext, Route, Target
from app.fleet.admission import Slot
from app.fleet.backend import Backend
from app.fleet.observations import Observations
from app.policy.fit import seems_too_small
from app.policy.state import UNTRIED, RecoveryState
from app.recovery.forms import Forms
from app.rewrite.repairs.table import fixes_for_lack_of
from app.scheduling.candidate import Candidate
from app.scheduling.ranking import Work, ranked
from app.upstream.payload import can_continue
from engines.chat.json import Json
from engines.inference.contract import ModelInfo

UNCOUNTED_LEEWAY = 1.2  # windows
ANSWER_ROOM = 256  # tokens that a running request is reckoned to need beyond its prompt


def candidates(
    context: RequestContext, state: RecoveryState, seen: Observations, slot: Slot | None, forms: Forms
) -> list[Candidate]:
    """`slot` is the request's own, if it has one."""
    found: dict[Target, Candidate] = {}
    view = View(context, state, seen, slot, forms)
    is_cramped = functools.partial(seems_too_small, state)
    work = Work(state.size_of(False), state.size_of(True), state.asked_output, is_cramped)
    for route in (context.route, *context.route.fallbacks):
        continuable = any(seen.backends[target.backend].may_continue(target.model) for target in route.targets)
        its = [view.candidate(route, target, continuable) for target in route.targets]
        for candidate in ranked(its, work, route.by_speed):
            found.setdefault(candidate.target, candidate)
    return list(found.values())


def best_window(route: Route, seen: Observations) -> int:
    """The largest among the model's own targets that are in working order, or 0."""
    working = (
        target for target in route.targets if seen.backends[target.backend].takes_work and target not in seen.ejected
    )
    largest = max((seen.backends[target.backend].window(target.model) or 0 for target in working), default=0)
    return min(largest, route.context_window or largest)


@dataclass(slots=True)
class View:
    """Each private method gives one group of a candidate's fields."""

    context: RequestContext
    state: RecoveryState
    seen: Observations
    slot: Slot | None
    forms: Forms

    def candidate(self, route: Route, target: Target, continuable: bool) -> Candidate:
        backend, seen = self.seen.backends[target.backend], self.seen
        info, sizes = backend.describe(target.model), self._sizes(route, target, backend)
        return Candidate(
            target,
            route.name,
            fallback=route is not self.context.route,
            settings=route.settings,
            up=backend.up,
            down_since=backend.down_since,
            # A box finishes an answer that it began.
            is_draining=backend.config.drain and not (self.state.delivered.text and target in self.state.targets),
            is_ejected=target in seen.ejected,
            memory_limit=seen.memory_limits.get(target),
            may_evict=backend.config.evict_idle,
            greedy_by_default=backend.engine.greedy_by_default,
            continues=self.state.delivered.started and can_continue(self.context.request, backend.engine, info),
            continuable=continuable,
            last_turn=seen.last_turn_at(target),
            **sizes,
            **self._speed(target, backend),
            **self._repairs(route, target, info),
            **self._queue(target, backend, sizes["window"]),
        )

    def _sizes(self, route: Route, target: Target, backend: Backend) -> Json:
        generates, engine, cuts = self.context.request.generates, backend.engine, backend.cuts_silently(target.model)
        is_loaded = self.state.targets.get(target, UNTRIED).loaded
        is_stale = generates and backend.hides_window(target.model) and not is_loaded
        told = backend.window(target.model) or (engine.assumed_window if cuts and not is_stale else None)
        window = min(filter(None, (told, route.context_window)), default=None)
        is_strict = cuts or window == route.context_window
        # A server that is not known to refuse an overflow may cut it or die, which is one reason to give it a window.
        is_unsafe = backend.config.context_window and not engine.refuses_overflow
        return {
            "window": window,
            "window_is_stale": is_stale,
            "enforced": bool(generates and window and not is_stale and (is_strict or is_unsafe)),
            "leeway": 1.0 if is_strict else UNCOUNTED_LEEWAY,
            "token_ratio": backend.sizes.cautious_ratio(target.model),
        }

    def _speed(self, target: Target, backend: Backend) -> Json:
        (opening, size), performance = self.forms.opening, backend.performance
        return {
            "speeds": performance.speeds(target.model),
            "speeds_are_stale": performance.is_stale(target.model),
            "usual_ratio": backend.sizes.token_ratio(target.model),
            "is_loaded": backend.is_loaded(target.model),
            "is_paid": bool(backend.config.paid),
            "is_remote": backend.is_remote,
            "cached_opening": size if performance.has_opening(target.model, opening) else 0,
        }

    def _repairs(self, route: Route, target: Target, info: ModelInfo) -> Json:
        told, own = fixes_for_lack_of(info.lacks), self.state.targets.get(target, UNTRIED).fixes
        needs = self.forms.with_fixes(self.state, route.settings, [*told, *self.seen.fixes.get(target, ()), *own])
        was_refused = self.forms.with_fixes(self.state, route.settings, self.seen.refusals.get(target, ())).impossible
        return {
            "fixes": needs.applied,
            "is_second_best": needs.loses or bool(needs.impossible or was_refused),
            "lacks": next((fix.argument or fix.name for fix in needs.impossible if fix in told), ""),
        }

    def _queue(self, target: Target, backend: Backend, window: int | None) -> Json:
        queue, slot = backend.queue, self.slot if self.slot and self.slot.queue is backend.queue else None
        prompt = round(self.state.size_of(short=False) * backend.sizes.token_ratio(target.model))
        demand, has_place = min(prompt, window or prompt) + ANSWER_ROOM, bool(slot and slot.claim.model == target.model)
        return {
            "serves_conversation": queue.conversations[self.context.conversation] > bool(slot),
            "load": queue.load - bool(slot),
            "demand": demand,
            "ahead": queue.work_ahead(self.context.caller.id, slot),
            "full": not (slot.is_running if slot and has_place else queue.has_room(demand)),
            "has_place": has_place,
        }
