"""How many requests may run on a backend at once. The rest wait here, in order of arrival."""

import asyncio
import bisect
import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from app.fleet.signals import Signal
from app.fleet.timeouts import Interruptible
from classifier import Failure

MAX_WAITING = 256
TURNS_LAST = 120  # seconds after the last failure in a crowd


@dataclass(eq=False, slots=True)
class Slot:
    """One request's place on a backend: waiting, and then running."""

    queue: "AdmissionQueue"
    model: str
    tokens: int  # its prompt, and some room for its answer
    arrived: float  # the request, so that a retry keeps its place
    conversation: str = ""
    crowd: int = 0  # the most tokens known to have run at once beside it, its own included
    admitted: Signal = field(default_factory=Signal)
    wait: Interruptible | None = None  # what the request is waiting for on this backend
    abandoned_since: float | None = None  # since when the backend has seemed to know nothing of it

    @property
    def is_running(self) -> bool:
        return self in self.queue.running


class AdmissionQueue:
    def __init__(self, limit: int | None, clock: Callable[[], float]) -> None:
        self.limit = limit
        self.running: set[Slot] = set()
        self.waiting: list[Slot] = []
        self.conversations: Counter[str] = Counter()  # of the running and the waiting
        self.changed = Signal()  # there may now be room, or news of the backend
        self._clock = clock
        self._tokens = 0
        self._budget, self._budget_until = 0.0, -math.inf
        self._is_paused = False

    @property
    def load(self) -> int:
        return len(self.running) + len(self.waiting)

    @property
    def budget(self) -> int | None:
        """Tokens that may run at once, while requests take turns."""
        return int(self._budget) if self._clock() < self._budget_until else None

    @property
    def is_full(self) -> bool:
        return len(self.waiting) >= MAX_WAITING

    def models_in_use(self) -> set[str]:
        return {slot.model for slot in (*self.running, *self.waiting)}

    def has_room(self, tokens: int) -> bool:
        return not self.waiting and self._admits(tokens)

    def enter(self, slot: Slot) -> None:
        """Admits it, or queues it. The caller leaves in any case, cancellation included."""
        self.conversations[slot.conversation] += 1
        bisect.insort(self.waiting, slot, key=lambda each: each.arrived)
        self._admit_in_order()

    def leave(self, slot: Slot) -> None:
        held_others_up = bool(self.waiting) or self.budget is not None or not self._admits(0)
        if slot in self.running:
            self._release(slot)
        else:
            self.waiting.remove(slot)
        self.conversations[slot.conversation] -= 1
        if not self.conversations[slot.conversation]:
            del self.conversations[slot.conversation]
        if held_others_up:  # later, so that the caller can first lower the budget, or take its place again
            asyncio.get_running_loop().call_soon(self.admit_waiting)

    def admit_waiting(self) -> None:
        """Room that is left over is offered to those who wait for other backends."""
        self._admit_in_order()
        if self.has_room(0):
            self.changed.notify()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False
            self.admit_waiting()

    def take_turns(self, tokens: float) -> None:
        self._budget = min(tokens, self.budget or tokens)
        self._budget_until = self._clock() + TURNS_LAST

    def stop_taking_turns(self) -> None:
        self._budget_until = -math.inf

    def open_up(self, factor: float) -> None:
        if self.budget is not None:
            self._budget = min(self._budget * factor, 2.0**40)

    def interrupt_all(self, failure: Failure) -> None:
        for slot in (*self.running, *self.waiting):
            if slot.wait:
                slot.wait.interrupt(failure)

    def _admits(self, tokens: int) -> bool:
        if self._is_paused or (self.limit and len(self.running) >= self.limit):
            return False
        budget = self.budget
        return budget is None or not self.running or self._tokens + tokens <= budget

    def _admit_in_order(self) -> None:
        while self.waiting and self._admits(self.waiting[0].tokens):
            slot = self.waiting.pop(0)
            self.running.add(slot)
            self._tokens += slot.tokens
            slot.crowd = self._tokens
            slot.admitted.notify()

    def _release(self, slot: Slot) -> None:
        slot.crowd = max(slot.crowd, self._tokens)
        self.running.remove(slot)
        self._tokens -= slot.tokens
        if len(self.running) == 1:  # the last of a crowd to fail must not think that it ran alone
            [last] = self.running
            last.crowd = max(last.crowd, last.tokens + slot.tokens)
