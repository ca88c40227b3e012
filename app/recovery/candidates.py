"""Reads the fleet, and gives a request's targets as plain facts, in order of preference."""

import asyncio
import functools
from dataclasses import dataclass

from cachetools import LRUCache

from app.core.context import RequestContext, Route, Target, model_name
from app.fleet.admission import Slot
from app.fleet.backend import Backend
from app.fleet.observations import Observations
from app.policy.state import UNTRIED, RecoveryState
from app.policy.window import seems_too_small
from app.rewrite.edits import ApplySettings, Compact, Edit, Rendered, render
from app.rewrite.repairs.table import Repair, repairs_for_lack_of
from app.scheduling.candidate import Candidate
from app.scheduling.ranking import Workload, ranked
from engines.chat.json import Json
from engines.chat.request import LLAMA_SERVERS_OWN, Request

UNCOUNTED_LEEWAY = 1.2  # windows
ANSWER_ROOM = 256  # tokens that a running request is reckoned to need beyond its prompt
RENDERINGS_KEPT = 8


@dataclass(frozen=True, slots=True, kw_only=True)
class Needs:
    """What a target's repairs mean for one request."""

    repairs: tuple[Repair, ...] = ()
    savings: tuple[float, float] = (0, 0)
    is_second_best: bool = False
    lacks: str = ""


NO_NEEDS = Needs()


class Candidates:
    """For one request. Every step looks at every target, and repairs can be slow, so what is rendered is kept."""

    def __init__(self, request: Request, observations: Observations) -> None:
        self._request = request
        self._observations = observations
        self.opening, self._opening_size = request.opening
        self._renderings: LRUCache[tuple[Edit, ...], Rendered] = LRUCache(RENDERINGS_KEPT)
        self._needs: dict[Target, Needs] = {}

    async def render(self, edits: tuple[Edit, ...]) -> Rendered:
        if not isinstance(edits[-1], Repair):
            return render(self._request, edits)
        if edits not in self._renderings:
            self._renderings[edits] = await asyncio.to_thread(render, self._request, edits)
        return self._renderings[edits]

    async def try_repairs(self, context: RequestContext, state: RecoveryState) -> None:
        """Call it before `ranked`, which must not wait."""
        self._needs = {}
        for route in reversed(context.route.with_fallbacks):  # a target belongs to the first route that has it
            for target in route.targets:
                self._needs[target] = await self._needs_of(target, ApplySettings(route.settings), state)

    async def _needs_of(self, target: Target, settings: ApplySettings, state: RecoveryState) -> Needs:
        observations = self._observations
        backend = observations.backends[target.backend]
        if self._request.endpoint in LLAMA_SERVERS_OWN:
            return NO_NEEDS if backend.may_serve(self._request.endpoint) else Needs(lacks="llama-server's own routes")
        lacks = backend.describe(target.model).lacks
        told = repairs_for_lack_of(lacks) if lacks and (self._request.has_media or "tools" in lacks) else []
        own = state.targets.get(target, UNTRIED).repairs
        repairs = tuple(dict.fromkeys((*told, *observations.repairs.get(target, ()), *own)))
        refusals = observations.refusals.get(target, ())
        if not (repairs or refusals):
            return NO_NEEDS
        whole = await self.render((settings, *repairs))
        saved_of_compressed = 0.0
        if history := state.compressed_history:
            compressed = await self.render((settings, Compact(history), history.recall, *repairs))
            saved_of_compressed = history.estimated_tokens - compressed.request.estimated_tokens
        was_refused = (await self.render((settings, *refusals))).impossible
        return Needs(
            repairs=repairs,
            savings=(self._request.estimated_tokens - whole.request.estimated_tokens, saved_of_compressed),
            is_second_best=bool(whole.impossible or was_refused or any(each.rule.loses for each in whole.repairs)),
            lacks=next((each.argument or each.name for each in told if each in whole.impossible), ""),
        )

    def ranked(self, context: RequestContext, state: RecoveryState, slot: Slot | None) -> list[Candidate]:
        """`slot` is the request's own, if it has one."""
        is_cramped = functools.partial(seems_too_small, state)
        work = Workload(
            lambda each: state.estimate(each, is_cramped(each)), state.estimated_tokens, state.asked_output, is_cramped
        )
        backends = self._observations.backends
        found = dict[Target, Candidate]()
        continuing = {
            model_name(each) for each in context.route.reachable if backends[each.backend].may_continue(each.model)
        }
        for route in context.route.with_fallbacks:
            names = frozenset(map(model_name, route.targets))
            common: Json = {"route": route.name, "model_names": names, "settings": route.settings}
            common |= {"fallback": route is not context.route, "continuable": not names.isdisjoint(continuing)}
            its = [self._candidate(context, state, slot, route, target, common) for target in route.targets]
            for candidate in ranked(its, work, route.by_speed):
                found.setdefault(candidate.target, candidate)
        return list(found.values())

    def _candidate(
        self,
        context: RequestContext,
        state: RecoveryState,
        slot: Slot | None,
        route: Route,
        target: Target,
        common: Json,
    ) -> Candidate:
        observations = self._observations
        needs = self._needs[target]
        backend = observations.backends[target.backend]
        info = backend.describe(target.model)
        stats = backend.stats[target.model]
        queue = backend.queue
        wire = backend.engine.wire_for(info)
        window = self._window(route, target, backend, has_loaded=state.targets.get(target, UNTRIED).loaded)
        slot = slot if slot and slot.queue is queue else None
        has_place = bool(slot and slot.claim.model == target.model)
        prompt = round(state.estimated_tokens * stats.token_ratio)
        demand = min(prompt, window["window"] or prompt) + ANSWER_ROOM
        return Candidate(
            target=target,
            **common,
            **window,
            up=backend.up,
            down_since=backend.down_since,
            # A box finishes an answer that it began.
            is_draining=backend.config.drain and not (state.delivered.text and target in state.targets),
            is_ejected=target in observations.ejected,
            token_ratio=stats.cautious_ratio,
            memory_limit=observations.memory_limits.get(target),
            may_evict=backend.config.evict_idle,
            greedy_by_default=wire.greedy_by_default,
            ignores_choice=wire.ignores_choice,
            repairs=needs.repairs,
            repair_savings=needs.savings,
            is_second_best=needs.is_second_best,
            lacks=needs.lacks,
            continues=state.delivered.started and info.continues and wire.can_continue(self._request),
            last_turn=observations.last_turn_at(target),
            serves_conversation=queue.conversations[context.conversation] > bool(slot),
            load=queue.load - bool(slot),
            demand=demand,
            full=not (
                slot.is_running
                if slot and has_place
                else queue.has_room(target.model, demand, takes_a_slot=self._request.takes_a_slot)
            ),
            has_place=has_place,
            speeds=stats.speeds,
            speeds_are_stale=stats.speeds_are_stale,
            usual_ratio=stats.token_ratio,
            is_loaded=backend.is_loaded(target.model),
            is_paid=bool(backend.config.paid),
            is_remote=backend.is_remote,
            cached_opening=self._opening_size if self.opening in stats.openings else 0,
            ahead=queue.work_ahead(context.caller.id, slot),
        )

    def _window(self, route: Route, target: Target, backend: Backend, *, has_loaded: bool) -> Json:
        generates = self._request.generates
        engine = backend.engine
        cuts = backend.cuts_silently(target.model)
        is_stale = generates and backend.hides_window(target.model) and not has_loaded
        window = route.within_limit(
            backend.window(target.model) or (engine.assumed_window if cuts and not is_stale else None)
        )
        info = backend.describe(target.model)
        present = backend.stats[target.model].sizes.present(info) if info.is_resizable and generates else None
        # A resizable model's server judges the fit, unless it is loaded with more than the config allows.
        is_strict = (window or 0) < present if present else cuts or window == route.context_window
        # A server that is not known to refuse an overflow may cut it or die, which is one reason to give it a window.
        is_unsafe = backend.config.context_window and not (engine.refuses_overflow or info.judges_fit)
        return {
            "window": window,
            "window_is_stale": is_stale,
            "enforced": bool(generates and window and not is_stale and (is_strict or is_unsafe)),
            "leeway": 1.0 if is_strict else UNCOUNTED_LEEWAY,
            "cuts_silently": cuts,
            "is_resizable": info.is_resizable and generates,
            "present_window": present,
        }
