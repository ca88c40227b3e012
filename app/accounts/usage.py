"""Tokens used, kept in the store by the UTC day on which each attempt ended.

A counter's field is the JSON array [key, model, backend, kind], so a name may hold any character.
"""

import json
from collections import Counter, defaultdict
from typing import NamedTuple

from app.accounts.spending import utc_day
from app.core.records import AttemptRecord, RequestRecord, Tokens
from app.store.contract import Store, decoded


class Used(NamedTuple):
    key: str  # its name, which is empty where it has none
    model: str  # as the backend knows it
    backend: str
    prompt: int = 0
    cached: int = 0  # of the prompt
    completion: int = 0


class DailyUsage:
    def __init__(self, store: Store) -> None:
        self._store = store

    def attempt_ended(self, record: RequestRecord, attempt: AttemptRecord) -> None:
        table = usage_table(utc_day())
        for kind, amount in attempt.tokens._asdict().items():
            if amount:
                self._store.add(table, json.dumps([record.caller.name, attempt.model, attempt.backend, kind]), amount)

    def request_ended(self, record: RequestRecord) -> None:
        """Its attempts have been counted."""


async def used_on(store: Store, day: str) -> list[Used] | None:
    """None where the store cannot say."""
    counters = await store.counters(usage_table(day))
    return None if counters is None else used_in(counters)


def used_in(counters: dict[str, int]) -> list[Used]:
    rows: defaultdict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)
    for field, amount in counters.items():
        if parts := decoded(field.encode(), tuple[str, str, str, str]):
            rows[parts[:3]][parts[3]] += amount
    return sorted(Used(*names, *(kinds[kind] for kind in Tokens._fields)) for names, kinds in rows.items())


def usage_table(day: str) -> str:
    return f"usage:{day}"
