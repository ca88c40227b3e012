"""How many requests may run on a backend at once. The rest wait here, in the order that `FairQueue` gives.

The operator's `max_concurrency` wins. Without it, each model has the slots that its engine tells or is seen to have,
and models that the box cannot hold together take turns.
"""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from typing import Protocol

from app.core.waiting import Interruptible, Signal
from app.scheduling.fair_queue import MAX_WAITING, Claim, FairQueue
from app.scheduling.slots import AssumedSlots
from classifier import Failure

OFFERED_TO = 8  # of the requests that wait for other backends, each time that room comes free
LEAST_PATIENCE = 30  # seconds for which a loaded model may keep another waiting
OVERLAP = 0.05  # seconds for which two requests must be under way together, to prove that they run so
TURNS_LAST = 120  # seconds after the last failure in a crowd


@dataclass(eq=False, slots=True)
class Slot:
    """One request's place on a backend: waiting, and then running."""

    queue: "AdmissionQueue"
    claim: Claim
    _: KW_ONLY
    due: float = 0  # when it was expected to start
    began: float = 0
    beside: float = 0  # seconds of other work that were running when it did
    ahead: int = 0  # requests that held its model's slots then
    needs_load: bool = False
    output_since: float | None = None
    peak_tokens: int = 0  # the most tokens known to have run at once beside it, its own included
    admitted: Signal = field(default_factory=Signal)
    wait: Interruptible | None = None  # what the request is waiting for on this backend
    abandoned_since: float | None = None  # since when the backend has seemed to know nothing of it

    @property
    def is_running(self) -> bool:
        return self in self.queue.running


class Models(Protocol):
    """The backend, as its queue needs to know it."""

    def is_loaded(self, model: str) -> bool: ...

    def asking_for(self, model: str) -> None: ...

    def longest_load(self) -> float: ...

    def slots(self, model: str) -> int | AssumedSlots | None: ...

    def holds_together(self, models: set[str]) -> bool: ...


class AdmissionQueue:
    def __init__(self, limit: int | None, clock: Callable[[], float], models: Models) -> None:
        self.limit = limit
        self._models = models
        self.running: set[Slot] = set()
        self.waiting: FairQueue[Slot] = FairQueue(lambda slot: slot.claim)
        self.conversations: Counter[str] = Counter()  # of the running and the waiting
        self.changed = Signal()  # there may now be room, or news of the backend
        self._clock = clock
        self._tokens = 0
        self._running_models: Counter[str] = Counter()
        self._in_slots: Counter[str] = Counter()  # running requests that take a slot, by model
        self._running_work = self._waiting_work = 0.0  # seconds
        self._moved_at = 0.0  # when a request last ended, or began alone
        self._budget = 0.0
        self._budget_until = -math.inf
        self._is_paused = False

    @property
    def load(self) -> int:
        return len(self.running) + len(self.waiting)

    @property
    def budget(self) -> int | None:
        """Tokens that may run at once, while requests take turns."""
        return int(self._budget) if self._clock() < self._budget_until else None

    def refuses(self, key: str) -> bool:
        """A full queue turns away the keys that fill it. One that the operator did not ask for turns nobody away."""
        counts = self.waiting.counts
        return bool(self.limit) and len(self.waiting) >= MAX_WAITING and counts[key] * len(counts) >= MAX_WAITING

    def models_in_use(self) -> set[str]:
        return {slot.claim.model for slot in (*self.running, *self.waiting)}

    def work_ahead(self, key: str, own: Slot | None = None) -> float:
        """Seconds. Keys take turns, so each of the others sends about as many ahead as this one has waiting."""
        if own and own.is_running:
            return own.beside
        counts = self.waiting.counts
        waiting = len(self.waiting)
        turns = min(waiting, (counts[key] + 1) * len(counts)) - bool(own)
        running = self._running_left()
        is_full = bool(self.waiting) or not self._admits(0)
        at_once = (self.limit or max(1, len(self.running))) if is_full else 1
        ahead = (running + (self._waiting_work * turns / waiting if waiting else 0)) / at_once
        return min(ahead, max(running / at_once, own.due - self._clock())) if own else ahead

    def _running_left(self) -> float:
        """Work that has run past its estimate is expected to take as long again."""
        if not self.running:
            return 0
        work = self._running_work
        elapsed = self._clock() - self._moved_at
        return max(work - elapsed, elapsed - work, work / (4 * len(self.running)))

    def has_room(self, model: str, tokens: int, *, takes_a_slot: bool = True) -> bool:
        """Requests that wait only for another model's slots are in nobody's way."""
        if self.waiting and any(self._may_start(head) for head in self.waiting.heads()):
            return False
        return self._admits(tokens) and self._has_a_slot(model, takes_a_slot) and self._fits_beside(model)

    def note_output(self, slot: Slot) -> None:
        """Call it at a request's first output.

        An engine serves in order, so those that went before it are running too.
        """
        slot.output_since = self._clock()
        if (slots := self._assumed_slots(slot.claim)) and self._in_slots[slot.claim.model] > slots.figure:
            others = [
                each
                for each in self.running
                if each.claim.model == slot.claim.model and each.claim.takes_a_slot and each is not slot
                if each.output_since is not None or each.began < slot.began - OVERLAP
            ]
            asyncio.get_running_loop().call_later(OVERLAP, self._count_together, slots, others, slot.began)

    def _count_together(self, slots: AssumedSlots, others: list[Slot], sent_at: float) -> None:
        slots.saw(1 + len(self.running.intersection(others)), sent_at, self._clock())
        self.admit_waiting()

    def _note_answer(self, slot: Slot) -> None:
        """An answer that is not streamed has no first output. A request that ends at once was refused, or not sent."""
        now = self._clock()
        if not (slots := self._assumed_slots(slot.claim)):
            return
        if slot.output_since is not None and now - slot.output_since >= OVERLAP:
            slots.answered_gradually(now)
        elif now - slot.began >= OVERLAP and not slot.needs_load:
            others_wait = any(head.claim.model == slot.claim.model for head in self.waiting.heads())
            slots.answered_at_once(now - slot.began, slot.ahead, others_wait=others_wait)

    def _assumed_slots(self, claim: Claim) -> AssumedSlots | None:
        slots = self._models.slots(claim.model) if claim.takes_a_slot and not self.limit else None
        return slots if isinstance(slots, AssumedSlots) else None

    def enter(self, slot: Slot) -> None:
        """Admits it, or queues it. The caller leaves in any case, cancellation included."""
        slot.due = self._clock() + self.work_ahead(slot.claim.key)
        self.conversations[slot.claim.conversation] += 1
        self.waiting.add(slot)
        self._waiting_work += slot.claim.seconds
        self._admit_in_order()

    def leave(self, slot: Slot) -> None:
        held_others_up = (
            bool(self.waiting) or self.budget is not None or not self._may_start(slot) or not self._admits(0)
        )
        if slot in self.running:
            self._release(slot)
            self._note_answer(slot)
        else:
            self.waiting.remove(slot)
            self._waiting_work -= slot.claim.seconds
        self.conversations[slot.claim.conversation] -= 1
        if not self.conversations[slot.claim.conversation]:
            del self.conversations[slot.claim.conversation]
        if held_others_up:  # later, so that the caller can first lower the budget, or take its place again
            asyncio.get_running_loop().call_soon(self.admit_waiting)

    def admit_waiting(self) -> None:
        """Room that is left over is offered to those who wait for other backends."""
        self._admit_in_order()
        if not self.waiting and self._admits(0):
            self.changed.notify(OFFERED_TO)

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False
            self.admit_waiting()

    def limit_tokens(self, tokens: float) -> None:
        self._budget = min(tokens, self.budget or tokens)
        self._budget_until = self._clock() + TURNS_LAST

    def lift_token_limit(self) -> None:
        self._budget_until = -math.inf

    def raise_token_limit(self, factor: float) -> None:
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

    def _may_start(self, slot: Slot) -> bool:
        return self._has_a_slot(slot.claim.model, slot.claim.takes_a_slot)

    def _has_a_slot(self, model: str, takes_a_slot: bool) -> bool:
        if self.limit or not (takes_a_slot and self._in_slots[model] and (slots := self._models.slots(model))):
            return True
        return self._in_slots[model] < (slots.most if isinstance(slots, AssumedSlots) else slots)

    def _fits_beside(self, model: str) -> bool:
        running = self._running_models
        return bool(self.limit) or not running or model in running or self._models.holds_together({model, *running})

    def _admit_in_order(self) -> None:
        while self.waiting and self._admits(0):
            patience = max(LEAST_PATIENCE, 3 * self._models.longest_load()) if len(self.waiting) > 1 else 0
            slot = self.waiting.next(self._models.is_loaded, patience, self._clock(), self._may_start)
            # Nobody passes it, or a large one, or one for another model, could wait for ever.
            if not (slot and self._admits(slot.claim.tokens) and self._fits_beside(slot.claim.model)):
                return
            self._admit(slot)

    def _admit(self, slot: Slot) -> None:
        claim = slot.claim
        slot.began = self._clock()
        slot.beside = self._running_left()
        slot.ahead = self._in_slots[claim.model]
        slot.needs_load = not self._models.is_loaded(claim.model)
        self._models.asking_for(claim.model)
        self.waiting.admitted(slot)
        if not self.running:
            self._moved_at = slot.began
            self._running_work = 0
        self.running.add(slot)
        self._running_models[claim.model] += 1
        self._in_slots[claim.model] += claim.takes_a_slot
        self._waiting_work = self._waiting_work - claim.seconds if self.waiting else 0
        self._running_work += claim.seconds
        self._tokens += claim.tokens
        slot.peak_tokens = self._tokens
        slot.admitted.notify()

    def _release(self, slot: Slot) -> None:
        slot.peak_tokens = max(slot.peak_tokens, self._tokens)
        self.running.remove(slot)
        self._running_models -= Counter([slot.claim.model])
        self._in_slots -= Counter({slot.claim.model: slot.claim.takes_a_slot})
        self._tokens -= slot.claim.tokens
        self._running_work = self._running_work - slot.claim.seconds
        self._moved_at = self._clock()
        self.waiting.charge(slot.claim, self._moved_at - slot.began - slot.claim.seconds)
        # The remaining request shared memory too. Otherwise its failure would be blamed on its own prompt's size.
        if len(self.running) == 1:
            [last] = self.running
            last.peak_tokens = max(last.peak_tokens, last.claim.tokens + slot.claim.tokens)
