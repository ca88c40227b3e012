"""How many tokens a request would be. Clients send dozens of these at once, so none may queue or load a model."""

import contextlib

from starlette.responses import Response

from app.api.exchange import Exchange
from app.api.models import find_route
from app.api.reply import answer_alone
from app.core.context import Lookup, Route
from app.fleet.fleet import Fleet
from app.rewrite.edits import ApplySettings
from classifier import UpstreamError
from engines.chat.request import Request

COUNTS_WITHIN = 3  # seconds


async def count_input(exchange: Exchange, model: str, request: Request, **more: object) -> Response:
    fleet = exchange.service.fleet
    route = await find_route(fleet, Lookup(model, caller=exchange.caller))
    request = ApplySettings(route.settings).apply(request)
    tokens = round(request.estimated_tokens * await _token_ratio(fleet, route, request))
    return answer_alone(exchange, route, {**more, "input_tokens": max(1, tokens)})


async def _token_ratio(fleet: Fleet, route: Route, request: Request) -> float:
    """From a box on the premises that has the model loaded, or else from the counts that came with earlier answers."""
    targets = [(fleet.backends[target.backend], target.model) for target in route.targets or route.reachable]
    for backend, model in targets:
        if backend.takes_work and not backend.is_remote and backend.describe(model).loaded and request.estimated_tokens:
            with contextlib.suppress(UpstreamError):
                if ratio := await backend.measure(model, request, COUNTS_WITHIN):
                    return ratio
    return next((backend.stats[model].token_ratio for backend, model in targets), 1.0)
