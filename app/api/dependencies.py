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

KEY_DESCRIPTION = "One of `api_keys`, if there are any. The header `x-api-key` works too."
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


client_key = ClientKey(description=KEY_DESCRIPTION)


async def admin_only(http: HTTPConnection) -> None:
    """It comes after `client_key`."""
    if not Exchange.of(http).caller.is_admin:
        raise ApiError(403, "This route needs a key with `admin: true`.", "admin_only", "permission_error")


async def exchange_of(http: HTTPConnection) -> Exchange:
    return Exchange.of(http)


async def service_of(http: HTTPConnection) -> Service:
    return Exchange.of(http).service


class InferenceKey(ClientKey):
    """All that an inference route demands. It is one dependency, as each costs FastAPI a twentieth of a request."""

    async def __call__(self, request: HTTPConnection) -> AsyncIterator[Exchange]:  # type: ignore[override]
        """Lasts until the reply has been sent.

        The limit is checked before the body is read, as bodies take the memory.
        """
        exchange = Exchange.of(request)
        service = exchange.service
        exchange.is_inference = True
        service.requests_with_clients += 1
        try:
            exchange.admit()
            if service.requests_with_clients + len(request.app.state.detached) > service.config.limits.max_requests:
                raise overloaded("failwise has as many requests under way as limits.max_requests allows", RETRY_AFTER)
            yield exchange
        except ClientGone:
            raise
        except (Exception, asyncio.CancelledError) as error:
            raise exchange.failed(error) from None
        finally:
            service.requests_with_clients -= 1
            if not exchange.is_recorded_by_work:
                service.observer.request_ended(exchange.record)


Admitted = Annotated[Exchange, Depends(InferenceKey(scheme_name=client_key.scheme_name, description=KEY_DESCRIPTION))]
TheExchange = Annotated[Exchange, Depends(exchange_of)]
TheService = Annotated[Service, Depends(service_of)]
