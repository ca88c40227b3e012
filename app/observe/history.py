"""The latest requests, and the last hour's outcomes by the minute, kept for the status page."""

import time
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import chain, islice
from typing import NamedTuple

from app.core.context import Caller
from app.core.records import AttemptRecord, Outcome, RequestRecord
from engines.chat.json import Json

MINUTES = 60
ANSWERED = (Outcome.OK, Outcome.RECOVERED)
KEPT = 500  # of each outcome, so that a flood of one cannot push out another
RETRYING = "retrying"
RUNNING = "running"
LISTED = {
    RETRYING: 20,
    Outcome.FAILED: 20,
    Outcome.RECOVERED: 20,
    Outcome.OK: 10,
    Outcome.REJECTED: 5,
    Outcome.CANCELLED: 5,
}


@dataclass(slots=True)
class Minute:
    number: int  # since 1970
    outcomes: Counter[Outcome] = field(default_factory=Counter)
    waited: float = 0  # seconds, by all that were answered
    longest: float = 0

    def describe(self) -> Json:
        answered = sum(self.outcomes[outcome] for outcome in ANSWERED)
        return {
            "time": datetime.fromtimestamp(60 * self.number, UTC).isoformat(),
            **{outcome.value: self.outcomes[outcome] for outcome in Outcome},
            "mean_wait": round(self.waited / answered, 3) if answered else None,
            "longest_wait": round(self.longest, 3) if answered else None,
        }


class Hour:
    def __init__(self) -> None:
        self._minutes: deque[Minute] = deque(maxlen=MINUTES)

    def count(self, record: RequestRecord, now: float) -> None:
        """A wait lasts until the first output, or until the whole answer where there is no stream."""
        number = int(now // 60)
        if not self._minutes or self._minutes[-1].number != number:
            self._minutes.append(Minute(number))
        minute = self._minutes[-1]
        minute.outcomes[record.outcome] += 1
        if record.outcome in ANSWERED:
            wait = record.seconds if record.first_output is None else record.first_output
            minute.waited += wait
            minute.longest = max(minute.longest, wait)

    def minutes(self, now: float) -> list[Json]:
        """Oldest first, the empty ones too."""
        kept = {minute.number: minute for minute in self._minutes}
        last = int(now // 60)
        return [(kept.get(number) or Minute(number)).describe() for number in range(last - MINUTES + 1, last + 1)]


class RequestSummary(NamedTuple):
    record: RequestRecord
    outcome: str
    arrived: float  # Unix time


def unfinished(record: RequestRecord, outcome: str) -> RequestSummary:
    return RequestSummary(record, outcome, time.time() - (time.monotonic() - record.began))


class Recent:
    """A listener on every request's path, so it only appends and counts."""

    def __init__(self) -> None:
        self._ended: dict[Outcome, deque[RequestSummary]] = {outcome: deque(maxlen=KEPT) for outcome in Outcome}
        self._retrying: dict[str, RequestSummary] = {}
        self.hour = Hour()

    def attempt_ended(self, record: RequestRecord, attempt: AttemptRecord) -> None:
        if attempt.verdict and not record.task:  # nobody reports a task's end
            self._retrying.setdefault(record.id, unfinished(record, RETRYING))

    def request_ended(self, record: RequestRecord) -> None:
        self.hour.count(record, time.time())
        self._retrying.pop(record.id, None)
        self._ended[record.outcome].append(RequestSummary(record, record.outcome, time.time() - record.seconds))

    def latest(self) -> list[RequestSummary]:
        """Newest first. Of those still retrying, the ones that have waited longest."""
        ended = (islice(reversed(kept), LISTED[outcome]) for outcome, kept in self._ended.items())
        chosen = chain(islice(self._retrying.values(), LISTED[RETRYING]), *ended)
        return sorted(chosen, key=lambda seen: seen.record.began, reverse=True)

    def find(self, request_id: str) -> list[RequestSummary]:
        return [seen for seen in chain(self._retrying.values(), *self._ended.values()) if seen.record.id == request_id]


class RecentByKey:
    """Each named key has a list of its own too, which others' traffic cannot push out."""

    def __init__(self) -> None:
        self._all = Recent()
        self._own: defaultdict[str, Recent] = defaultdict(Recent)

    def attempt_ended(self, record: RequestRecord, attempt: AttemptRecord) -> None:
        self._all.attempt_ended(record, attempt)
        if record.caller.name:
            self._own[record.caller.name].attempt_ended(record, attempt)

    def request_ended(self, record: RequestRecord) -> None:
        self._all.request_ended(record)
        if record.caller.name:
            self._own[record.caller.name].request_ended(record)

    def seen_by(self, caller: Caller) -> Recent:
        return self._all if caller.is_admin else self._own[caller.name]
