"""The routes that call no model."""

import time

from fastapi import FastAPI
from fastapi.responses import JSONResponse, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException
from starlette.requests import Request

from app.api.errors import ApiError
from app.api.models import describe, find_route
from app.service import Service

KEYLESS = ("/health", "/ready")


def build_pages(service: Service) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    fleet, started = service.fleet, int(time.time())

    @app.api_route("/health", methods=["GET", "HEAD"])
    async def health() -> Response:
        return _state(fleet.has_started, "starting")

    @app.api_route("/ready", methods=["GET", "HEAD"])
    async def ready() -> Response:
        return _state(any(backend.up for backend in fleet.backends.values()), "no backend is up")

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(await service.metrics.page(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/v1/models")
    async def models() -> Response:
        await fleet.wait_until_surveyed()
        routes = fleet.routes()
        listed = [describe(fleet, route, started) for route in map(routes.for_client, routes.names()) if route]
        return JSONResponse({"object": "list", "data": listed, "has_more": False})

    @app.get("/v1/models/{name:path}")
    async def model(name: str) -> Response:
        return JSONResponse(describe(fleet, await find_route(fleet, name), started))

    @app.exception_handler(ApiError)
    async def refuse(_: Request, error: ApiError) -> Response:
        wait = {"retry-after": str(error.retry_after)} if error.retry_after else {}
        return JSONResponse(error.openai_body(), error.status, {"x-failwise-reason": error.code, **wait})

    @app.exception_handler(HTTPException)
    async def no_such_route(request: Request, error: HTTPException) -> Response:
        path = request.scope["path"][:200]
        hint = "" if path.startswith("/v1/") else " An OpenAI client's base URL ends in /v1."
        message = f"failwise does not serve {request.method} {path}.{hint}"
        return await refuse(request, ApiError(error.status_code, message, "unknown_route"))

    return app


def _state(good: bool, otherwise: str) -> Response:
    return JSONResponse({"status": "ok" if good else otherwise}, 200 if good else 503)
