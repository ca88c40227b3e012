"""What is wrong now, and what to change. The cures are those of `cures`, which `failwise doctor` gives too.

A key that is no admin is told only of its own failures and its own models, and is given no setting.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import yaml

from app.core.context import Caller, Route, Target
from app.diagnostics.cures import CURES, MemoryCure, cure_for, memory_cures
from app.diagnostics.names import is_missing, name_cure, references, unserved, unserved_cure
from app.diagnostics.troubles import Trouble, Troubles
from app.fleet.backend import Backend
from app.fleet.fleet import Fleet
from app.fleet.observations import Observations
from classifier import Cause, Reason
from engines.chat.json import Json

OFTEN = 3  # failures. Fewer are left to retries, unless they are for memory


@dataclass(frozen=True, slots=True, kw_only=True)
class Advice:
    kind: str  # down, missing, unserved, memory or failing
    subject: str  # a backend, a target or a model's name
    models: list[str]  # the routes that it bears on
    cure: str
    cause: str | None = None
    times: int | None = None
    settings: list[Json] = field(default_factory=list)  # each a `purpose` and its `yaml`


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
        for each in unserved(fleet, references(fleet.config)):
            yield Advice(kind="unserved", subject=each.name, models=[each.owner], cure=unserved_cure(fleet, each.name))
    lately = troubles.lasting(time.time())
    # Missing models first, as they fail every request.
    for target in sorted(users, key=lambda each: not is_missing(fleet.backends[each.backend], each.model)):
        names = users[target]
        backend = fleet.backends[target.backend]
        if backend.problem:
            continue
        if is_missing(backend, target.model):
            known = backend.inventory.models if backend.inventory and caller.is_admin else ()
            yield Advice(kind="missing", subject=str(target), models=names, cure=name_cure(target.model, known))
            continue
        own = [trouble for trouble in lately if trouble.target == target]
        memory = next((each for each in own if each.verdict.cause is Cause.MEMORY_CEILING), None)
        wall = wall_of(backend, target.model, observations) if caller.is_admin else None
        if refused := (memory.refused_tokens if memory else 0) or wall:
            hit = [name for name in names if memory and name in memory.routes] or names
            cures = memory_cures(backend, target.model, refused, [each for each in routes if each.name in hit])
            yield Advice(
                kind="memory",
                subject=str(target),
                models=hit,
                cure=CURES[Cause.MEMORY_CEILING],
                times=memory.times if memory else None,
                settings=[_as_setting(cure) for cure in cures if caller.is_admin],
            )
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
            yield Advice(kind="down", subject=backend.name, models=list(dict.fromkeys(names)), cure=cure_for(problem))


def _failing(trouble: Trouble, names: list[str]) -> Advice:
    verdict = trouble.verdict
    is_ours = verdict.rule in CURES or verdict.reason is Reason.CONNECTION
    cause = verdict.rule if is_ours else verdict.cause or verdict.reason
    return Advice(
        kind="failing",
        subject=str(trouble.target),
        models=names,
        cure=cure_for(verdict),
        cause=cause,
        times=trouble.times,
    )


def _as_setting(cure: MemoryCure) -> Json:
    return {"purpose": cure.purpose, "yaml": yaml.safe_dump(cure.settings, allow_unicode=True).rstrip()}
