"""All that has happened to one request. It is never changed: `transitions.after` gives the next one.

An estimate is in estimated tokens. Times a token ratio, it is in one model's real tokens. A prompt has two forms, the
whole history and the compressed one, and `compressed` says which is meant.
"""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from app.config import RetryConfig
from app.core.context import Target
from app.policy.steps import Answered, Failed
from app.rewrite.asking_again import Correct
from app.rewrite.compaction import CompressedHistory
from app.rewrite.repairs.table import Repair
from app.scheduling.candidate import Candidate
from classifier import Verdict
from engines.chat.answer import Delivered
from engines.chat.size import text_tokens

TELLING_TURN = 500  # estimated tokens. In a shorter turn, the template's markers swamp the count


@dataclass(frozen=True, slots=True, kw_only=True)
class TargetState:
    """How one target has treated this request."""

    fallback: bool = False
    verdict: Verdict | None = None  # the latest
    tries: int = 0  # transient failures
    round: int = -1  # of the latest one
    not_before: float = -math.inf
    excluded: bool = False  # asking again would be no use
    cannot_continue: bool = False
    invalid_answers: int = 0
    repairs: tuple[Repair, ...] = ()  # which its refusals of this request have called for
    probed: bool = False  # in this round
    loaded: bool = False
    grown_to: int = 0  # the size that it was last asked to load
    outgrown: Mapping[bool, int] = field(default_factory=dict)  # the largest size that was too small for each form
    measured: Mapping[bool, float | None] = field(default_factory=dict)  # the token ratio of each form, if it told one
    doubted: bool = False  # it has called the request an overflow, and was not believed
    least_ratio: float = 0  # guessed from an overflow that gave no counts
    refused_estimate: float = math.inf  # the smallest that it called an overflow
    output_room: Mapping[bool, int] = field(default_factory=dict)  # the max_tokens that it takes with each form


UNTRIED = TargetState()


@dataclass(frozen=True, slots=True)
class RecoveryState:
    estimated_tokens: float  # of the whole prompt
    retry: RetryConfig
    _: KW_ONLY
    arrived: float = 0
    asked_output: int | None = None
    overflow_to_fallback: bool = False
    jitter: float = 0.5  # from 0 to 1, so that requests which failed together do not come back together

    targets: Mapping[Target, TargetState] = field(default_factory=dict)
    latest: Failed | None = None  # until something has been done about it
    round: int = 0
    waited: float = 0  # seconds of the backoff after this round
    troubled_since: float | None = None
    extensions: int = 0  # of the deadline, for output
    evictions: int = 0
    unexplained: int = 0  # refusals that named nothing in the request
    has_queued: bool = False

    may_compress: bool = False
    compressed_history: CompressedHistory | None = None
    compressions: int = 0
    counted: Mapping[tuple[str, bool], float] = field(default_factory=dict)  # token ratios, by route and form
    overflowed_route: str = ""  # an earlier turn of this history did not fit it, and it gave no window

    delivered: Delivered = field(default_factory=Delivered)
    written_by: frozenset[str] = frozenset()  # the names of the model that wrote it
    invalid_answers: int = 0
    must_vary: bool = False  # the model itself was at fault, so the same sample would be too
    correction: Correct | None = None  # for the latest invalid answer
    best_effort: Answered | None = None  # the first invalid answer that could still finish what was delivered
    exhausted_window: Mapping[bool, int] = field(default_factory=dict)  # the largest that each form's answer filled
    answer_tokens: int = 0  # how long that answer had become

    def of(self, candidate: Candidate) -> TargetState:
        return self.targets.get(candidate.target, UNTRIED)

    def with_target(self, candidate: Candidate, **changes: Any) -> "RecoveryState":
        changed = replace(self.of(candidate), fallback=candidate.fallback, **changes)
        return replace(self, targets={**self.targets, candidate.target: changed})

    def estimate_as_asked(self, candidate: Candidate, compressed: bool = False) -> float:
        """Of the prompt after this target's repairs."""
        history = self.compressed_history if compressed else None
        return (history or self).estimated_tokens - candidate.repair_savings[history is not None]

    def estimate(self, candidate: Candidate, compressed: bool = False) -> float:
        """Of the prompt that this target would be sent. A continuation's holds the answer so far too."""
        estimate = self.estimate_as_asked(candidate, compressed)
        delivered = self.delivered
        return (
            estimate + text_tokens(delivered.text) + text_tokens(delivered.reasoning)
            if delivered.to_continue
            else estimate
        )

    def is_counted(self, candidate: Candidate) -> bool:
        """A backend has counted this very prompt for this model."""
        return (candidate.route, False) in self.counted or (candidate.route, True) in self.counted

    def token_ratio(self, candidate: Candidate, compressed: bool = False) -> float:
        """From the best evidence there is: this form of this prompt first, and other clients' prompts last."""
        target = self.of(candidate)
        if counted := self.counted.get((candidate.route, compressed)):
            return counted
        likely = (
            target.measured.get(compressed)
            or self.ratio_of_last_turn(candidate, compressed)
            or self.counted.get((candidate.route, not compressed))
            or target.measured.get(not compressed)
            or candidate.token_ratio
        )
        return max(likely, target.least_ratio)

    def ratio_of_last_turn(self, candidate: Candidate, compressed: bool) -> float | None:
        turn = candidate.last_turn
        if turn and turn.tokens and TELLING_TURN < turn.size <= self.estimate(candidate, compressed):
            return turn.tokens / turn.size
        return None

    def tokens(self, candidate: Candidate, compressed: bool = False) -> int:
        return round(self.estimate(candidate, compressed) * self.token_ratio(candidate, compressed))
