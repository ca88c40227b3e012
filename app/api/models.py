"""The models that clients may ask for."""

from datetime import UTC, datetime

from app.api.errors import DEFAULT_WAIT, ApiError
from app.core.route import Lookup, Route
from app.fleet.fleet import Fleet
from engines.inference import Json

MAX_LISTED = 50


async def find_route(fleet: Fleet, lookup: Lookup) -> Route:
    if route := await fleet.resolve(lookup):
        return route
    name = lookup.name
    if silent := fleet.never_answered():
        message = f"Service unavailable: no backend lists this model, but {', '.join(silent)} has not answered yet."
        raise ApiError(503, message, "backend_unavailable", "server_error", retry_after=DEFAULT_WAIT)
    names = [known for known in fleet.routes().names() if known != name]
    known = ", ".join(names[:MAX_LISTED]) + (", …" if len(names) > MAX_LISTED else "")
    message = f"No backend serves the model {name[:200]!r}. Known models: {known or 'none'}."
    raise ApiError(404, message, "model_not_found", param="model")


def describe(fleet: Fleet, route: Route, created: int) -> Json:
    window = fleet.largest_window(route)
    openai = {"id": route.name, "object": "model", "created": created, "owned_by": "failwise", "max_model_len": window}
    since = datetime.fromtimestamp(created, UTC).isoformat()
    return {**openai, "type": "model", "display_name": route.name, "created_at": since}  # for Anthropic's clients
