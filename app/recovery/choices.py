"""The targets that could serve one request, as the fleet sees them from moment to moment."""

from app.fleet.backend import Backend, Target
from app.fleet.fleet import Fleet
from app.fleet.routes import Route
from app.recovery.exchange import Exchange
from app.recovery.story import Candidate, Story

IN_DOUBT = (0.3, 2.5)  # windows: between these, an estimate cannot say whether a prompt fits


class Choices:
    def __init__(self, fleet: Fleet, route: Route, exchange: Exchange, story: Story) -> None:
        self._backends, self._output_timeout = fleet.backends, fleet.config.timeouts.output
        self._route, self._exchange, self._story = route, exchange, story
        self._routes = (route, *(route.fallbacks if exchange.uses_fallbacks else ()))
        self._loaded: set[Target] = set()
        self._measured: dict[Target, float] = {}

    def backend(self, target: Target) -> Backend:
        return self._backends[target.backend]

    def in_order(self) -> list[Candidate]:
        found: dict[Target, Candidate] = {}
        for route in self._routes:
            continuable = any(self.backend(target).may_continue(target.model) for target in route.targets)
            targets = (t for t in route.targets if self._exchange.accepts(route.name, self.backend(t), t.model))
            able = [self._candidate(route, target, continuable) for target in targets]
            able.sort(key=lambda c: (not c.up, c.window is not None and self._story.tokens(c) >= c.window))
            for candidate in able:
                found.setdefault(candidate.target, candidate)
        return list(found.values())

    def is_ready(self, candidate: Candidate) -> bool:
        """False while we must first ask the backend for its window, or about its tokenizer."""
        return not (self._must_load(candidate.target) or candidate.in_doubt)

    async def prepare(self, candidate: Candidate) -> None:
        """Raises Broken."""
        target, backend = candidate.target, self.backend(candidate.target)
        if self._must_load(target):
            await backend.load(target.model, self._output_timeout)
            self._loaded.add(target)
        else:
            sample = self._exchange.sample(backend.engine.sample_size)
            self._measured[target] = await backend.measure(target.model, sample, self._output_timeout)

    def _must_load(self, target: Target) -> bool:
        is_hidden = self._exchange.keeps_to_window and self.backend(target).hides_window(target.model)
        return is_hidden and target not in self._loaded

    def _candidate(self, route: Route, target: Target, continuable: bool) -> Candidate:
        backend, story = self.backend(target), self._story
        told = None if self._must_load(target) else backend.window(target.model) or backend.engine.assumed_window
        window = min(filter(None, (told, route.context_window)), default=None)
        scale = self._measured.get(target) or backend.sizes.scale(target.model)
        enforced = in_doubt = False
        if window and self._exchange.keeps_to_window:
            least, most = sorted((story.size / window, story.size * scale / window))
            surely_over = least > IN_DOUBT[1]
            # A server that we do not know may cut in silence too, which is one reason to give it a window.
            may_cut = surely_over and backend.config.context_window and not backend.engine.refuses_overflow
            enforced = bool(window == route.context_window or backend.engine.truncates_silently or may_cut)
            is_counted = route.name in story.scales or target in self._measured
            in_doubt = enforced and most > IN_DOUBT[0] and not surely_over and not is_counted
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
        )
