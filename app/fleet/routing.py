"""From a model's name to the targets that may answer for it. No I/O."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase

from app.config import Config, ModelConfig
from app.core.context import Caller, Lookup, Route, Settings, Target
from engines.inference.contract import MAX_NAME

Listings = Mapping[str, Collection[str]]  # each discovering backend's model ids, in the config's order


class Routes:
    def __init__(self, config: Config, listings: Listings, remote: Collection[str], any_name: str | None) -> None:
        """`remote` has the backends that are off the premises. `any_name` is the model that every name means."""
        self._any_name = any_name
        self._config = config
        self._listings = listings
        self._remote = remote

    def names(self) -> list[str]:
        listed = (
            name
            for backend, names in self._listings.items()
            for name in names
            if backend not in self._remote or not self._owner_of_alias(name)
        )
        return list(dict.fromkeys([*self._config.models, *listed]))

    def find(self, lookup: Lookup) -> Route | None:
        is_split = lookup.from_config and lookup.name not in self._config.models
        route = self.for_config(lookup.name) if is_split else self.for_client(lookup.name)
        if route is None or not (lookup.from_config or lookup.caller.may_use(route.name)):
            return None
        route = route if lookup.with_fallbacks else replace(route, fallbacks=())
        return route if lookup.caller.may_pay else self._unpaid(route)

    def offered_to(self, caller: Caller) -> list[Route]:
        """A model that no backend lists just now is still offered, but not one that only its cost keeps from them."""
        found = ((name, self.find(Lookup(name, caller=caller))) for name in self.names())
        return [route for name, route in found if route and (route.reachable or not self.is_served(name))]

    def is_served(self, name: str) -> bool:
        route = self.for_client(name)
        return bool(route and route.reachable)

    def _unpaid(self, route: Route) -> Route:
        targets = tuple(target for target in route.targets if not self._config.backends[target.backend].paid)
        fallbacks = tuple(each for each in map(self._unpaid, route.fallbacks) if each.targets)
        return replace(route, targets=targets, fallbacks=fallbacks)

    def for_client(self, name: str) -> Route | None:
        """A client cannot write backend/model: that would reach models that the config does not offer."""
        if model := self._config.models.get(name):
            return self._configured(name, model)
        targets = self._listing(name)
        if not targets and (bare := name.removesuffix(":latest")) != name and bare in self.names():
            return self.for_client(bare)
        # A cloud that lists a name must not get the prompts that an alias sends to a local model.
        if all(each.backend in self._remote for each in targets) and (owner := self._owner_of_alias(name)):
            return self.for_client(owner)
        if targets:
            return Route(name if any(each.model == name for each in targets) else targets[0].model, targets)
        return self._in_another_case(name)

    def _in_another_case(self, name: str) -> Route | None:
        """Ollama takes a name in any case, and tags such as Q4_K_M are often typed so."""
        bare = name.lower().removesuffix(":latest")
        known = next((each for each in self.names() if each.lower() in (bare, f"{bare}:latest")), self._any_name)
        return self.for_client(known) if known else None

    def _owner_of_alias(self, name: str) -> str | None:
        """The most exact alias wins, so that "claude-haiku-*" can stand beside "claude-*"."""
        matches = [
            (alias == name, len(alias), owner)
            for owner, model in self._config.models.items()
            for alias in model.aliases
            if len(name) <= MAX_NAME and (alias == name or fnmatchcase(name, alias))
        ]
        return max(matches, key=lambda match: match[:2])[2] if matches else None

    def for_config(self, name: str) -> Route | None:
        """A name written in the config: a model's, which wins, or backend/model."""
        if model := self._config.models.get(name):
            return self._alone(name, model)
        targets = self._listing(name)
        if not targets and (target := _split(name)).backend in self._config.backends and target.model:
            targets = (target,)
        return Route(name, targets) if targets else None

    def _configured(self, name: str, model: ModelConfig) -> Route:
        fallbacks = tuple(filter(None, (self._fallback(each, model) for each in model.fallbacks)))
        return replace(
            self._alone(name, model), fallbacks=fallbacks, overflow_to_fallback=model.on_overflow == "fallback"
        )

    def _fallback(self, name: str, of: ModelConfig) -> Route | None:
        """One that is written as backend/model has no settings, so the model's `overrides` hold there too."""
        route = self.for_config(name)
        is_bare = name not in self._config.models and not self._listing(name)
        return (
            replace(route, settings=Settings(overrides=of.overrides)) if route and is_bare and of.overrides else route
        )

    def _alone(self, name: str, model: ModelConfig) -> Route:
        targets = tuple(map(_split, model.targets)) or self._listing(name)
        settings = Settings(model.defaults, model.overrides) if model.defaults or model.overrides else None
        by_speed = model.balance == "fastest" if model.balance else not model.targets
        return Route(
            name,
            targets,
            context_window=model.context_window,
            hold=model.hold,
            settings=settings,
            by_speed=by_speed,
            keeps_prefix=model.keep_prefix,
        )

    def _listing(self, name: str) -> tuple[Target, ...]:
        spellings = (name, f"{name}:latest")  # a tag that goes without saying
        found = (
            (backend, next(filter(names.__contains__, spellings), None)) for backend, names in self._listings.items()
        )
        return tuple(Target(backend, listed) for backend, listed in found if listed)


def _split(text: str) -> Target:
    backend, _, model = text.partition("/")
    return Target(backend, model)
