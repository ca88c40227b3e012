"""Failed and recovered requests, kept in the store so that they can be looked up after a restart.

Each is stored as /status shows it, so it holds no text of a conversation.
"""

import asyncio
import time
from collections import deque

import msgspec

from app.core.context import Caller
from app.core.records import AttemptRecord, Outcome, RequestRecord
from app.core.waiting import supervised
from app.observe.described import describe_request
from app.observe.history import KEPT, RequestSummary
from app.store.contract import Store
from engines.chat.json import Json, json_object

KEPT_FOR = 7 * 24 * 3600
MOST_BYTES = 16 * 2**20  # of each outcome, so that a flood of one cannot push out the other
OUTCOMES = (Outcome.FAILED, Outcome.RECOVERED)
GATHER_FOR = 0.2  # seconds
MOST_UNSAVED = 1000


class KeptRequests:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._unsaved: deque[RequestSummary] = deque(maxlen=MOST_UNSAVED)
        self._saving: asyncio.Task[None] | None = None
        self._earlier: list[Json] = []  # the latest from before this process

    async def load(self) -> None:
        found = [value for outcome in OUTCOMES for value in await self._store.records.latest(outcome, KEPT)]
        self._earlier = list(filter(None, map(json_object, found)))

    def attempt_ended(self, record: RequestRecord, attempt: AttemptRecord) -> None:
        """Its request's end has it."""

    def request_ended(self, record: RequestRecord) -> None:
        if record.outcome in OUTCOMES and self._store.is_lasting:
            self._unsaved.append(RequestSummary(record, record.outcome, time.time() - record.seconds))
            if not self._saving or self._saving.done():
                self._saving = asyncio.create_task(supervised("history", self._save))

    def earlier(self, caller: Caller) -> list[Json]:
        return [each for each in self._earlier if _may_see(caller, each)]

    async def find(self, request_id: str, caller: Caller) -> list[Json]:
        values = await self._store.records.fetch([f"{outcome}:{request_id}" for outcome in OUTCOMES]) or ()
        return [each for value in values if value and _may_see(caller, each := json_object(value))]

    async def aclose(self) -> None:
        if self._saving:
            await self._saving

    async def _save(self) -> None:
        while self._unsaved:
            await asyncio.sleep(GATHER_FOR)
            ended = [self._unsaved.popleft() for _ in range(min(len(self._unsaved), KEPT))]
            for outcome in OUTCOMES:
                described = (describe_request(each) for each in ended if each.outcome == outcome)
                if values := {f"{outcome}:{each['id']}": msgspec.json.encode(each) for each in described}:
                    await self._store.records.save(outcome, values, KEPT_FOR, MOST_BYTES)


def _may_see(caller: Caller, request: Json) -> bool:
    return bool(request) and (caller.is_admin or request.get("key") == caller.name)
