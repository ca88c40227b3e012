"""Outcomes and waits, counted by the minute for the last hour."""

from collections import Counter, deque
from dataclasses import dataclass, field
from datetime import UTC, datetime

from app.core.records import Outcome, Trace
from engines.inference import Json

MINUTES = 60
ANSWERED = (Outcome.OK, Outcome.RECOVERED)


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

    def count(self, trace: Trace, now: float) -> None:
        """A wait lasts until the first output, or until the whole answer where there is no stream."""
        number = int(now // 60)
        if not self._minutes or self._minutes[-1].number != number:
            self._minutes.append(Minute(number))
        minute = self._minutes[-1]
        minute.outcomes[trace.outcome] += 1
        if trace.outcome in ANSWERED:
            wait = trace.seconds if trace.first_output is None else trace.first_output
            minute.waited += wait
            minute.longest = max(minute.longest, wait)

    def minutes(self, now: float) -> list[Json]:
        """Oldest first, the empty ones too."""
        kept, last = {minute.number: minute for minute in self._minutes}, int(now // 60)
        return [(kept.get(number) or Minute(number)).describe() for number in range(last - MINUTES + 1, last + 1)]
