"""The list of models."""

from fastapi import APIRouter, Depends
from fastapi.responses import JSONResponse, Response

from app.api.dependencies import TheService, client_key
from app.api.models import describe, find_route
from app.core.route import Lookup

router = APIRouter(prefix="/models", tags=["models"], dependencies=[Depends(client_key)])


@router.get("")
async def list_models(service: TheService) -> Response:
    """The names that clients may ask for, each with its largest window."""
    fleet = service.fleet
    await fleet.wait_until_surveyed()
    routes = fleet.routes()
    listed = [describe(fleet, route, service.started) for route in map(routes.for_client, routes.names()) if route]
    return JSONResponse({"object": "list", "data": listed, "has_more": False})


@router.get("/{name:path}")
async def get_model(name: str, service: TheService) -> Response:
    """One model, by its name or an alias."""
    return JSONResponse(describe(service.fleet, await find_route(service.fleet, Lookup(name)), service.started))
