"""Those of llama-server's own routes that change nothing. Only a llama-server is asked."""

from fastapi import APIRouter
from fastapi.responses import Response

from app.api.body import optional, parse_object
from app.api.dependencies import Admitted
from app.api.dialects.llamacpp import LlamaCppDialect
from app.api.exchange import Exchange
from app.api.models import only_model
from app.api.reply import Reply, context_for
from app.api.routers.openapi import EVENTS, JSON, described
from engines.chat.json import Json
from engines.chat.request import LLAMA_SERVERS_OWN, NATIVE_COMPLETIONS, Endpoint, Request
from engines.chat.size import longest_input, value_tokens

INFILL_PARTS = ("input_prefix", "input_suffix", "input_extra")

router = APIRouter(tags=["llama-server"])


@router.get(Endpoint.PROPS)
async def props(exchange: Admitted, model: str = "") -> Response:
    """The settings of a llama-server that has the model."""
    return await _relay(exchange, Endpoint.PROPS, {"model": model})


def _add_route(endpoint: Endpoint) -> None:
    gives = (JSON, EVENTS) if endpoint in NATIVE_COMPLETIONS else (JSON,)

    @router.post(endpoint, name=endpoint.name.lower(), **described({}, gives=gives))
    async def relay(exchange: Admitted) -> Response:
        """llama-server's own route, relayed as it came but for the model's name."""
        return await _relay(exchange, endpoint, parse_object(await exchange.raw_body()))


async def _relay(exchange: Exchange, endpoint: Endpoint, body: Json) -> Response:
    model = optional(body, "model", str) or await only_model(exchange.service.fleet, exchange.caller, "llamacpp")
    completes = endpoint in NATIVE_COMPLETIONS
    size = longest_input(body.get("prompt")) + sum(value_tokens(body.get(name)) for name in INFILL_PARTS)
    request = Request(endpoint, body, size, streams=completes and bool(optional(body, "stream", bool)))
    return Reply(exchange, await context_for(exchange, model, request), LlamaCppDialect(body))


for _endpoint in LLAMA_SERVERS_OWN:
    if _endpoint is not Endpoint.PROPS:
        _add_route(_endpoint)
