"""Stored responses, each for the key that asked for it.

A response is three records: its output, the input that was new in it, and its other fields. It names the responses
before it and repeats none, so a chain takes linear space. An item's id holds its response's, so items need no index.
"""

import logging
import re
from collections.abc import Iterable
from typing import TypeVar

import msgspec

from app.api.body import optional
from app.api.dialects.responses.input import input_items, is_reference
from app.api.errors import ApiError, bad_request, overloaded
from app.core.context import Caller
from app.core.logs import log
from app.service import Service
from app.store.contract import decoded
from engines.chat.json import Json

KEPT_FOR = 30 * 24 * 3600
KIND = "response"
PARTS = (KIND, "output", "input")
ANCESTORS_NAMED = 32  # so that a chain is read so many at a time
READ_AT_ONCE = 32  # records
RESPONSE_ID = re.compile(r"resp_[0-9a-f]{24}")
ITEM_ID = re.compile(r"[a-z]+_([0-9a-f]{24})[io]\d+")
MAX_QUOTED = 80  # characters
FIRST_SAVE = (
    "a response was stored, with its text, for 30 days, since the Responses API does so unless `store` is false; "
    "`limits.stored_responses_mb: 0` turns that off"
)
T = TypeVar("T")


class Given(msgspec.Struct):
    ancestors: list[str]  # the nearest first
    output: list[Json]


class StoredResponses:
    """For one request. Its methods raise ApiError."""

    def __init__(self, service: Service, caller: Caller) -> None:
        self._service = service
        self._records = service.fleet.store.records
        self._owner = caller.id
        self._limits = service.config.limits
        self._unread = self._limits.max_body_mb * 2**20  # bytes that it may still load
        self._ancestors: list[str] = []

    def would_keep(self, body: Json) -> bool:
        return optional(body, "store", bool) is not False and bool(self._limits.stored_responses_mb)

    async def save(self, response: Json, items: list[Json]) -> None:
        """A failure costs no answer: a client that then names this response is told to send everything."""
        rest = {name: value for name, value in response.items() if name != "output"}
        parts = zip(PARTS, (rest, Given(self._ancestors[:ANCESTORS_NAMED], response["output"]), items), strict=True)
        values = {self._key(part, response["id"]): msgspec.json.encode(value) for part, value in parts}
        most = int(self._limits.stored_responses_mb * 2**20)
        if sum(map(len, values.values())) > most:  # it would push out all the others, and then itself
            log("response not stored", logging.WARNING, reason="it is larger than limits.stored_responses_mb")
        elif not await self._records.save(KIND, values, KEPT_FOR, most):
            log("response not stored", logging.WARNING, reason="the state is unavailable")
        elif not self._service.has_stored_a_response:
            self._service.has_stored_a_response = True
            log(FIRST_SAVE)

    async def response(self, response_id: str) -> Json:
        [rest] = await self._read(KIND, [response_id], Json)
        [given] = await self._given([response_id])
        if not (rest and given):
            raise self._not_found("response", response_id)
        return rest | {"output": given.output}

    async def input_of(self, response_id: str) -> list[Json]:
        [items] = await self._inputs([response_id])
        if items is None:
            raise self._not_found("response", response_id)
        return items

    async def delete(self, response_id: str) -> None:
        await self.response(response_id)
        if not await self._records.delete([self._key(part, response_id) for part in PARTS]):
            raise overloaded("failwise cannot reach its stored responses")

    async def history_before(self, body: Json) -> list[Json]:
        """The items of the whole chain, from the latest summary on. A chain that has lost a link is not found."""
        previous = optional(body, "previous_response_id", str)
        turns: list[list[Json]] = []
        wanted = [previous] if previous else []
        while wanted:
            self._ancestors += wanted
            for given, items in zip(await self._given(wanted), await self._inputs(wanted), strict=True):
                if not given or items is None:
                    message = self._not_found("previous response", previous or "").message
                    raise ApiError(400, message, "previous_response_not_found", param="previous_response_id")
                if any(item["type"] == "compaction" for item in given.output):
                    return [item for turn in (given.output, *reversed(turns)) for item in turn]
                turns.append([*(item for item in items if item["type"] != "compaction_trigger"), *given.output])
                wanted = given.ancestors
        return [item for turn in reversed(turns) for item in turn]

    async def resolved_input(self, body: Json) -> list[Json]:
        """Its items, with the stored one in place of each reference."""
        items = input_items(body)
        ids = [str(item.get("id")) for item in items if is_reference(item)]
        if len(set(ids)) < len(ids):
            raise bad_request("input refers to one item twice.", "input")
        found = {item["id"]: item for given in await self._given(_owners(ids)) if given for item in given.output}
        for its in await self._inputs(_owners(set(ids) - found.keys())):
            found |= {item["id"]: item for item in its or ()}
        if missing := [each for each in ids if each not in found]:
            raise self._not_found("item", missing[0], "input")
        return [found[item["id"]] if is_reference(item) else item for item in items]

    async def _given(self, ids: list[str]) -> list[Given | None]:
        return await self._read("output", ids, Given)

    async def _inputs(self, ids: list[str]) -> list[list[Json] | None]:
        return await self._read("input", ids, list[Json])

    async def _read(self, part: str, ids: list[str], kind: type[T]) -> list[T | None]:
        keys = [self._key(part, each) for each in ids]
        found: list[T | None] = []
        for start in range(0, len(keys), READ_AT_ONCE):
            values = await self._records.fetch(keys[start : start + READ_AT_ONCE])
            if values is None:
                raise overloaded("failwise cannot reach its stored responses")
            self._unread -= sum(len(value or b"") for value in values)
            if self._unread < 0:
                message = "The stored responses that this needs are larger than limits.max_body_mb."
                raise ApiError(413, message, "request_too_large")
            found += (decoded(value, kind) for value in values)
        return found

    def _key(self, part: str, response_id: str) -> str:
        return f"{part}:{self._owner}:{response_id if RESPONSE_ID.fullmatch(response_id) else ''}"

    def _not_found(self, what: str, name: str, param: str | None = None) -> ApiError:
        why = "It was not stored, was deleted, is too old, or is another key's."
        why = why if self._limits.stored_responses_mb else "failwise stores none, as limits.stored_responses_mb is 0."
        message = f"{what.capitalize()} with id {name[:MAX_QUOTED]!r} not found. {why}"
        return ApiError(404, message, "not_found", param=param)


def _owners(item_ids: Iterable[str]) -> list[str]:
    return list({f"resp_{match[1]}" for each in item_ids if (match := ITEM_ID.fullmatch(each))})
