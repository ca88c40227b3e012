"""Whether the names in the config lead to models. No I/O."""

from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase

from app.commands.doctor.findings import Finding, advised, ok, problem, warning
from app.commands.printing import listed
from app.core.context import ANYONE, Route, Target
from app.diagnostics.advice import Checks
from app.diagnostics.names import Reference, is_missing, is_to_another_model
from app.fleet.backend import Backend
from app.fleet.fleet import Fleet
from engines.inference.registry import GENERIC

MAX_NAMED = 3  # of the ids that take an alias's names


def routes_in_use(fleet: Fleet, used: list[Reference]) -> list[Route]:
    """Those that clients can ask for, and those of the tasks."""
    routes = fleet.routes()
    by_tasks = ((each.owner, routes.for_config(each.name)) for each in used if each.owner not in fleet.config.models)
    return [*routes.offered_to(ANYONE), *(replace(route, name=task) for task, route in by_tasks if route)]


def configured_targets(fleet: Fleet, used: list[Reference]) -> list[Target]:
    routes = filter(None, (fleet.routes().for_config(reference.name) for reference in used))
    return list(dict.fromkeys(target for route in routes for target in route.targets))


def check_routes(fleet: Fleet, used: list[Reference], checks: Checks) -> Iterator[Finding]:
    routes = fleet.routes()
    for notice in checks.of_names(used):
        yield advised(notice, f"for {listed(notice.models, MAX_NAMED)}")
    for reference in used:
        name = reference.name
        place = f"{reference.owner}, fallback" if reference.fallback_path else reference.owner
        if is_to_another_model(fleet.config, reference):
            yield ok(f"{place}: {name} is a model of this config")
        elif (route := routes.for_config(name)) and route.targets:
            present = (each for each in route.targets if not is_missing(fleet.backends[each.backend], each.model))
            yield from (_check_target(fleet, place, target) for target in present)
        elif silent := ", ".join(fleet.never_answered()):
            yield warning(f"{place}: no backend that is up lists {name}", f"see {silent} above")
    if not routes.names() and all(
        backend.inventory and backend.inventory.models for backend in fleet.backends.values()
    ):
        yield problem("there is no model to serve", "name one under `models`, or set `discover: true` on a backend")


def check_aliases(fleet: Fleet) -> Iterator[Finding]:
    """An id that a local backend lists wins over an alias, and that backend may be a gateway to a cloud."""
    models = fleet.config.models
    for owner, alias in ((owner, alias) for owner, model in models.items() for alias in model.aliases):
        for backend in fleet.backends.values():
            if taken := [name for name in _taken_from(alias, backend) if name not in models]:
                names = listed(taken, MAX_NAMED)
                text = f"{owner}: the alias {alias} does not catch {names}, which {backend.name} lists and so answers"
                yield warning(text, f"set `discover: false` on {backend.name}, or `paid` if it leads to a cloud")


def _taken_from(alias: str, backend: Backend) -> list[str]:
    """A pattern is not meant for the models of one's own box. An unknown engine may be a gateway to a cloud."""
    models = backend.inventory.models if backend.inventory and backend.config.discover and not backend.is_remote else {}
    is_own_box = backend.engine is not GENERIC
    return [
        name for name in models if name in (alias, f"{alias}:latest") or (not is_own_box and fnmatchcase(name, alias))
    ]


def _check_target(fleet: Fleet, place: str, target: Target) -> Finding:
    backend = fleet.backends[target.backend]
    if not backend.inventory:
        return warning(f"{place}: {target} was not checked", f"see {backend.name} above")
    if backend.inventory.models.keys() & {target.model, f"{target.model}:latest"}:
        return ok(f"{place}: {target} is listed")
    if backend.engine.describe(backend.inventory, target.model):
        return ok(f"{place}: {target} is not listed, but {backend.name} answers to that name")
    return warning(f"{place}: {target} was not checked, as {backend.name} lists no models", "run with --try")
