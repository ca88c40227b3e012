"""The models that clients may ask for."""

from dataclasses import replace
from datetime import UTC, datetime

from app.api.errors import DEFAULT_WAIT, ApiError, bad_request
from app.core.context import Caller, Lookup, Route
from app.fleet.fleet import Fleet
from classifier import Reason
from engines.chat.json import Json

MAX_LISTED = 50


async def find_route(fleet: Fleet, lookup: Lookup) -> Route:
    if route := await fleet.resolve(lookup):
        return route
    await fleet.look_for_new_models()
    if route := await fleet.resolve(lookup):
        return route
    if not lookup.caller.may_pay and await fleet.resolve(replace(lookup, caller=replace(lookup.caller, may_pay=True))):
        message = f"Only paid backends serve the model {lookup.name[:200]!r}, and this request may not use them."
        raise ApiError(403, message, "paid_backend_not_allowed", "permission_error", param="model")
    _check_all_answered(fleet, "this model")
    known = _listed([route.name for route in fleet.routes().offered_to(lookup.caller) if route.name != lookup.name])
    message = f"No backend serves the model {lookup.name[:200]!r}. Known models: {known}."
    raise ApiError(404, message, "model_not_found", param="model")


async def only_model(fleet: Fleet, caller: Caller, engine: str = "") -> str:
    """For a request that names none. Raises ApiError unless exactly one is served, or one by this engine."""
    await fleet.wait_until_probed()
    routes = fleet.routes().offered_to(caller)
    its = [each for each in routes if any(fleet.backends[at.backend].engine.name == engine for at in each.targets)]
    names = [route.name for route in its or routes]
    if len(names) == 1:
        return names[0]
    if not names:
        _check_all_answered(fleet, "a model")
    raise bad_request(f"model is required unless exactly one is served. Known models: {_listed(names)}.", "model")


def _check_all_answered(fleet: Fleet, wanted: str) -> None:
    silent = fleet.never_answered()
    problems = [fleet.backends[name].problem for name in silent]
    if silent and all(problem and problem.reason is Reason.AUTH for problem in problems):  # no wait would cure that
        message = f"Server error: no backend lists {wanted}, but {', '.join(silent)} refuses failwise's key for it."
        raise ApiError(502, message, "auth", "server_error")
    if silent:
        message = f"Service unavailable: no backend lists {wanted}, but {', '.join(silent)} has not answered yet."
        raise ApiError(503, message, "backend_unavailable", "server_error", retry_after=DEFAULT_WAIT)


def _listed(names: list[str]) -> str:
    return ", ".join(names[:MAX_LISTED]) + (", …" if len(names) > MAX_LISTED else "") or "none"


def describe(fleet: Fleet, route: Route, created: int) -> Json:
    window = fleet.largest_window(route)
    openai = {"id": route.name, "object": "model", "created": created, "owned_by": "failwise", "max_model_len": window}
    since = datetime.fromtimestamp(created, UTC).isoformat()
    anthropic = {"type": "model", "display_name": route.name, "created_at": since, "lifecycle": "active"}
    return openai | anthropic | {"max_input_tokens": window}
