"""Holds each key to its `max_concurrency`. The rest of its requests wait, in order of arrival."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from app.core.caller import Caller
from app.fleet.queue import MAX_WAITING


class KeyLimits:
    def __init__(self) -> None:
        # An edited limit starts afresh, and requests under way finish under the old one.
        self._places: WeakValueDictionary[tuple[str, int], asyncio.Semaphore] = WeakValueDictionary()
        self._under_way: Counter[str] = Counter()

    def refuses(self, caller: Caller) -> bool:
        """So that one key cannot take up all of `limits.max_requests`."""
        return bool(caller.max_concurrency and self._under_way[caller.id] >= caller.max_concurrency + MAX_WAITING)

    @asynccontextmanager
    async def place(self, caller: Caller) -> AsyncIterator[None]:
        limit = caller.max_concurrency
        assert limit
        places = self._places.setdefault((caller.id, limit), asyncio.Semaphore(limit))
        self._under_way[caller.id] += 1
        try:
            async with places:
                yield
        finally:
            self._under_way[caller.id] -= 1
