"""The model names that the config uses, and which of them lead nowhere."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from app.config import Config
from app.config.errors import KeyPath, nearest
from app.fleet.backend import Backend
from app.fleet.fleet import Fleet

LEAST_LIKENESS = 0.4  # of 1; a name less alike is another model, and no hint


@dataclass(frozen=True, slots=True)
class Reference:
    name: str
    owner: str  # the model or the task that uses the name
    fallback_path: KeyPath = ()  # its place in the config, if it is a fallback


def references(config: Config) -> Iterator[Reference]:
    for owner, model in config.models.items():
        yield Reference(owner, owner)
        for index, name in enumerate(model.fallbacks):
            yield Reference(name, owner, ("models", owner, "fallbacks", index))


def is_to_another_model(config: Config, reference: Reference) -> bool:
    """Such a name is checked where that model is defined."""
    return reference.name in config.models and reference != Reference(reference.name, reference.name)


def unserved(fleet: Fleet, candidates: Iterable[Reference]) -> Iterator[Reference]:
    """Yields the names that have no target, but none while a backend has yet to list its models."""
    if fleet.never_answered():
        return
    routes = fleet.routes()
    for reference in candidates:
        route = routes.for_config(reference.name)
        if not (route and route.targets) and not is_to_another_model(fleet.config, reference):
            yield reference


def unserved_cure(fleet: Fleet, reference: Reference) -> str:
    name = reference.name
    listed = [f"{b.name}/{model}" for b in fleet.backends.values() if b.inventory for model in b.inventory.models]
    cure = name_cure(name, (each for each in (*fleet.routes().names(), *listed) if each != name))
    place = reference.fallback_path and fleet.config.place(*reference.fallback_path)
    return f"{cure}; see {place}" if place else cure


def name_cure(name: str, known: Iterable[str]) -> str:
    return f"correct the name{_hint(name, tuple(known))}, or install that model"


@functools.lru_cache(maxsize=64)  # it is asked after every probe, and is slow on a cloud's list
def _hint(name: str, known: tuple[str, ...]) -> str:
    by_lower_case = {each.lower(): each for each in known}
    containing = [each for each in by_lower_case if name.lower() in each]
    closest = nearest(name, by_lower_case, LEAST_LIKENESS) or nearest(name, containing)
    return f" (the nearest is {by_lower_case[closest]})" if closest else ""


def is_missing(backend: Backend, model: str) -> bool:
    """A backend that lists nothing may still answer to any name."""
    inventory = backend.inventory
    return bool(inventory and inventory.models and backend.engine.describe(inventory, model) is None)
