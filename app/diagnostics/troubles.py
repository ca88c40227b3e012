"""The failures that each target has had, for as long as nothing shows that their cause has gone."""

from collections import Counter
from dataclasses import dataclass, field

from cachetools import FIFOCache, TTLCache

from app.accounts.spending import UNCOUNTED, utc_day
from app.core.context import Target
from app.core.records import AttemptRecord, PromptSize, RequestRecord
from app.diagnostics.cures import window_under
from app.fleet.fleet import Fleet
from classifier import Cause, Fault, Reason, Verdict

LASTS = 15 * 60  # seconds after the latest failure
KEPT = 200
OFTEN = 3  # failures. Fewer are left to retries
FORGOTTEN_AFTER = 10  # answers in a row
OF_THE_REQUEST = (
    Reason.CONTEXT_OVERFLOW,
    Reason.PAYLOAD_TOO_LARGE,
    Reason.FORMAT_ERROR,
    Reason.UNSUPPORTED,
    Reason.CONTENT_POLICY,
)


@dataclass(slots=True, kw_only=True)
class Trouble:
    target: Target
    verdict: Verdict  # the latest
    settings: object  # those that its cure names, as they were
    latest: float = 0
    times: Counter[str] = field(default_factory=Counter)  # by the name of the key
    routes: set[str] = field(default_factory=set)
    has_failed_a_request: bool = False
    had_overlap: bool = False  # other requests were running on the box
    refusals: list[PromptSize] = field(default_factory=list)  # for memory: the one that advice rests on, the largest
    answers: int = 0  # since the latest failure
    longest_lull: int = 0  # the most answers between two failures

    @property
    def is_for_memory(self) -> bool:
        return self.verdict.cause is Cause.MEMORY_CEILING

    @property
    def holds(self) -> bool:
        """One answer ends it. If it has come and gone before, that takes more answers than came in between."""
        if self.answers:
            return self.answers <= self.longest_lull and self.times.total() >= OFTEN
        is_certain = self.is_for_memory or self.verdict.fault is Fault.CAPPED
        return is_certain or self.has_failed_a_request or self.times.total() >= OFTEN

    def note_refusal(self, size: PromptSize, served: int) -> None:
        """Advice stands still, unless the window that it gives would have let this prompt through."""
        held = self.refusals[0] if self.refusals else size
        largest = max([size, *self.refusals])
        window = window_under(held, served)
        self.refusals = [size if size.least <= window or (not window and size < held) else held, largest]

    def note_answer(self, size: PromptSize) -> None:
        """A smaller prompt than was refused says nothing of memory."""
        self.refusals = [each for each in self.refusals if each.estimated > size.estimated]
        self.answers += not self.refusals
        self.has_failed_a_request = False


class Troubles:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._found: FIFOCache[tuple[Target, str], Trouble] = FIFOCache(KEPT)
        self._served: TTLCache[Target, int] = TTLCache(KEPT, LASTS, fleet.clock)

    def attempt_ended(self, record: RequestRecord, attempt: AttemptRecord) -> None:
        target = Target(attempt.backend, attempt.model)
        verdict = attempt.verdict
        if attempt.result == "ok":
            self._answered(target, attempt)
        elif verdict and verdict.reason not in OF_THE_REQUEST and not _is_checked_directly(verdict):
            self._failed(target, verdict, record, attempt)

    def request_ended(self, record: RequestRecord) -> None:
        """Its attempts have told all."""

    def largest_served(self, target: Target) -> int:
        """The tokens of the largest prompt that it has lately answered."""
        return self._served.get(target, 0)

    def holding(self) -> list[Trouble]:
        """In an order that another failure does not change."""
        return [each for _, each in sorted(self._found.items()) if each.holds and self._is_current(each)]

    def _answered(self, target: Target, attempt: AttemptRecord) -> None:
        if attempt.tokens.prompt >= self.largest_served(target):
            self._served[target] = attempt.tokens.prompt
        for key in [key for key in self._found if key[0] == target]:
            self._found[key].note_answer(attempt.size)
            if self._found[key].answers >= FORGOTTEN_AFTER:
                del self._found[key]

    def _failed(self, target: Target, verdict: Verdict, record: RequestRecord, attempt: AttemptRecord) -> None:
        if not (backend := self._fleet.backends.get(target.backend)):
            return
        key = target, verdict.cause or verdict.fault or verdict.reason
        trouble = self._found.pop(key, None)
        if not (trouble and self._is_current(trouble)):
            trouble = Trouble(target=target, verdict=verdict, settings=self._settings(target, verdict))
        trouble.verdict = verdict
        trouble.latest = self._fleet.clock()
        trouble.times[record.caller.name] += 1
        trouble.routes.add(record.route)
        trouble.has_failed_a_request |= attempt.then == "give_up"
        trouble.had_overlap |= bool(backend.queue.running)
        trouble.longest_lull = max(trouble.longest_lull, trouble.answers)
        trouble.answers = 0
        if trouble.is_for_memory:
            trouble.note_refusal(attempt.size, self.largest_served(target))
        self._found[key] = trouble

    def _is_current(self, trouble: Trouble) -> bool:
        """A cap stays used up for the day, whether or not anyone asks."""
        is_recent = self._fleet.clock() - trouble.latest <= LASTS or trouble.verdict.fault is Fault.CAPPED
        return is_recent and trouble.settings == self._settings(trouble.target, trouble.verdict)

    def _settings(self, target: Target, verdict: Verdict) -> object:
        """Once these have changed, a failure from before says nothing."""
        config = self._fleet.config
        if not (backend := config.backends.get(target.backend)):
            return None
        named: dict[str | None, object] = {
            Fault.CAPPED: (backend.paid, utc_day()),
            Fault.CAP_RESERVED: backend.paid,
            Fault.GARBLED: backend.continues,
            Fault.NO_OUTPUT: config.timeouts.output,
            Fault.QUEUE_FULL: backend.max_concurrency,
            Cause.MEMORY_CEILING: (backend.max_concurrency, backend.evict_idle),
            Reason.RATE_LIMIT: backend.max_concurrency,
            Reason.AUTH: (backend.api_key, backend.headers),
        }
        return backend.url, named.get(verdict.fault or verdict.cause or verdict.reason)


def _is_checked_directly(verdict: Verdict) -> bool:
    """The probes tell whether a box can be reached, and the store whether a cap can be read."""
    return verdict.fault is Fault.UNREACHABLE or verdict.message == UNCOUNTED
