"""The FastAPI application."""

import contextlib
from collections.abc import AsyncIterator
from importlib.metadata import version

from fastapi import FastAPI
from starlette.exceptions import HTTPException

from app.api import refusals
from app.api.detached import DetachedRequests, DetachPolicy
from app.api.errors import ApiError, ClientGone
from app.api.exchange import ExchangeMiddleware
from app.api.routers import generation, llamacpp, models, ollama, operations, relayed, responses
from app.service import Service


def create_app(service: Service, detach_policy: DetachPolicy | None = None) -> FastAPI:
    detached = DetachedRequests(detach_policy or DetachPolicy())

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with service.running(), contextlib.aclosing(detached):
            yield

    app = FastAPI(
        title="failwise",
        summary="An OpenAI-compatible proxy that retries, falls back or compresses.",
        description="Each route under /v1 also answers without that prefix.",
        version=version("failwise"),
        lifespan=lifespan,
        openapi_url=None,  # ours needs a key. This also leaves out /docs, which loads its scripts from another host
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # FastAPI's would export queries and exceptions
    )
    app.state.detached = detached
    app.add_middleware(ExchangeMiddleware, service=service)
    for router in (generation.router, responses.router, relayed.router, models.router):
        app.include_router(router, prefix="/v1")
        app.include_router(router, include_in_schema=False)  # as llama-server has them
    app.include_router(operations.checks, prefix="/v1", include_in_schema=False)
    for router in (ollama.router, llamacpp.router, *operations.ROUTERS):
        app.include_router(router)
    app.add_exception_handler(ApiError, refusals.on_api_error)
    app.add_exception_handler(ClientGone, refusals.on_client_gone)
    app.add_exception_handler(HTTPException, refusals.on_unknown_route)
    return app
