"""One inference request, from its headers to its record."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from app.api.access import admit
from app.api.client import Client
from app.api.dialects.base import Dialect
from app.api.errors import SEE_LOG, ApiError, final_error, overloaded
from app.api.models import find_route
from app.api.parsing import parse_object, required
from app.api.reply import Reply
from app.compression.compressor import Compressor
from app.core.logs import log
from app.core.masking import Mask
from app.core.records import Outcome, Trace
from app.core.route import Route
from app.recovery.exchange import Exchange
from app.recovery.runner import Failed, Run
from app.service import Service
from app.upstream.watchdog import ClientGone
from engines.inference import Json


class Request:
    def __init__(self, service: Service, client: Client, dialect: type[Dialect]) -> None:
        self.service, self.client, self.dialect, self.config = service, client, dialect, service.config
        self.caller = ""  # a digest of the client's key
        self.trace = Trace(client.path)
        self.reply = Reply(client, self.trace, dialect, self.config.stream.heartbeat)

    async def serve(self, handle: Callable[["Request"], Awaitable[None]]) -> None:
        try:
            self.caller = admit(self.client, self.config)
            await handle(self)
            self.trace.answered()
        except ClientGone:
            pass
        except asyncio.CancelledError:  # only a stop that has run out of time does this
            await self._fail(overloaded("failwise is restarting"), Outcome.FAILED, "overloaded")
        except ApiError as error:
            await self._fail(error, Outcome.FAILED if error.status >= 500 else Outcome.REJECTED, error.code)
        except Failed as failed:
            await self._fail(final_error(failed, Mask.of(self.config)), Outcome.FAILED, failed.verdict.reason)
        except Exception:
            log("request crashed", logging.ERROR, trace=True, request_id=self.trace.id)
            crash = ApiError(500, f"Server error: a fault in failwise. {SEE_LOG}", "internal_error", "server_error")
            await self._fail(crash, Outcome.FAILED, crash.code)
        finally:
            self.service.observer.request_ended(self.trace)

    async def _fail(self, error: ApiError, outcome: Outcome, reason: str) -> None:
        self.trace.outcome, self.trace.status, self.trace.reason = outcome, error.status, reason
        await self.reply.fail(error)

    async def raw_body(self) -> bytes | bytearray:
        return await self.client.body(int(self.config.limits.max_body_mb * 2**20))

    async def json_body(self) -> Json:
        body = parse_object(await self.raw_body())
        required(body, "model", str)
        return body

    async def recover(
        self, model: str, exchange: Exchange, shortener_for: Callable[[Route], Compressor | None] = lambda route: None
    ) -> Route:
        """Returns once the exchange holds a whole answer."""
        fleet = self.service.fleet
        async with self.reply.while_client_waits():
            route = await find_route(fleet, model)
            self.trace.route = route.name
            await Run(fleet, self.service.observer, route, exchange, self.trace, shortener_for(route)).until_answered()
        return route
