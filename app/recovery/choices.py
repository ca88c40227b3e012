"""The targets that could serve one request, as the fleet sees them from moment to moment."""

from app.core.fingerprint import digest
from app.core.route import Route, Target
from app.fleet.backend import Backend
from app.fleet.fleet import Fleet
from app.fleet.observations import Observations
from app.fleet.scheduler import BUSIER_BY, ranked
from app.recovery.exchange import Exchange
from app.recovery.state import Candidate, RecoveryState
from classifier import Fault
from engines.inference import Broken

IN_DOUBT = (0.3, 2.5)  # windows: between these, an estimate cannot say whether a prompt fits
SMALL_GROWTH = 0.05  # windows: after so little, the last turn's count is still good
CHEAP_PREFILL = 500  # tokens: a cache this small is not worth waiting for


class Choices:
    def __init__(self, fleet: Fleet, route: Route, exchange: Exchange, story: RecoveryState) -> None:
        self._fleet, self._backends, self._output_timeout = fleet, fleet.backends, fleet.config.timeouts.output
        self._route, self._exchange, self._story = route, exchange, story
        self._routes = (route, *(route.fallbacks if exchange.uses_fallbacks else ()))
        self.observations = Observations(
            fleet.store, fleet.backends, exchange.conversation and digest(exchange.conversation, route.name)
        )
        self._probed: set[Target] = set()
        self._loaded: set[Target] = set()
        self._measured: dict[Target, float] = {}

    def backend(self, target: Target) -> Backend:
        return self._backends[target.backend]

    def follow_edits(self) -> None:
        """Between rounds, so that a request which is still retrying gains from a corrected config."""
        fleet, old = self._fleet, self._route
        if fleet.backends is self._backends:
            return
        routes = fleet.routes()
        if route := routes.for_client(old.name) if len(self._routes) > 1 else routes.for_config(old.name):
            self._backends = self.observations.backends = fleet.backends
            self._route, self._routes = route, (route, *route.fallbacks)

    async def new_round(self) -> None:
        self._probed.clear()
        await self.observations.refresh(target for route in self._routes for target in route.targets)

    def is_working(self, target: Target) -> bool:
        return self.backend(target).up and target not in self.observations.aside

    def best_window(self) -> int:
        """The largest among the model's targets that are in working order, or 0."""
        working = filter(self.is_working, self._route.targets)
        largest = max((self.backend(target).window(target.model) or 0 for target in working), default=0)
        return min(largest, self._route.context_window or largest)

    def in_order(self) -> list[Candidate]:
        found: dict[Target, Candidate] = {}
        for route in self._routes:
            continuable = any(self.backend(target).may_continue(target.model) for target in route.targets)
            targets = (t for t in route.targets if self._exchange.accepts(route.name, self.backend(t), t.model))
            able = [self._candidate(route, target, continuable) for target in targets]
            for candidate in ranked(able, lambda c: c.window is not None and self._story.tokens(c) >= c.window):
                found.setdefault(candidate.target, candidate)
        return list(found.values())

    def is_ready(self, candidate: Candidate) -> bool:
        """False while we must first ask the backend what it is, for its window, or about its tokenizer."""
        return not (self._must_probe(candidate.target) or self._must_load(candidate.target) or candidate.in_doubt)

    async def prepare(self, candidate: Candidate) -> None:
        """Raises Broken."""
        target, backend = candidate.target, self.backend(candidate.target)
        if self._must_probe(target):
            self._probed.add(target)
            await backend.probe()
            if backend.problem and backend.problem.rule == Fault.UNREACHABLE:
                raise Broken.by(Fault.UNREACHABLE, backend.problem.message)
        elif self._must_load(target):
            await backend.load(target.model, self._output_timeout)
            self._loaded.add(target)
        else:
            sample = self._exchange.sample(backend.engine.sample_size)
            self._measured[target] = await backend.measure(target.model, sample, self._output_timeout)

    def _must_probe(self, target: Target) -> bool:
        """A box that was down may be back as another engine, or with another window."""
        return not self.backend(target).up and target not in self._probed

    def _must_load(self, target: Target) -> bool:
        is_hidden = self._exchange.keeps_to_window and self.backend(target).hides_window()
        return is_hidden and target not in self._loaded

    def _candidate(self, route: Route, target: Target, continuable: bool) -> Candidate:
        backend, story, observations = self.backend(target), self._story, self.observations
        told = backend.window(target.model) or (None if self._must_load(target) else backend.engine.assumed_window)
        window = min(filter(None, (told, route.context_window)), default=None)
        counted = self._measured.get(target) or self._scale_of_last_turn(target, window)
        scale = counted or backend.sizes.scale(target.model)
        enforced = in_doubt = False
        if window and self._exchange.keeps_to_window and not self._must_load(target):
            least, most = sorted((story.size / window, story.size * scale / window))
            surely_over = least > IN_DOUBT[1]
            # A server that we do not know may cut in silence too, which is one reason to give it a window.
            may_cut = surely_over and backend.config.context_window and not backend.engine.refuses_overflow
            enforced = bool(window == route.context_window or backend.engine.truncates_silently or may_cut)
            in_doubt = enforced and most > IN_DOUBT[0] and not (surely_over or counted or route.name in story.scales)
        is_cramped = window is not None and story.size * scale >= window
        return Candidate(
            target,
            route.name,
            fallback=route is not self._route,
            up=backend.up,
            window=window,
            enforced=enforced and not in_doubt,
            scale=scale,
            in_doubt=in_doubt,
            continuable=continuable,
            aside=target in observations.aside,
            walled=observations.meets_wall(target, story.size_of(short=is_cramped)),
            holds_cache=self._holds_cache(target),
            load=backend.queue.load,
            full=not backend.queue.has_room(int(story.size * scale)),
            may_evict=backend.config.evict_idle,
        )

    def _holds_cache(self, target: Target) -> bool:
        """A short prompt that is merely sent again, as in a batch, must not pile up on one box."""
        home, queue = self.observations.home, self.backend(target).queue
        if not (home and self.observations.is_home(target)):
            return False
        is_worth_a_wait = home.size > CHEAP_PREFILL or self._story.size > home.size
        return is_worth_a_wait or (queue.load < BUSIER_BY and queue.has_room(0))

    def _scale_of_last_turn(self, target: Target, window: int | None) -> float | None:
        """Where what has been added since cannot change whether it fits. Measuring would cost Ollama its cache."""
        home = self.observations.home
        if not (window and home and home.tokens and home.size >= 1 and self.observations.is_home(target)):
            return None
        growth = self._story.size - home.size
        still_good = growth < SMALL_GROWTH * window or home.tokens + growth * IN_DOUBT[1] < window
        return home.tokens / home.size if growth >= 0 and home.size > CHEAP_PREFILL and still_good else None
