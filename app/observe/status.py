"""The body of GET /status, built when it is asked for. Its shape is public: docs/status.md.

A key that is no admin sees only its own requests and usage. It is not given a wall's size or a backend's spend, which
tell of another's prompts. It does see each backend's load, memory and speeds, to which every key's requests add.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from importlib.resources import files
from typing import NamedTuple

from app.accounts.spending import spent_table, utc_day
from app.accounts.usage import used_on
from app.core.context import ANYONE, Caller, Route, Target
from app.core.masking import Mask
from app.diagnostics.advice import Checks
from app.diagnostics.cures import FREE_MEMORY
from app.diagnostics.names import is_missing
from app.diagnostics.troubles import Troubles
from app.fleet.backend import Backend
from app.fleet.fleet import Fleet
from app.fleet.observations import Observations
from app.observe.described import as_seen_by, describe_request, describe_verdict, rounded
from app.observe.history import LISTED, RUNNING, Recent, unfinished
from app.observe.kept import KeptRequests
from engines.chat.json import Json

RUNNING_LISTED = 50
MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
PAGE_FILES = {
    "/" + file.name.removesuffix("index.html"): (file.read_bytes(), media_type)
    for file in (files("app.observe") / "page").iterdir()
    if (media_type := MEDIA_TYPES.get(file.name.rpartition(".")[2]))
}


class ConfigFaults(NamedTuple):
    refused_edit: str | None = None
    plugin_errors: Sequence[str] = ()
    needs_restart: Sequence[str] = ()


async def status(
    fleet: Fleet,
    faults: ConfigFaults,
    troubles: Troubles,
    recent: Recent,
    kept: KeptRequests,
    caller: Caller = ANYONE,
    request_id: str | None = None,
) -> Json:
    under_way = [record for record in fleet.under_way() if caller.is_admin or record.caller.name == caller.name]
    running = [describe_request(unfinished(record, RUNNING)) for record in under_way[:RUNNING_LISTED]]
    requests = recent.latest()
    if request_id is not None:
        requests = recent.find(request_id) or [unfinished(each, RUNNING) for each in under_way if each.id == request_id]
    described = list(map(describe_request, requests))  # before the await, in which one may end
    if request_id is None:
        described += _to_fill_up(described, kept.earlier(caller))
    elif not described:
        described = await kept.find(request_id, caller)
    day = utc_day()
    observations, used, spent, closed = await asyncio.gather(
        fleet.observations(),
        used_on(fleet.store, day),
        fleet.store.counters(spent_table(day)),
        fleet.spending.closed(fleet.config),
    )
    spent = None if fleet.store.problem and not fleet.store.is_lasting else spent
    table = fleet.routes()
    routes = [route for route in map(table.for_client, table.names()) if route]
    if not caller.is_admin:
        routes = table.offered_to(caller)
        faults = ConfigFaults()
        observations.memory_limits = {}
        spent = None
        used = used and [each for each in used if each.key == caller.name]
    checks = Checks(fleet, routes, closed, caller)
    reachable = dict.fromkeys(target for route in routes for target in route.reachable)
    return {
        "caller": {"name": caller.name or None, "admin": caller.is_admin} if fleet.config.api_keys else None,
        "config": _config(faults, fleet.mask),
        "backends": [
            _backend(backend, fleet.mask)
            | {
                "models": [
                    _target(fleet, target, observations, checks, caller)
                    | _memory(fleet, target, observations, checks, troubles)
                    for target in reachable
                    if target.backend == backend.name
                ],
                "paid": _paid(backend, spent),
            }
            for backend in fleet.backends.values()
        ],
        "models": [_route(fleet, route, checks) for route in routes],
        "advice": [asdict(each) for each in checks.all(troubles, observations.memory_limits)],
        "running": [as_seen_by(caller, each) for each in running],
        "running_count": len(under_way),
        "hour": recent.hour.minutes(time.time()),
        "requests": [as_seen_by(caller, each) for each in described],
        "usage": None if used is None else [each._asdict() for each in used],
    }


def _to_fill_up(listed: list[Json], earlier: list[Json]) -> list[Json]:
    room = Counter(LISTED)
    room.subtract(each["outcome"] for each in listed)
    chosen = [
        each for outcome in room for each in [one for one in earlier if one["outcome"] == outcome][: room[outcome]]
    ]
    return sorted(chosen, key=lambda each: each["time"], reverse=True)


def _config(faults: ConfigFaults, mask: Mask) -> Json:
    edit = faults.refused_edit and mask.keys(faults.refused_edit)
    plugins = [mask.keys(each) for each in faults.plugin_errors]
    error = "\n".join(filter(None, (edit, *plugins))) or None
    return {"error": error, "refused_edit": edit, "plugin_errors": plugins, "needs_restart": list(faults.needs_restart)}


def _paid(backend: Backend, spent: dict[str, int] | None) -> Json | None:
    if not (paid := backend.config.paid):
        return None
    return {"daily_tokens": paid.daily_tokens, "spent": None if spent is None else spent.get(backend.name, 0)}


def _backend(backend: Backend, mask: Mask) -> Json:
    inventory = backend.inventory
    problem = backend.problem
    return {
        "name": backend.name,
        "state": "up" if backend.up else "down" if problem else "starting",
        "problem": problem and describe_verdict(problem, mask.words(problem.message)),
        "engine": backend.engine.name if inventory else None,
        "draining": backend.config.drain,
        "idle": not (backend.queue.running or backend.queue.waiting),
        "running": len(backend.queue.running),
        "waiting": len(backend.queue.waiting),
        "turn_tokens": backend.queue.budget,
        "memory_used": inventory.memory_used if inventory and backend.up else None,  # a survey outlives an outage
        "memory_limit": inventory and inventory.memory_limit,
    }


def _memory(fleet: Fleet, target: Target, observations: Observations, checks: Checks, troubles: Troubles) -> Json:
    if not (limit := observations.memory_limits.get(target)):
        return {"wall": None, "cures": []}
    settings = checks.memory_settings(target, troubles, limit) or []
    return {
        "wall": max(1, round(limit * fleet.backends[target.backend].stats[target.model].token_ratio)),
        "cures": [FREE_MEMORY, *(each.sentence for each in settings if each.sentence)],
    }


def _target(fleet: Fleet, target: Target, observations: Observations, checks: Checks, caller: Caller) -> Json:
    backend = fleet.backends[target.backend]
    model = target.model
    stats = backend.stats[model]
    return {
        "name": model,
        "window": backend.window(model),
        "loaded": backend.describe(model).loaded,
        "missing": is_missing(backend, model),
        "set_aside": target in observations.ejected,
        "hindrance": checks.hindrance(target),
        "prefill_speed": rounded(stats.speeds.prefill),
        "decode_speed": rounded(stats.speeds.decode),
        "load_seconds": rounded(stats.speeds.load),
        "cache_share": rounded(stats.cache_share),
        "queued": rounded(stats.queued),
        "cache_misses": [
            {"turns": miss.turns, "prompt_tokens": miss.prompt_tokens, **asdict(miss.change)}
            for miss in backend.misses.lasting(model)
            if caller.is_admin or miss.key_name == caller.name
        ],
    }


def _route(fleet: Fleet, route: Route, checks: Checks) -> Json:
    configured = fleet.config.models.get(route.name)
    return {
        "name": route.name,
        "usable": checks.is_usable(route),
        "window": fleet.largest_window(route),
        "targets": [str(target) for target in route.targets],
        "fallbacks": [fallback.name for fallback in route.fallbacks],
        "aliases": list(configured.aliases) if configured else [],
    }
