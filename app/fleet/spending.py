"""What each paid backend has been asked for today, and its cap.

Tokens are reserved in the store before an attempt, in one atomic step, and settled after it. So a burst or another
replica sees them at once, and a crash errs on the side of spending less. If the store cannot say, nothing is sent.
"""

import asyncio
import functools
import time
from dataclasses import dataclass

from app.fleet.store import Store
from classifier import Fault
from engines.inference import Broken

UNLIMITED_ANSWER = 8192  # tokens, reserved for a request that sets no limit on its output


def utc_day() -> str:
    return time.strftime("%Y-%m-%d", time.gmtime())


def spent_table(day: str) -> str:
    """Its fields are backends' names."""
    return f"spent:{day}"


@dataclass(frozen=True, slots=True)
class Reservation:
    store: Store
    table: str
    backend: str
    tokens: int = 0

    def settle(self, used: int) -> None:
        self.store.add(self.table, self.backend, used - self.tokens)


async def reserve(store: Store, backend: str, cap: int | None, prompt: int, most_output: int | None) -> Reservation:
    """Raises Broken. An answer with no limit is let in while its prompt fits, so it can be the one that overspends."""
    table = spent_table(utc_day())
    if cap is None:
        return Reservation(store, table, backend)
    reservation = Reservation(
        store, table, backend, prompt + (UNLIMITED_ANSWER if most_output is None else most_output)
    )
    room = cap - max(1, prompt + (most_output or 0))
    adding = asyncio.ensure_future(store.add_if_at_most(table, backend, reservation.tokens, room))
    try:
        was_added = await asyncio.shield(adding)
    except asyncio.CancelledError:
        adding.add_done_callback(functools.partial(_give_back, reservation))
        raise
    if was_added is None:
        raise Broken.by(Fault.CAPPED, "not sent: the store cannot say how much of the daily cap is used")
    if not was_added:
        raise Broken.by(Fault.CAPPED, f"not sent: it would pass the daily cap of {cap:,} tokens")
    return reservation


def _give_back(reservation: Reservation, adding: "asyncio.Future[bool | None]") -> None:
    if not adding.cancelled() and adding.result():
        reservation.settle(0)
