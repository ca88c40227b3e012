"""Whether the names in the config lead to models. No I/O."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from app.commands.doctor.findings import Finding, ok, problem, warning
from app.commands.printing import listed
from app.core.context import Target
from app.diagnostics.names import Reference, is_to_another_model, name_cure, unserved, unserved_cure
from app.fleet.backend import Backend
from app.fleet.fleet import Fleet
from engines.inference.registry import GENERIC

MAX_NAMED = 3  # of the ids that take an alias's names


def configured_targets(fleet: Fleet, used: list[Reference]) -> list[Target]:
    routes = filter(None, (fleet.routes().for_config(reference.name) for reference in used))
    return list(dict.fromkeys(target for route in routes for target in route.targets))


def check_routes(fleet: Fleet, used: list[Reference]) -> Iterator[Finding]:
    routes = fleet.routes()
    leading_nowhere = set(unserved(fleet, used))
    for reference in used:
        name = reference.name
        place = f"{reference.owner}, fallback" if reference.fallback_path else reference.owner
        if reference in leading_nowhere:
            yield problem(f"{place}: no backend lists {name}", unserved_cure(fleet, name))
        elif is_to_another_model(fleet.config, reference):
            yield ok(f"{place}: {name} is a model of this config")
        elif (route := routes.for_config(name)) and route.targets:
            yield from (_check_target(fleet, place, target) for target in route.targets)
        else:
            silent = ", ".join(fleet.never_answered())
            yield warning(f"{place}: no backend that is up lists {name}", f"see {silent} above")
    if not routes.names() and all(backend.up for backend in fleet.backends.values()):
        yield problem("there is no model to serve", "install one on a backend, or name one under `models`")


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
    if not backend.inventory.models:
        return warning(f"{place}: {target} was not checked, as {backend.name} lists no models", "run with --try")
    return problem(f"{place}: {target} is not listed", name_cure(target.model, backend.inventory.models))
