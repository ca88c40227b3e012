"""How many requests may run on a backend at once. The rest wait here, in order of arrival."""

import asyncio
import bisect
import math
from collections.abc import Callable
from dataclasses import dataclass

from classifier import Failure, Fault
from engines.inference import Broken

MAX_WAITING = 256
TURNS_LAST = 120  # seconds after the last failure in a crowd
QUEUE_IS_FULL = Failure()


@dataclass(eq=False, slots=True)
class Slot:
    model: str
    tokens: int  # its prompt, and some room for its answer
    arrived: float  # the request, so that a retry keeps its place
    abort: Callable[[Exception], None]
    crowd: int = 0  # the most tokens known to have run at once beside it, its own included
    admitted: asyncio.Future[None] | None = None


class AdmissionQueue:
    def __init__(self, limit: int | None, clock: Callable[[], float]) -> None:
        self.limit = limit
        self.running: set[Slot] = set()
        self.waiting: list[Slot] = []
        self._clock = clock
        self._tokens = 0
        self._budget, self._budget_until = 0.0, -math.inf

    @property
    def load(self) -> int:
        return len(self.running) + len(self.waiting)

    @property
    def budget(self) -> int | None:
        """Tokens that may run at once, while requests take turns."""
        return int(self._budget) if self._clock() < self._budget_until else None

    def models_in_use(self) -> set[str]:
        return {slot.model for slot in (*self.running, *self.waiting)}

    def has_room(self, tokens: int) -> bool:
        return not self.waiting and self._admits(tokens)

    def join(self, slot: Slot) -> None:
        """Lets it in, or queues it. Raises Broken. The caller leaves in any case, cancellation included."""
        if self.has_room(slot.tokens):
            self._admit(slot)
            return
        if len(self.waiting) >= MAX_WAITING:
            raise Broken(QUEUE_IS_FULL)
        slot.admitted = asyncio.get_running_loop().create_future()
        bisect.insort(self.waiting, slot, key=lambda each: each.arrived)
        self.admit_waiting()

    def leave(self, slot: Slot) -> None:
        if slot in self.running:
            slot.crowd = max(slot.crowd, self._tokens)
            self.running.remove(slot)
            self._tokens -= slot.tokens
            if len(self.running) == 1:  # the last of a crowd to fail must not think that it ran alone
                [last] = self.running
                last.crowd = max(last.crowd, last.tokens + slot.tokens)
        elif slot in self.waiting:
            self.waiting.remove(slot)
        if self.waiting:  # once the caller has had its say on the budget
            asyncio.get_running_loop().call_soon(self.admit_waiting)

    def take_turns(self, tokens: float) -> None:
        self._budget = min(tokens, self.budget or tokens)
        self._budget_until = self._clock() + TURNS_LAST

    def stop_taking_turns(self) -> None:
        self._budget_until = -math.inf

    def open_up(self, factor: float) -> None:
        if self.budget is not None:
            self._budget = min(self._budget * factor, 2.0**40)

    def abort_all(self, why: str) -> None:
        while self.waiting:  # to meet the same end
            self._admit(self.waiting.pop(0))
        for slot in self.running:
            slot.abort(Broken.by(Fault.UNREACHABLE, why))

    def admit_waiting(self) -> None:
        while self.waiting and self._admits(self.waiting[0].tokens):
            self._admit(self.waiting.pop(0))

    def _admits(self, tokens: int) -> bool:
        if self.limit and len(self.running) >= self.limit:
            return False
        budget = self.budget
        return budget is None or not self.running or self._tokens + tokens <= budget

    def _admit(self, slot: Slot) -> None:
        self.running.add(slot)
        self._tokens += slot.tokens
        slot.crowd = self._tokens
        if slot.admitted:
            slot.admitted.set_result(None)
