"""Additions to counters that a store has not yet confirmed.

A write that fails may have been applied all the same. So additions go in numbered batches, a batch is sent unchanged
until it is confirmed, and the store keeps each writer's latest number and skips a batch that it has had.
"""

import uuid
from collections import Counter
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Batch:
    writer: str
    number: int
    amounts: dict[tuple[str, str], int]  # by table and field


class UnsentCounts:
    def __init__(self) -> None:
        self._waiting: Counter[tuple[str, str]] = Counter()
        self._batch = Batch(uuid.uuid4().hex, 0, {})
        self._is_confirmed = True

    def add(self, table: str, field: str, amount: int) -> None:
        self._waiting[table, field] += amount

    def __bool__(self) -> bool:
        return bool(self._waiting) or not self._is_confirmed

    def batch(self) -> Batch:
        if self._is_confirmed:
            self._batch = Batch(self._batch.writer, self._batch.number + 1, dict(self._waiting))
            self._waiting.clear()
            self._is_confirmed = False
        return self._batch

    def confirm(self) -> None:
        self._is_confirmed = True
