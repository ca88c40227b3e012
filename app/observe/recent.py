"""The latest requests, kept for the status page."""

import time
from collections import defaultdict, deque
from itertools import chain, islice
from typing import NamedTuple

from app.core.caller import Caller
from app.core.records import AttemptRecord, Outcome, Trace
from app.observe.hour import Hour
from app.observe.troubles import Troubles

KEPT = 500  # of each outcome, so that a flood of one cannot push out another
RETRYING, RUNNING = "retrying", "running"
LISTED = {
    RETRYING: 20,
    Outcome.FAILED: 20,
    Outcome.RECOVERED: 20,
    Outcome.OK: 10,
    Outcome.REJECTED: 5,
    Outcome.CANCELLED: 5,
}


class Seen(NamedTuple):
    trace: Trace
    outcome: str
    arrived: float  # Unix time


def unfinished(trace: Trace, outcome: str) -> Seen:
    return Seen(trace, outcome, time.time() - (time.monotonic() - trace.began))


class Recent:
    """A listener on every request's path, so it only appends and counts."""

    def __init__(self) -> None:
        self._ended: dict[Outcome, deque[Seen]] = {outcome: deque(maxlen=KEPT) for outcome in Outcome}
        self._retrying: dict[str, Seen] = {}
        self.hour, self.troubles = Hour(), Troubles()

    def attempt_ended(self, trace: Trace, attempt: AttemptRecord) -> None:
        self.troubles.note(trace, attempt, time.time())
        if attempt.verdict and not trace.task:  # nobody reports a task's end
            self._retrying.setdefault(trace.id, unfinished(trace, RETRYING))

    def request_ended(self, trace: Trace) -> None:
        self.hour.count(trace, time.time())
        self._retrying.pop(trace.id, None)
        self._ended[trace.outcome].append(Seen(trace, trace.outcome, time.time() - trace.seconds))

    def latest(self) -> list[Seen]:
        """Newest first. Of those still retrying, the ones that have waited longest."""
        ended = (islice(reversed(kept), LISTED[outcome]) for outcome, kept in self._ended.items())
        chosen = chain(islice(self._retrying.values(), LISTED[RETRYING]), *ended)
        return sorted(chosen, key=lambda seen: seen.trace.began, reverse=True)

    def find(self, request_id: str) -> list[Seen]:
        return [seen for seen in chain(self._retrying.values(), *self._ended.values()) if seen.trace.id == request_id]


class RecentByKey:
    """Each named key has a list of its own too, which others' traffic cannot push out."""

    def __init__(self) -> None:
        self._all = Recent()
        self._own: defaultdict[str, Recent] = defaultdict(Recent)

    def attempt_ended(self, trace: Trace, attempt: AttemptRecord) -> None:
        self._all.attempt_ended(trace, attempt)
        if trace.caller.name:
            self._own[trace.caller.name].attempt_ended(trace, attempt)

    def request_ended(self, trace: Trace) -> None:
        self._all.request_ended(trace)
        if trace.caller.name:
            self._own[trace.caller.name].request_ended(trace)

    def seen_by(self, caller: Caller) -> Recent:
        return self._all if caller.is_admin else self._own[caller.name]
