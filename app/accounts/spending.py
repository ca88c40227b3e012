"""What each paid backend has been asked for today, and its cap.

Before an attempt, the most that it could cost is reserved in the store, in one atomic step. Afterwards that is replaced
by what it did cost. So a burst or another replica sees it at once, and a crash errs on the side of spending less.

An attempt is let in by the estimate of its prompt, and holds a token for each byte of it. So the cap can be passed only
by the error in the estimate of the last prompt. If the store cannot say what is spent, nothing is sent.
"""

import asyncio
import functools
import time
import uuid
from dataclasses import dataclass
from typing import Literal

from app.config import Config
from app.store.contract import Store
from classifier import Failure, Fault, UpstreamError
from engines.chat.json import as_json, count
from engines.chat.messages import is_media, parts_of
from engines.chat.request import OUTPUT_LIMITS, Request, largest_limit
from engines.chat.size import BYTES_PER_TOKEN

DEFAULT_OUTPUT_LIMIT = 32_768  # tokens, for a request that sets none
LEAST_OUTPUT_LIMIT = 256  # an answer that is cut sooner is not worth its prompt
MOST_FOR_MEDIA = 50_000  # tokens. gpt-4o-mini bills up to 48,169 for an image
COUNTS = ("n", "best_of", *OUTPUT_LIMITS)
ALIVE_FOR = 5  # seconds after a process last renewed its lease. Later, what it still holds counts as spent
RENEW_EVERY = 1
UNCOUNTED = "not sent: the state cannot say how much of the daily cap is used"

Closed = Literal["used_up", "uncounted"]


def utc_day() -> str:
    return time.strftime("%Y-%m-%d", time.gmtime())


def spent_table(day: str) -> str:
    """The field `backend` is what is used or reserved. `backend/process` is the part that one process has reserved."""
    return f"spent:{day}"


def daily_caps(config: Config) -> dict[str, int]:
    paid = {name: backend.paid for name, backend in config.backends.items() if backend.paid}
    return {name: each.daily_tokens for name, each in paid.items() if each.daily_tokens is not None}


def used_up(config: Config, counts: dict[str, int]) -> dict[str, Closed]:
    """The closed backends, by the day's stored counts alone. All that is only reserved is taken to come back."""
    return {
        name: "used_up"
        for name, cap in daily_caps(config).items()
        if _is_used_up(cap, counts.get(name, 0) - sum(_pending(counts, name).values()))
    }


class Lease:
    """Tells other processes that this one is alive, for as long as it has tokens reserved."""

    def __init__(self, store: Store) -> None:
        self.process = uuid.uuid4().hex[:12]
        self._store = store
        self._tokens = 0
        self._renewal: asyncio.TimerHandle | None = None

    def add(self, tokens: int) -> None:
        self._tokens += tokens
        if not self._renewal:
            self._renew()

    def _renew(self) -> None:
        self._renewal = None
        if self._tokens:
            self._store.put(f"alive:{self.process}", b"true", ALIVE_FOR)
            self._renewal = asyncio.get_running_loop().call_later(RENEW_EVERY, self._renew)


@dataclass(frozen=True, slots=True, kw_only=True)
class Reservation:
    store: Store
    table: str
    backend: str
    lease: Lease
    tokens: int = 0
    output_limit: int | None = None  # the attempt must be sent with it

    def settle(self, billed: int) -> None:
        self.store.add(self.table, self.backend, billed - self.tokens)
        self.mark_pending(-self.tokens)

    def mark_pending(self, tokens: int) -> None:
        if tokens:
            self.lease.add(tokens)
            self.store.add(self.table, f"{self.backend}/{self.lease.process}", tokens)


class Spending:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lease = Lease(store)

    async def reserve(
        self, backend: str, cap: int | None, request: Request, most_output: int | None = None
    ) -> Reservation:
        """Reserves a request's prompt and its output. Raises UpstreamError where the cap has no room.

        `most_output` is the provider's own limit, where it has told one.
        The limit is lowered only where less than that is unspent. Room that others have only reserved may come back, so
        it is a reason to wait.
        """
        table = spent_table(utc_day())
        reservation = functools.partial(Reservation, store=self._store, table=table, backend=backend, lease=self._lease)
        if cap is None:
            return reservation()
        if loose := [name for name in COUNTS if not isinstance(request.body.get(name), int | None)]:
            raise UpstreamError(Failure(400, body=f"{loose[0]} must be an integer"))  # a provider may read "3" as 3
        prompt = round(request.total_tokens)
        answers = request.choices_asked * (count(request.body.get("best_of")) or 1) if request.generates else 0
        unspent = cap - await self._settled(table, backend) - max(1, prompt)
        wanted = largest_limit(request.body) or min(DEFAULT_OUTPUT_LIMIT, most_output or DEFAULT_OUTPUT_LIMIT)
        allowed = min(wanted, unspent // answers) if answers else 0
        if unspent < 0 or (answers and allowed < min(wanted, LEAST_OUTPUT_LIMIT)):
            raise UpstreamError.by(Fault.CAPPED, f"not sent: it would pass the daily cap of {cap:,} tokens")
        output = answers * allowed
        most_prompt = round(max(1, prompt) * BYTES_PER_TOKEN) + _most_for_media(request)
        held = reservation(tokens=most_prompt + output, output_limit=allowed or None)
        if not await self._hold(held, most_before=cap - prompt - output):
            raise UpstreamError.by(
                Fault.CAP_RESERVED, f"not sent: other requests hold the rest of the daily cap of {cap:,}"
            )
        return held

    async def closed(self, config: Config) -> dict[str, Closed]:
        """The backends whose cap lets no ordinary request in, and why."""
        closed: dict[str, Closed] = {}
        for name, cap in daily_caps(config).items():
            try:
                if _is_used_up(cap, await self._settled(spent_table(utc_day()), name)):
                    closed[name] = "used_up"
            except UpstreamError:
                closed[name] = "uncounted"
        return closed

    async def _settled(self, table: str, backend: str) -> int:
        """The tokens that will not come back."""
        counts = await self._store.counters(table)
        if counts is None:
            raise _store_is_down()
        pending = _pending(counts, backend)
        ours = pending.pop(self._lease.process, 0)
        alive = await self._store.get([f"alive:{process}" for process in pending]) if pending else []
        theirs = sum(tokens for tokens, is_alive in zip(pending.values(), alive, strict=True) if is_alive)
        return max(0, counts.get(backend, 0) - ours - theirs)

    async def _hold(self, reservation: Reservation, most_before: int) -> bool:
        """It is marked as pending first, so that nobody takes it for spent."""
        reservation.mark_pending(reservation.tokens)
        adding = asyncio.ensure_future(
            self._store.add_if_at_most(reservation.table, reservation.backend, reservation.tokens, most_before)
        )
        try:
            was_added = await asyncio.shield(adding)
        except asyncio.CancelledError:
            adding.add_done_callback(functools.partial(_give_back, reservation))
            raise
        if not was_added:
            _give_back(reservation, adding)
        if was_added is None:
            raise _store_is_down()
        return was_added


def _is_used_up(cap: int, spent: int) -> bool:
    return cap - spent <= (LEAST_OUTPUT_LIMIT if spent else 0)


def _pending(counts: dict[str, int], backend: str) -> dict[str, int]:
    """The tokens that each process has reserved."""
    return {field.rpartition("/")[2]: n for field, n in counts.items() if n and field.startswith(f"{backend}/")}


def _most_for_media(request: Request) -> int:
    """A file is billed by its pages, so it holds a token for each byte."""
    media = (part for message in request.messages for part in parts_of(message) if is_media(part))
    return sum(MOST_FOR_MEDIA + (len(as_json(part)) if "file" in part else 0) for part in media)


def _give_back(reservation: Reservation, adding: "asyncio.Future[bool | None]") -> None:
    if not adding.cancelled() and adding.result():
        reservation.settle(0)
    else:
        reservation.mark_pending(-reservation.tokens)


def _store_is_down() -> UpstreamError:
    return UpstreamError.by(Fault.CAPPED, UNCOUNTED)
