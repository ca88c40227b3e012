"""The routes for operators: health checks, metrics, the status page and this API's own description."""

import json

from fastapi import APIRouter, Depends
from fastapi.responses import JSONResponse, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.requests import Request as HttpRequest

from app.api.dependencies import TheExchange, TheService, admin_only, allowed_host, allowed_origin, client_key
from app.observe.status import PAGE_FILES, status

PAGE_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}

checks = APIRouter(tags=["operations"], dependencies=[Depends(allowed_origin)])
page = APIRouter(tags=["operations"], dependencies=[Depends(allowed_host)])  # its files hold no data, so need no key
reports = APIRouter(tags=["operations"], dependencies=[Depends(client_key)])
ROUTERS = (checks, page, reports)


@checks.get("/health")
@checks.api_route("/health", methods=["GET", "HEAD"], include_in_schema=False)
async def health(service: TheService) -> Response:
    """200 once every backend's first probe has ended."""
    return _check(service.fleet.has_started, "starting")


@checks.get("/ready")
@checks.api_route("/ready", methods=["GET", "HEAD"], include_in_schema=False)
async def ready(service: TheService) -> Response:
    """200 while some backend is up."""
    return _check(any(backend.up for backend in service.fleet.backends.values()), "no backend is up")


def _check(holds: bool, otherwise: str) -> Response:
    return JSONResponse({"status": "ok" if holds else otherwise}, 200 if holds else 503)


@reports.get(
    "/metrics",
    dependencies=[Depends(admin_only)],
    response_class=Response,
    responses={200: {"content": {"text/plain": {}}}},
)
async def metrics(service: TheService) -> Response:
    """Prometheus text, for an admin."""
    return Response(await service.metrics.page(), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@reports.get("/status")
async def get_status(exchange: TheExchange, request_id: str | None = None) -> Response:
    """The fleet and the latest requests, or the one with this id. Only an admin sees other keys'."""
    service = exchange.service
    caller = exchange.caller
    recent = service.recent.seen_by(caller)
    body = await status(
        service.fleet, service.config_faults, service.troubles, recent, service.kept, caller, request_id
    )
    # As ASCII, since a backend's words can hold half a surrogate pair.
    return Response(json.dumps(body), headers=PAGE_HEADERS, media_type="application/json")


@reports.get("/openapi.json")
async def openapi(http: HttpRequest) -> Response:
    """An OpenAPI description of these routes."""
    return JSONResponse(http.app.openapi())


def _serve_file(path: str, content: bytes, media_type: str) -> None:
    @page.get(path, response_class=Response, include_in_schema=path == "/")
    @page.api_route(path, methods=["GET", "HEAD"], include_in_schema=False)
    async def status_page() -> Response:
        """The status page. It asks for a key itself."""
        return Response(content, headers=PAGE_HEADERS, media_type=media_type)


for _path, _file in PAGE_FILES.items():
    _serve_file(_path, *_file)
