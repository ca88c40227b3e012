"""Keeps a request's record: each attempt, and what was done about it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from app.core.records import Action, AttemptRecord, Observer, RequestRecord, Tokens
from app.policy.overflow import DOUBTED
from app.policy.state import RecoveryState
from app.policy.steps import Accept, AttemptPlan, Compress, Evict, GiveUp, RepairStep, Step, Wait
from app.recovery.explanation import activity, skipped
from app.rewrite.repairs.table import BY_NAME, Repair
from app.scheduling.candidate import Candidate
from classifier import Verdict

DOUBT = "it says overflow, but the request seems to fit; if the window is smaller than we think, set context_window"


class Reporter:
    def __init__(self, observer: Observer, record: RequestRecord, clock: Callable[[], float]) -> None:
        self._observer, self.record, self._clock = observer, record, clock
        self._previous: AttemptPlan | None = None
        self._began: float | None = None  # the attempt under way
        self._counted: set[Repair] = set()
        self._chosen = ""
        self._tokens = Tokens()
        self._queued = 0.0  # since the previous attempt
        self._remedied = False  # since the previous attempt
        self._unreported: AttemptRecord | None = None  # its line waits for what is done about it

    def decided(self, step: Step, state: RecoveryState, candidates: Sequence[Candidate]) -> None:
        self.record.skipped |= skipped(step, state, candidates)
        if doing := activity(step):
            self.record.begin(*doing)
        if self._unreported:
            self._report(self._name_of(step, state))
        if isinstance(step, Accept):
            self._name_target(step.answered.offer, state)

    def remedied(self, action: Action | None = None) -> None:
        """The attempt that follows is part of this action, not a retry. A repair is counted when it is sent."""
        self.record.actions += [action] if action else []
        self._remedied = True

    def used(self, tokens: Tokens) -> None:
        self._tokens = tokens

    def queued(self, seconds: float) -> None:
        self._queued += seconds

    @property
    def seconds_queued(self) -> float:
        return self._queued

    def starting(self, offer: AttemptPlan, state: RecoveryState, began: float) -> None:
        record = self.record
        if action := self._action(offer, state):
            record.actions.append(action)
        record.actions += [BY_NAME[fix.name].action for fix in offer.candidate.fixes if fix not in self._counted]
        self._counted.update(offer.candidate.fixes)
        record.count_attempt()
        record.skipped.pop(str(offer.candidate.target), None)
        self._chosen = "a fallback" if offer.candidate.fallback else offer.candidate.why
        self._name_target(offer, state)
        self._previous, self._remedied, self._began = offer, False, began

    def _name_target(self, offer: AttemptPlan, state: RecoveryState) -> None:
        self.record.backend, self.record.model = offer.candidate.target
        self.record.repaired = tuple(dict.fromkeys(fix.name for fix in offer.candidate.fixes))
        self.record.compressed = state.short.compaction.made.engine if offer.short and state.short else ""

    def answered(self) -> None:
        self._observer.attempt_ended(self.record, self._ended("ok"))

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
            self._observer.attempt_ended(self.record, self._ended("cancelled"))

    def _report(self, then: str) -> None:
        assert self._unreported
        attempt, self._unreported = replace(self._unreported, then=then), None
        self._observer.attempt_ended(self.record, attempt)

    def _ended(self, result: str) -> AttemptRecord:
        assert self._began is not None
        record, seconds, self._began = self.record, self._clock() - self._began, None
        attempt = AttemptRecord(record.attempt_count, record.backend, record.model, seconds, result)
        queued, self._queued = self._queued, 0
        tokens, self._tokens = self._tokens, Tokens()
        return replace(attempt, chosen=self._chosen, queued=queued, tokens=tokens)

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
            case RepairStep():
                return BY_NAME[step.fixes[0].name].action
        return self._action(step.offer, state) or ""

    def _action(self, offer: AttemptPlan, state: RecoveryState) -> Action | None:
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
