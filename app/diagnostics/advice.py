"""What is wrong now, and what to change. The cures are those of `cures`, which `failwise doctor` gives too.

A key that is no admin is told only of its own failures and its own models, and is given no setting.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import yaml

from app.core.context import Caller, Route, Target
from app.diagnostics.cures import CURES, SMALLEST_WINDOW, could_make_room, cure_for, is_missing, name_cure, window_under
from app.diagnostics.troubles import Trouble, Troubles
from app.fleet.backend import Backend
from app.fleet.fleet import Fleet
from app.fleet.observations import Observations
from classifier import Cause, Reason
from engines.chat.json import Json

OFTEN = 3  # failures. Fewer are left to retries, unless they are for memory


@dataclass(frozen=True, slots=True)
class Setting:
    purpose: str
    yaml: str


@dataclass(frozen=True, slots=True)
class Advice:
    kind: str  # down, missing, unserved, memory or failing
    subject: str  # a backend, a target or a model's name
    models: list[str]  # the routes that it bears on
    cure: str
    cause: str | None = None
    times: int | None = None
    settings: list[Setting] = field(default_factory=list)


def advice(
    fleet: Fleet, routes: list[Route], observations: Observations, troubles: Troubles, caller: Caller
) -> Iterator[Advice]:
    """The gravest first."""
    users: dict[Target, list[str]] = {}
    for route in routes:
        for target in dict.fromkeys(route.reachable):
            users.setdefault(target, []).append(route.name)
    yield from _down(fleet, users)
    if caller.is_admin:
        yield from _unserved(fleet)
    lately = troubles.lasting(time.time())
    # Missing models first, as they fail every request.
    for target in sorted(users, key=lambda each: not is_missing(fleet.backends[each.backend], each.model)):
        names, backend = users[target], fleet.backends[target.backend]
        if backend.problem:
            continue
        if is_missing(backend, target.model):
            known = backend.inventory.models if backend.inventory and caller.is_admin else ()
            yield Advice("missing", str(target), names, name_cure(target.model, known))
            continue
        own = [trouble for trouble in lately if trouble.target == target]
        memory = next((each for each in own if each.verdict.cause is Cause.MEMORY_CEILING), None)
        wall = wall_of(backend, target.model, observations) if caller.is_admin else None
        if refused := (memory.refused_tokens if memory else 0) or wall:
            hit = [name for name in names if memory and name in memory.routes] or names
            settings = _for_memory(backend, target, refused, [each for each in routes if each.name in hit])
            cure, times = CURES[Cause.MEMORY_CEILING], memory.times if memory else None
            yield Advice("memory", str(target), hit, cure, times=times, settings=list(settings) * caller.is_admin)
        is_aside = target in observations.ejected
        yield from (_failing(each, names) for each in own if each is not memory and (is_aside or each.times >= OFTEN))


def wall_of(backend: Backend, model: str, observations: Observations) -> int | None:
    """In the backend's own tokens."""
    estimated = observations.memory_limits.get(Target(backend.name, model))
    return max(1, round(estimated * backend.stats[model].token_ratio)) if estimated else None


def _down(fleet: Fleet, users: dict[Target, list[str]]) -> Iterator[Advice]:
    for backend in fleet.backends.values():
        if problem := backend.problem:
            names = (name for target, names in users.items() if target.backend == backend.name for name in names)
            yield Advice("down", backend.name, list(dict.fromkeys(names)), cure_for(problem))


def _unserved(fleet: Fleet) -> Iterator[Advice]:
    """Names in the config that lead nowhere. A backend that has never answered may yet list them."""
    if fleet.never_answered():
        return
    table = fleet.routes()
    for owner, model in fleet.config.models.items():
        for name in (owner, *(each for each in model.fallbacks if each not in fleet.config.models)):
            route = table.for_config(name)
            if not (route and route.targets):
                yield Advice("unserved", name, [owner], name_cure(name, set(table.names()) - {name}))


def _failing(trouble: Trouble, names: list[str]) -> Advice:
    verdict = trouble.verdict
    is_ours = verdict.rule in CURES or verdict.reason is Reason.CONNECTION
    cause = verdict.rule if is_ours else verdict.cause or verdict.reason
    return Advice("failing", str(trouble.target), names, cure_for(verdict), cause, trouble.times)


def _for_memory(backend: Backend, target: Target, refused: int, routes: list[Route]) -> Iterator[Setting]:
    """Only what would change something. What loses nothing comes first."""
    if could_make_room(backend, target.model):
        yield _setting("Unload idle models to make room", backends={backend.name: {"evict_idle": True}})
    if backend.config.max_concurrency != 1:
        purpose = "If requests overlap, run one at a time"
        yield _setting(purpose, backends={backend.name: {"max_concurrency": 1}})
    window = window_under(refused)
    names = [route.name for route in routes if target in route.targets and (route.context_window or refused) > window]
    if names and window >= SMALLEST_WINDOW:
        purpose = "Shorten long conversations sooner"
        yield _setting(purpose, models={name: {"context_window": window} for name in names})


def _setting(purpose: str, **sections: Json) -> Setting:
    return Setting(purpose, yaml.safe_dump(sections, allow_unicode=True).rstrip())
