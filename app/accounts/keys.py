"""Clients' keys: who each one is, its rights as they are now, and its `max_concurrency`."""

import contextlib
import hashlib
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from dataclasses import replace

from app.config import Config
from app.config.keys import KeyConfig, UnnamedKey
from app.core.context import WEIGHTS, Caller
from app.core.waiting import Signal, wait_for_any


def key_id(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


class ClientKeys:
    """Keys are looked up by their digests, so the time of a look-up tells nothing of them."""

    def __init__(self, config: Config) -> None:
        self._lines: defaultdict[str, list[object]] = defaultdict(list)  # each key's requests, in order of arrival
        self._moved: defaultdict[str, Signal] = defaultdict(Signal)
        self.reconfigure(config)

    def reconfigure(self, config: Config) -> None:
        self._callers = {key_id(its.key): _caller(name, its) for name, its in config.api_keys.items()}
        self._limits = {key_id(its.key): its.max_concurrency for its in config.api_keys.values()}
        for signal in self._moved.values():
            signal.notify()

    def find(self, offered: Iterable[str]) -> Caller | None:
        """With no keys configured, anyone is let in, and is known by whatever key they sent."""
        ids = [key_id(key) for key in offered if key]
        if not self._callers:
            return Caller(id=ids[0] if ids else "")
        return next((self._callers[each] for each in ids if each in self._callers), None)

    def as_of_now(self, caller: Caller) -> Caller:
        """The rights of a request that was let in earlier.

        It never gains paid backends, as its own header may have ruled them out.
        A named key that is gone may use nothing. A listed one, which may have been rotated, finishes its requests.
        """
        if now := self._callers.get(caller.id):
            return replace(caller, weight=now.weight, models=now.models, may_pay=caller.may_pay and now.may_pay)
        return replace(caller, models=(), may_pay=False) if caller.name and self._callers else caller

    def would_wait(self, caller: Caller, behind: int = 0) -> bool:
        """Whether a new request would wait, with at least so many others waiting before it."""
        limit = self._limits.get(caller.id)
        return bool(limit and len(self._lines[caller.id]) >= limit + behind)

    @contextlib.asynccontextmanager
    async def place(self, caller: Caller) -> AsyncIterator[None]:
        """Waits until the request is within its key's limit. An edit of that applies to those that wait."""
        line = self._lines[caller.id]
        ticket = object()
        line.append(ticket)
        try:
            while (limit := self._limits.get(caller.id)) and ticket not in line[:limit]:
                await wait_for_any([self._moved[caller.id]])
            yield
        finally:
            line.remove(ticket)
            self._moved[caller.id].notify()


def _caller(name: str, its: KeyConfig) -> Caller:
    return Caller(
        id=key_id(its.key),
        name="" if isinstance(its, UnnamedKey) else name,
        is_admin=its.admin,
        weight=WEIGHTS[its.priority],
        models=its.models,
        may_pay=its.paid,
    )
