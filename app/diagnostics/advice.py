"""What is wrong now, and what to change. The status page, `failwise doctor` and the log all tell these notices.

A key that is no admin is told only of its own failures and its own models, and is given no setting.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import yaml

from app.accounts.spending import Closed
from app.config.errors import shown
from app.core.context import ANYONE, Caller, Route, Target
from app.core.records import PromptSize
from app.diagnostics.cures import CURES, NOT_AN_API, RESTORE_STATE, Setting, cure_for, memory_cures, window_under
from app.diagnostics.names import Reference, is_missing, name_cure, references, unserved, unserved_cure
from app.diagnostics.troubles import OFTEN, Trouble, Troubles
from app.fleet.backend import Backend
from app.fleet.fleet import Fleet
from app.policy.window import LEAST_RATIO
from classifier import Cause, Fault, Reason, Verdict
from engines.chat.json import Json


@dataclass(frozen=True, slots=True, kw_only=True)
class Advice:
    kind: str  # down, empty, drained, unserved, missing, memory or failing
    subject: str  # a backend, a target or a model's name
    title: str
    is_grave: bool = False  # its subject cannot be used, and that will not pass by itself
    models: list[str]  # the routes that it bears on
    cure: str
    cause: str | None = None
    times: int | None = None
    settings: list[Json] = field(default_factory=list)  # each a `purpose` and its `yaml`


class Checks:
    """They read what the fleet knows at this moment, and send nothing."""

    def __init__(self, fleet: Fleet, routes: list[Route], closed: dict[str, Closed], caller: Caller = ANYONE) -> None:
        self._fleet = fleet
        self._routes = routes
        self._closed = closed
        self._caller = caller
        self._users: dict[Target, list[Route]] = {}
        for route in routes:
            for target in dict.fromkeys(route.reachable):
                self._users.setdefault(target, []).append(route)

    def hindrance(self, target: Target) -> str | None:
        """Why a request cannot be expected to get an answer there."""
        backend = self._fleet.backends[target.backend]
        hindrances = {
            "down": backend.problem,
            "draining": backend.config.drain,
            "empty": backend.has_empty_listing,
            "missing": is_missing(backend, target.model),
            "capped": backend.name in self._closed,
        }
        return next((name for name, holds in hindrances.items() if holds), None)

    def is_usable(self, route: Route) -> bool:
        return any(not self.hindrance(target) for target in route.reachable)

    def all(self, troubles: Troubles, memory_limits: dict[Target, int]) -> Iterator[Advice]:
        """Those of the backends first, then of the names, then of recent failures."""
        for backend in self._fleet.backends.values():
            yield from self.of_backend(backend)
        yield from self.of_names(references(self._fleet.config))
        yield from self._of_failures(troubles, memory_limits)

    def of_backend(self, backend: Backend) -> Iterator[Advice]:
        name = backend.name
        users = self._routes_to(name)
        about: Json = {"subject": name, "models": list(users)}
        stranded = [each for each, route in users.items() if not self.is_usable(route)]
        if problem := backend.problem:
            is_passing = problem.cause in (Cause.MODEL_LOADING, Cause.BUSY)
            title = self._why_down(backend, problem)
            yield Advice(kind="down", title=title, is_grave=not is_passing, cure=cure_for(problem), **about)
        elif backend.config.drain:
            if stranded:
                undo = Setting("Put the box back in use", {"backends": {name: {"drain": False}}})
                yield Advice(
                    kind="drained",
                    subject=name,
                    title=f"{name} is draining, and no other box can take its requests",
                    is_grave=True,
                    models=stranded,
                    cure="add another box that has its models, or take this one's `drain` off",
                    settings=self._offered([undo]),
                )
        elif backend.has_empty_listing or (
            backend.inventory and not (backend.inventory.models or self._is_named(name))
        ):
            cure = f"install a model there, or {NOT_AN_API}"
            is_grave = not self._routes or bool(stranded)
            yield Advice(kind="empty", title=f"{name} lists no models", is_grave=is_grave, cure=cure, **about)
        if (why := self._closed.get(name)) and (users or self._caller.is_admin):
            cure = CURES[Fault.CAPPED] if why == "used_up" else RESTORE_STATE
            yield Advice(kind="failing", title=f"{name} is not asked", cure=cure, cause=Fault.CAPPED, **about)

    def of_names(self, used: Iterable[Reference]) -> Iterator[Advice]:
        fleet = self._fleet
        is_admin = self._caller.is_admin
        offered = {route.name for route in self._routes}
        uses: dict[str, list[Reference]] = {}
        for each in unserved(fleet, used):
            if is_admin or each.name in offered:
                uses.setdefault(each.name, []).append(each)
        for name, its_uses in uses.items():
            models = [each.owner for each in its_uses]
            title = f"{shown(name)} cannot be used: no box has a model of that name"
            cure = unserved_cure(fleet, its_uses[0]) if is_admin else name_cure(name, ())
            yield Advice(kind="unserved", subject=shown(name), title=title, is_grave=True, models=models, cure=cure)
        for target, routes in self._users.items():
            if self.hindrance(target) == "missing":
                inventory = fleet.backends[target.backend].inventory
                yield Advice(
                    kind="missing",
                    subject=str(target),
                    title=f"{target} cannot be used: its box does not have that model",
                    is_grave=True,
                    models=[route.name for route in routes],
                    cure=name_cure(target.model, inventory.models if inventory and is_admin else ()),
                )

    def memory_settings(self, target: Target, troubles: Troubles, memory_limit: int | None) -> list[Setting] | None:
        """None where it is not short of memory, or every model that it refused now has the advised window."""
        trouble = next((each for each in self._own(troubles) if each.target == target and each.is_for_memory), None)
        if not (trouble or memory_limit):
            return None
        backend = self._fleet.backends[target.backend]
        refused = trouble.refusals[0] if trouble and trouble.refusals else None
        if memory_limit and not refused:  # learned before a restart, or by another replica
            likely = round(memory_limit * backend.stats[target.model].cautious_ratio)
            refused = PromptSize(memory_limit, likely, round(memory_limit * LEAST_RATIO))
        window = window_under(refused, troubles.largest_served(target)) if refused else 0
        windows = {
            each.name: each.context_window
            for route in self._hit(target, trouble)
            for each in route.with_fallbacks
            if target in each.targets
        }
        too_wide = [name for name, limit in windows.items() if not limit or limit > window]
        if not too_wide:
            return None
        # A fallback that is written as backend/model has no settings of its own.
        names = [name for name in too_wide if self._fleet.routes().for_client(name)]
        return list(memory_cures(backend, target.model, window, names, bool(trouble and trouble.had_overlap)))

    def _routes_to(self, backend: str) -> dict[str, Route]:
        return {r.name: r for target, routes in self._users.items() if target.backend == backend for r in routes}

    def _of_failures(self, troubles: Troubles, memory_limits: dict[Target, int]) -> Iterator[Advice]:
        holding = self._own(troubles)
        for target in sorted({*memory_limits, *(each.target for each in holding)} & self._users.keys()):
            if self.hindrance(target):
                continue
            own = [each for each in holding if each.target == target]
            memory = next((each for each in own if each.is_for_memory), None)
            if (settings := self.memory_settings(target, troubles, memory_limits.get(target))) is not None:
                yield Advice(
                    kind="memory",
                    subject=str(target),
                    title=f"{target} runs out of memory",
                    models=[route.name for route in self._hit(target, memory)],
                    cure=CURES[Cause.MEMORY_CEILING],
                    times=memory.times.total() if memory else None,
                    settings=self._offered(settings),
                )
            yield from (self._failing(each) for each in own if each is not memory)

    def _is_named(self, backend: str) -> bool:
        """A server with no list of models is of use only where the config names one on it."""
        routes = (self._fleet.routes().for_config(each.name) for each in references(self._fleet.config))
        return any(target.backend == backend for route in routes if route for target in route.targets)

    def _own(self, troubles: Troubles) -> list[Trouble]:
        name = self._caller.name
        if self._caller.is_admin:
            return troubles.holding()
        return [
            replace(each, times=Counter({name: each.times[name]}), routes=set())
            for each in troubles.holding()
            if each.times[name]
        ]

    def _hit(self, target: Target, trouble: Trouble | None) -> list[Route]:
        users = self._users.get(target, [])
        return [route for route in users if trouble and route.name in trouble.routes] or users

    def _failing(self, trouble: Trouble) -> Advice:
        verdict = trouble.verdict
        times = trouble.times.total()
        is_ours = verdict.rule in CURES or verdict.reason is Reason.CONNECTION
        does = "is not asked" if verdict.fault is Fault.CAPPED else "keeps failing" if times >= OFTEN else "has failed"
        return Advice(
            kind="failing",
            subject=str(trouble.target),
            title=f"{trouble.target} {does}",
            models=[route.name for route in self._users[trouble.target]],
            cure=cure_for(verdict),
            cause=verdict.rule if is_ours else verdict.cause or verdict.reason,
            times=times,
        )

    def _why_down(self, backend: Backend, problem: Verdict) -> str:
        if problem.reason is Reason.AUTH:
            return f"{backend.name} is down: it {'refuses the key' if backend.config.api_key else 'wants a key'}"
        return f"{backend.name} is down"

    def _offered(self, settings: list[Setting]) -> list[Json]:
        return [
            {"purpose": each.purpose, "yaml": yaml.safe_dump(each.values, allow_unicode=True).rstrip()}
            for each in settings
            if self._caller.is_admin
        ]
