"""Which conversations have a clone, and when they lose it."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass

from app.plugins.clone import Clone, Template
from app.plugins.limits import Limits
from app.plugins.threads import Background


@dataclass(slots=True)
class _Entry:
    clone: Clone
    seen: float


class Conversations:
    def __init__(self, limits: Limits, clock: Callable[[], float]) -> None:
        self._limits, self._clock = limits, clock
        self._entries: OrderedDict[str, _Entry] = OrderedDict()  # the longest idle first
        self._taken: set[int] = set()
        self._shutdowns = Background()
        self._sweep_timer: asyncio.TimerHandle | None = None

    def protect(self, template: Template) -> None:
        self._taken.add(id(template.engine))

    def has_failed(self, conversation: str) -> bool:
        entry = self._entries.get(conversation)
        return entry is not None and entry.clone.failed

    def clone_for(self, conversation: str, template: Template) -> Clone:
        if conversation not in self._entries:
            self._shrink_to(self._limits.conversations - 1)
            self._entries[conversation] = _Entry(Clone(template, self._taken, self._limits), self._clock())
            self._plan_sweep()
        self.touch(conversation)
        return self._entries[conversation].clone

    def touch(self, conversation: str) -> None:
        if entry := self._entries.get(conversation):
            entry.seen = self._clock()
            self._entries.move_to_end(conversation)

    def evict_all(self) -> None:
        for conversation in list(self._entries):
            self._evict(conversation)

    async def aclose(self) -> None:
        if self._sweep_timer:
            self._sweep_timer.cancel()
        self.evict_all()
        await self._shutdowns.finish(self._limits.shutdown_seconds)

    def _evict(self, conversation: str) -> None:
        """The only way out of the table, which is why a clone is shut down once."""
        self._shutdowns.start(self._entries.pop(conversation).clone.shut_down())

    def _shrink_to(self, size: int) -> None:
        while len(self._entries) > size:
            unused = (conversation for conversation, entry in self._entries.items() if not entry.clone.in_use)
            self._evict(next(unused, next(iter(self._entries))))

    def _plan_sweep(self) -> None:
        if self._entries and not self._sweep_timer:
            self._sweep_timer = asyncio.get_running_loop().call_later(self._limits.sweep_seconds, self._sweep)

    def _sweep(self) -> None:
        self._sweep_timer = None
        for conversation, entry in list(self._entries.items()):
            if self._clock() - entry.seen >= self._limits.idle_seconds and not entry.clone.in_use:
                self._evict(conversation)
        self._plan_sweep()
