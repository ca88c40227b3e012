"""Keeps a request's trace: each attempt, and what was done about it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from app.core.candidate import Candidate, Fix
from app.core.records import Action, AttemptRecord, Observer, Tokens, Trace
from app.recovery.explanation import activity, skipped
from app.recovery.overflow import DOUBTED
from app.recovery.repairs.table import BY_NAME
from app.recovery.state import RecoveryState
from app.recovery.steps import Accept, Compress, Evict, GiveUp, Offer, Repair, Step, Wait
from classifier import Verdict

DOUBT = "it says overflow, but the request seems to fit; if the window is smaller than we think, set context_window"


class Reporter:
    def __init__(self, observer: Observer, trace: Trace, clock: Callable[[], float]) -> None:
        self._observer, self.trace, self._clock = observer, trace, clock
        self._previous: Offer | None = None
        self._began: float | None = None  # the attempt under way
        self._counted: set[Fix] = set()
        self._chosen = ""
        self._tokens = Tokens()
        self._queued = 0.0  # since the previous attempt
        self._remedied = False  # since the previous attempt
        self._unreported: AttemptRecord | None = None  # its line waits for what is done about it

    def decided(self, step: Step, state: RecoveryState, candidates: Sequence[Candidate]) -> None:
        self.trace.skipped |= skipped(step, state, candidates)
        if doing := activity(step):
            self.trace.begin(*doing)
        if self._unreported:
            self._report(self._name_of(step, state))
        if isinstance(step, Accept):
            self._name_target(step.answered.offer, state)

    def remedied(self, action: Action | None = None) -> None:
        """The attempt that follows is part of this action, not a retry. A repair is counted when it is sent."""
        self.trace.actions += [action] if action else []
        self._remedied = True

    def used(self, tokens: Tokens) -> None:
        self._tokens = tokens

    def queued(self, seconds: float) -> None:
        self._queued += seconds

    @property
    def seconds_queued(self) -> float:
        return self._queued

    def starting(self, offer: Offer, state: RecoveryState, began: float) -> None:
        trace = self.trace
        if action := self._action(offer, state):
            trace.actions.append(action)
        trace.actions += [BY_NAME[fix.name].action for fix in offer.candidate.fixes if fix not in self._counted]
        self._counted.update(offer.candidate.fixes)
        trace.count_attempt()
        trace.skipped.pop(str(offer.candidate.target), None)
        self._chosen = "a fallback" if offer.candidate.fallback else offer.candidate.why
        self._name_target(offer, state)
        self._previous, self._remedied, self._began = offer, False, began

    def _name_target(self, offer: Offer, state: RecoveryState) -> None:
        self.trace.backend, self.trace.model = offer.candidate.target
        self.trace.repaired = tuple(dict.fromkeys(fix.name for fix in offer.candidate.fixes))
        self.trace.compressed = state.short.compaction.made.engine if offer.short and state.short else ""

    def answered(self) -> None:
        self._observer.attempt_ended(self.trace, self._ended("ok"))

    def failed(self, status: int | None, masked: Verdict, prompt: int) -> None:
        note = DOUBT if masked.rule == DOUBTED else ""
        self._unreported = replace(
            self._ended("failed"), status=status, verdict=masked, note=note, refused_tokens=prompt
        )

    def close(self) -> None:
        """No attempt goes without its record, however the request ends."""
        if self._unreported:
            self._report("")
        if self._began is not None:
            self._observer.attempt_ended(self.trace, self._ended("cancelled"))

    def _report(self, then: str) -> None:
        assert self._unreported
        record, self._unreported = replace(self._unreported, then=then), None
        self._observer.attempt_ended(self.trace, record)

    def _ended(self, result: str) -> AttemptRecord:
        assert self._began is not None
        trace, seconds, self._began = self.trace, self._clock() - self._began, None
        record = AttemptRecord(trace.attempt_count, trace.backend, trace.model, seconds, result)
        queued, self._queued = self._queued, 0
        tokens, self._tokens = self._tokens, Tokens()
        return replace(record, chosen=self._chosen, queued=queued, tokens=tokens)

    def _name_of(self, step: Step, state: RecoveryState) -> str:
        match step:
            case Wait():
                return "wait"
            case Accept():
                return "accept"
            case GiveUp():
                return "give_up"
            case Compress():
                return Action.COMPRESS
            case Evict():
                return Action.EVICT
            case Repair():
                return BY_NAME[step.fixes[0].name].action
        return self._action(step.offer, state) or ""

    def _action(self, offer: Offer, state: RecoveryState) -> Action | None:
        previous, candidate = self._previous, offer.candidate
        if state.delivered.started:
            return Action.RESUME
        if candidate.fallback and (previous is None or previous.candidate.route != candidate.route):
            return Action.FALLBACK
        if previous is None or self._remedied:
            return None
        if previous.candidate.target != candidate.target:
            return Action.NEXT_TARGET
        return Action.LOWER_MAX_TOKENS if offer.max_tokens != previous.max_tokens else Action.RETRY
