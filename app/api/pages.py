"""The routes that call no model."""

import json
import time
from importlib.resources import files

from fastapi import FastAPI
from fastapi.responses import JSONResponse, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException
from starlette.requests import Request

from app.api.errors import ApiError
from app.api.keyless import PAGE_FILES
from app.api.models import describe, find_route
from app.observe.status import status
from app.service import Service

PAGE_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}


def build_pages(service: Service) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    fleet, started = service.fleet, int(time.time())

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(await service.metrics.page(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/status")
    async def report(request_id: str | None = None) -> Response:
        requests = service.recent.latest() if request_id is None else service.recent.find(request_id)
        body = await status(fleet, service.config_error, service.needs_restart, requests)
        # As ASCII, since a backend's words can hold half a surrogate pair.
        return Response(json.dumps(body), headers=PAGE_HEADERS, media_type="application/json")

    for path, (name, media_type) in PAGE_FILES.items():
        _serve_file(app, path, name, media_type)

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
        return JSONResponse(error.openai_body(), error.status, error.headers())

    @app.exception_handler(HTTPException)
    async def no_such_route(request: Request, error: HTTPException) -> Response:
        path = request.scope["path"][:200]
        may_lack_v1 = error.status_code == 404 and not f"{path}/".startswith("/v1/")
        hint = " An OpenAI client's base URL ends in /v1." if may_lack_v1 else ""
        message = f"failwise does not serve {request.method} {path}.{hint}"
        response = await refuse(request, ApiError(error.status_code, message, "unknown_route"))
        response.headers.update(error.headers or {})  # a 405 names the methods that work
        return response

    return app


def _serve_file(app: FastAPI, path: str, name: str, media_type: str) -> None:
    content = (files("app.observe") / "page" / name).read_bytes()

    @app.api_route(path, methods=["GET", "HEAD"])
    async def file() -> Response:
        return Response(content, headers=PAGE_HEADERS, media_type=media_type)
