"""What routes demand of a request: an allowed origin, a key, and room among the requests under way."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Depends
from fastapi.security import HTTPBearer
from starlette.requests import HTTPConnection

from app.api.cors import check_origin, check_origin_and_host
from app.api.errors import ApiError, ClientGone, overloaded
from app.api.exchange import Exchange
from app.service import Service

RETRY_AFTER = 1  # second, as places come free all the time


async def allowed_origin(http: HTTPConnection) -> None:
    exchange = Exchange.of(http)
    check_origin(exchange.headers, exchange.service.config)


async def allowed_host(http: HTTPConnection) -> None:
    exchange = Exchange.of(http)
    check_origin_and_host(exchange.headers, exchange.service.config)


class ClientKey(HTTPBearer):
    """Takes `x-api-key` too, and demands a key only where the config has some."""

    async def __call__(self, request: HTTPConnection) -> None:
        Exchange.of(request).admit()


client_key = ClientKey(description="One of `api_keys`, if there are any. The header `x-api-key` works too.")


async def admin_only(http: HTTPConnection) -> None:
    """It comes after `client_key`."""
    if not Exchange.of(http).caller.is_admin:
        raise ApiError(403, "This route needs a key with `admin: true`.", "admin_only", "permission_error")


async def exchange_of(http: HTTPConnection) -> Exchange:
    return Exchange.of(http)


async def service_of(http: HTTPConnection) -> Service:
    return Exchange.of(http).service


async def recorded(http: HTTPConnection) -> AsyncIterator[Exchange]:
    """Lasts until the reply has been sent. It comes first, so that a refusal by the others is recorded too."""
    exchange = Exchange.of(http)
    exchange.is_inference = True
    exchange.service.requests_with_clients += 1
    try:
        yield exchange
    except ClientGone:
        raise
    except (Exception, asyncio.CancelledError) as error:
        raise exchange.failed(error) from None
    finally:
        exchange.service.requests_with_clients -= 1
        if not exchange.is_recorded_by_work:
            exchange.service.observer.request_ended(exchange.record)


async def within_limit(http: HTTPConnection) -> Exchange:
    """It runs before the body is read, as bodies are what takes memory."""
    exchange = Exchange.of(http)
    under_way = exchange.service.requests_with_clients + len(http.app.state.detached)
    if under_way > exchange.service.config.limits.max_requests:
        raise overloaded("failwise has as many requests under way as limits.max_requests allows", RETRY_AFTER)
    return exchange


INFERENCE = [Depends(recorded), Depends(client_key)]
Admitted = Annotated[Exchange, Depends(within_limit)]
TheExchange = Annotated[Exchange, Depends(exchange_of)]
TheService = Annotated[Service, Depends(service_of)]
