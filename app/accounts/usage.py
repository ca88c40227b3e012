"""Tokens used, kept in the store by the UTC day on which each attempt ended.

A counter's field is the JSON array [key, model, backend, kind], so a name may hold any character.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

from app.accounts.spending import utc_day
from app.core.records import AttemptRecord, RequestRecord, Tokens
from app.store.contract import Store, decoded
from engines.chat.answer import Answer
from engines.chat.json import Json, count, section
from engines.chat.size import text_tokens


class Used(NamedTuple):
    key: str  # its name, which is empty where it has none
    model: str  # as the backend knows it
    backend: str
    prompt: int = 0
    cached: int = 0  # of the prompt
    completion: int = 0


def has_counts(usage: Json | None) -> bool:
    """A count of the prompt alone does not tell what was billed."""
    told = usage or {}
    is_whole = count(told.get("prompt_tokens")) and told.get("completion_tokens") == 0
    return bool(is_whole or count(told.get("completion_tokens")) or count(told.get("total_tokens")))


def tokens_used(usage: Json | None, estimated_prompt: int, said: Callable[[], str]) -> Tokens:
    """What one attempt used: as the backend counted it, or else estimated."""
    told = Answer([], usage)
    if not has_counts(usage):
        return Tokens(told.tokens("prompt_tokens") or estimated_prompt, told.cached_tokens, round(text_tokens(said())))
    output = told.output_tokens
    thinking = count(section(usage or {}, "completion_tokens_details").get("reasoning_tokens")) or 0
    if thinking > output:  # so it was counted apart
        output += thinking
    total = told.tokens("total_tokens") or 0
    prompt = told.tokens("prompt_tokens") or max(0, total - output) or estimated_prompt
    # Some providers count thinking only in the total.
    return Tokens(prompt, told.cached_tokens, max(output, total - prompt))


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
