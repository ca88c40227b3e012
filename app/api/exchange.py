"""One HTTP request and its reply. The middleware makes it, and the dependencies and the routes share it."""

import asyncio
import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from urllib.parse import quote

from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.body import optional, parse_object
from app.api.cors import check_origin_and_host, cors_headers, preflight_headers
from app.api.errors import SEE_LOG, ApiError, ClientGone, final_error, overloaded
from app.api.models import only_model
from app.config import Config
from app.core.context import ANYONE, Caller
from app.core.logs import log
from app.core.records import ORIGIN, Origin, Outcome, RequestRecord
from app.recovery.runner import GaveUp
from app.service import Service
from classifier import Reason
from engines.chat.json import Json

SCOPE_KEY = "failwise"
CLOSE_KEY = "failwise.close"
BODY_PAUSE = 30  # seconds with no byte of the body
BODY_TIME = 300  # seconds for all of it
QUOTED = re.compile(r"""(?<!\w)(['"]).*\1""", re.DOTALL)  # our messages put the client's own text in quotes
MODEL_NAME = re.compile(r"^[\w ]+ the model '[\w.:/@+-]{1,100}'[.,]", re.ASCII)  # what is no name may be a prompt
QUOTE_A_BACKEND = (Reason.FORMAT_ERROR, Reason.UNSUPPORTED, Reason.CONTENT_POLICY)  # which may echo the prompt
MAX_PRODUCT = 64  # characters
MAX_KEPT = 400  # characters of a message
HEADER_SAFE = "".join(map(chr, range(0x20, 0x7F)))


@dataclass(slots=True, kw_only=True)
class Exchange:
    service: Service
    path: str  # with no /v1
    headers: dict[str, str]
    receive: Receive
    send: Send
    record: RequestRecord
    address: str = ""  # the client's
    close: Callable[[], None] | None = None  # closes the connection, where the server has a way to
    caller: Caller = ANYONE
    admitted_under: Config | None = None
    is_inference: bool = False  # so it is counted, and its reply says how it went
    is_recorded_by_work: bool = False  # which may go on for a retry

    @staticmethod
    def of(http: HTTPConnection) -> "Exchange":
        exchange: Exchange = http.scope[SCOPE_KEY]
        return exchange

    def turns_off(self, feature: str) -> bool:
        return self.headers.get(f"x-failwise-{feature}", "").strip().lower() in ("off", "false", "no", "0")

    def asks_the_same_way(self, other: "Exchange") -> bool:
        """On the same route, and with the same headers of ours."""
        ours = [
            {name: value for name, value in each.headers.items() if name.startswith("x-failwise-")}
            for each in (self, other)
        ]
        return ours[0] == ours[1] and self.path == other.path

    async def json_body(self) -> Json:
        """Whatever its content type, since curl sends a form's unless it is told otherwise. It always names a model."""
        body = parse_object(await self.raw_body())
        body["model"] = optional(body, "model", str) or await only_model(self.service.fleet, self.caller)
        return body

    def admit(self) -> None:
        """Checks the key against the config as it is now. Raises ApiError."""
        self.admitted_under = self.service.config
        check_origin_and_host(self.headers, self.admitted_under)
        scheme, _, token = self.headers.get("authorization", "").partition(" ")
        offered = (token.strip() if scheme.lower() == "bearer" else "", self.headers.get("x-api-key", ""))
        caller = self.service.fleet.keys.find(offered)
        if caller is None:
            message = (
                "The API key is wrong." if any(offered) else "An API key is needed: send Authorization: Bearer KEY."
            )
            challenge = {"www-authenticate": "Bearer"}
            raise ApiError(401, message, "invalid_api_key", "authentication_error", extra_headers=challenge)
        product = self.headers.get("user-agent", "")[:MAX_PRODUCT].partition("/")[0]
        may_pay = caller.may_pay and not self.turns_off("paid")
        self.caller = self.record.caller = replace(caller, program=f"{self.address} {product}", may_pay=may_pay)

    async def raw_body(self) -> bytes | bytearray:
        """A body can take minutes to arrive, so the key is checked again if the config was edited meanwhile."""
        body = await self._read_body()
        if self.admitted_under is not self.service.config:
            self.admit()
        return body

    async def _read_body(self) -> bytes | bytearray:
        limit = int(self.service.config.limits.max_body_mb * 2**20)
        declared = self.headers.get("content-length", "")
        if declared.isdecimal() and int(declared) > limit:
            raise _too_large(limit)
        body = bytearray()
        more = True
        end = asyncio.get_running_loop().time() + BODY_TIME
        while more:
            part, more = await self._next_part(end)
            if len(body) + len(part) > limit:
                raise _too_large(limit)
            if not (body or more):
                return part
            body += part
        return body

    async def _next_part(self, end: float) -> tuple[bytes, bool]:
        try:
            async with asyncio.timeout_at(min(end, asyncio.get_running_loop().time() + BODY_PAUSE)):
                message = await self.receive()
        except TimeoutError:
            closing = {"connection": "close"}
            raise ApiError(408, "The body did not arrive in time.", "request_timeout", extra_headers=closing) from None
        if message["type"] == "http.disconnect":
            raise ClientGone
        return message.get("body", b""), message.get("more_body", False)

    async def hung_up(self) -> None:
        """Returns when the client has, or once the reply is complete."""
        while (await self.receive())["type"] != "http.disconnect":
            pass

    async def cut(self) -> None:
        """Ends a reply that has begun, so that no client can take it for whole."""
        if self.close:
            self.close()
        else:
            await self.send({"type": "http.response.body"})

    def failed(self, error: BaseException) -> ApiError:
        """Notes why the request failed, and gives what the client is told. Call it while handling `error`."""
        outcome = Outcome.FAILED
        reason = ""
        if isinstance(error, ApiError):
            told = error
            outcome = Outcome.FAILED if error.status >= 500 else Outcome.REJECTED
        elif isinstance(error, GaveUp):
            told = final_error(error)
            reason = error.verdict.reason
        elif isinstance(error, asyncio.CancelledError):  # only a stop that has run out of time does this
            told = overloaded("failwise is restarting")
        else:
            log("request crashed", logging.ERROR, trace=True, request_id=self.record.id)
            told = ApiError(500, f"Server error: a fault in failwise. {SEE_LOG}", "internal_error", "server_error")
        self.record.outcome = outcome
        self.record.status = told.status
        self.record.reason = reason or told.code
        if not (reason in QUOTE_A_BACKEND and self.record.attempts):  # the attempt has those words, masked
            names_a_model = told.param == "model" and MODEL_NAME.search(told.message)
            message = told.message if names_a_model else QUOTED.sub("[…]", told.message)
            self.record.message = self.service.fleet.mask.keys(message)[:MAX_KEPT]
        return told

    def reply_headers(self) -> dict[str, str]:
        """What is known of the recovery at this moment."""
        if not self.is_inference:
            return {}
        record = self.record
        told = {
            "backend": record.backend,
            "model": record.model,
            "compressed": record.compressed,
            "reason": record.reason,
        }
        told |= {
            "attempts": str(record.attempt_count),
            "repaired": ", ".join((*record.prefix_changes, *record.repaired)),
            "mended": ", ".join(record.mended),
        }
        return {f"x-failwise-{name}": value for name, value in told.items() if value}


def _too_large(limit: int) -> ApiError:
    return ApiError(413, f"The body is larger than {limit} bytes (limits.max_body_mb).", "request_too_large")


def encoded_headers(headers: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
    """A value may be a backend's name for a model, so what is not printable ASCII is percent-encoded."""
    return [
        (name.encode(), (text if text.isascii() and text.isprintable() else quote(text, HEADER_SAFE)).strip().encode())
        for name, text in headers.items()
    ]


class ExchangeMiddleware:
    """Starlette's own CORS middleware fixes its origins at the start, and ours follow the config."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        scope["path"] = scope["path"].removesuffix("/") or "/"  # clients do not follow a redirect with a POST
        headers = {name.decode("latin-1"): value.decode(errors="replace") for name, value in scope["headers"]}
        origin = Origin(headers.get("traceparent", ""), headers.get("tracestate", ""))
        ORIGIN.set(origin)
        record = RequestRecord(scope["path"], origin=origin)
        scope[SCOPE_KEY] = exchange = Exchange(
            service=self._service,
            path=scope["path"].removeprefix("/v1"),
            headers=headers,
            receive=receive,
            send=send,
            record=record,
            address=(scope.get("client") or [""])[0],
            close=scope.get(CLOSE_KEY),
        )
        cors = cors_headers(headers, self._service.config)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [
                    *message["headers"],
                    *encoded_headers({"x-request-id": exchange.record.id, **cors}),
                ]
            await send(message)

        if cors and scope["method"] == "OPTIONS":
            preflight = Response(status_code=204)
            preflight.raw_headers = encoded_headers(preflight_headers(headers))
            await preflight(scope, receive, send_with_headers)
        else:
            await self._app(scope, receive, send_with_headers)
