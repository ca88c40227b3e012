"""Holds each key to its rights as they are now. Its requests beyond `max_concurrency` wait, in order of arrival."""

import asyncio
import hashlib
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from weakref import WeakValueDictionary

from app.config import Config
from app.core.context import WEIGHTS, Caller
from app.scheduling.fair_queue import MAX_WAITING


def key_id(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def after_edit(caller: Caller, config: Config) -> Caller:
    """For a request that was let in earlier. It never gains paid backends, as its own header may have ruled them out.

    A named key that is gone may use nothing. A listed one, which may have been rotated, finishes its requests.
    """
    its = next((its for its in config.api_keys.values() if key_id(its.key) == caller.id), None)
    if its:
        return replace(caller, weight=WEIGHTS[its.priority], models=its.models, may_pay=caller.may_pay and its.paid)
    return replace(caller, models=(), may_pay=False) if caller.name and config.api_keys else caller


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
