"""Anthropic's token count. It is an estimate: clients send dozens at once, and none may load a model."""

from math import ceil

import msgspec

from app.api.dialects.messages.request import to_prompt
from app.api.dialects.translation import prompt_size
from app.api.models import find_route
from app.api.request import Request


async def count_tokens(request: Request) -> None:
    body, fleet = await request.json_body(), request.service.fleet
    size = prompt_size(to_prompt(body))
    route = await find_route(fleet, body["model"])
    request.trace.route = route.name
    targets = (target for each in (route, *route.fallbacks) for target in each.targets)
    scale = next((fleet.backends[target.backend].sizes.scale(target.model) for target in targets), 1.0)
    await request.reply.relay(msgspec.json.encode({"input_tokens": ceil(size * scale)}))
