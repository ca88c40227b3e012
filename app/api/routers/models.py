"""The list of models."""

from fastapi import APIRouter, Depends
from fastapi.responses import JSONResponse, Response

from app.api.dependencies import TheExchange, client_key
from app.api.models import describe, find_route
from app.core.context import Lookup

router = APIRouter(prefix="/models", tags=["models"], dependencies=[Depends(client_key)])


@router.get("")
async def list_models(exchange: TheExchange) -> Response:
    """The names that this key may ask for, each with its largest window."""
    fleet = exchange.service.fleet
    started = exchange.service.started
    await fleet.wait_until_probed()
    listed = [describe(fleet, route, started) for route in fleet.routes().offered_to(exchange.caller)]
    return JSONResponse({"object": "list", "data": listed, "has_more": False})


@router.get("/{name:path}")
async def get_model(name: str, exchange: TheExchange) -> Response:
    """One model, by its name or an alias."""
    fleet = exchange.service.fleet
    started = exchange.service.started
    return JSONResponse(describe(fleet, await find_route(fleet, Lookup(name, caller=exchange.caller)), started))
