"""Work whose client has timed out, kept for a short while so that its retry can take it over.

- Only a client that waited long and got no output leaves its work behind.
- Work is filed under its caller, so no other key can join it or end it.
- It leaves this table in the same step in which it is joined or ended, so never both happen.
"""

import asyncio
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

LEAST_WAIT = 20  # seconds. Whoever hangs up sooner has changed their mind
GRACE = 15  # seconds


class Joinable(Protocol):
    @property
    def caller(self) -> str: ...

    @property
    def identity(self) -> Hashable:
        """Equal for a request and its retry."""

    @property
    def backends(self) -> set[str]:
        """Those that it runs on or waits for."""

    def end(self) -> asyncio.Future[None]:
        """The future is done once its box is free."""


W = TypeVar("W", bound=Joinable)


@dataclass(frozen=True, slots=True)
class DetachPolicy:
    least_wait: float = LEAST_WAIT
    grace: float = GRACE


class DetachedRequests(Generic[W]):
    def __init__(self, patience: DetachPolicy) -> None:
        self._patience = patience
        self._by_caller: dict[str, dict[W, asyncio.TimerHandle]] = {}

    def keep(self, work: W, waited: float) -> bool:
        """False if its client did not wait long enough to have timed out."""
        if waited < self._patience.least_wait:
            return False
        timer = asyncio.get_running_loop().call_later(self._patience.grace, self._end, work)
        self._by_caller.setdefault(work.caller, {})[work] = timer
        return True

    def take(self, retry: W) -> W | None:
        for work in self._by_caller.get(retry.caller, ()):
            if work.identity == retry.identity:
                self.forget(work)
                return work
        return None

    def forget(self, work: W) -> None:
        kept = self._by_caller.get(work.caller, {})
        if timer := kept.pop(work, None):
            timer.cancel()
            if not kept:
                del self._by_caller[work.caller]

    async def cancel_superseded(self, new: W) -> None:
        """Its caller has moved on. The box is free before `new` is scheduled, so it does not look busy."""
        await self._end_all([work for work in self._by_caller.get(new.caller, ()) if work.backends & new.backends])

    async def aclose(self) -> None:
        await self._end_all([work for kept in self._by_caller.values() for work in kept])

    async def _end_all(self, works: list[W]) -> None:
        if works:
            await asyncio.wait([self._end(work) for work in works])

    def _end(self, work: W) -> asyncio.Future[None]:
        self.forget(work)
        return work.end()
