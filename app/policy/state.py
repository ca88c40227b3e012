"""All that has happened to one request. It is never changed: `transitions.after` gives the next one.

A size is in estimated tokens. Times its scale, it is in one model's real tokens. A prompt has two forms, the whole
history and the short one, and `short` says which is meant.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from app.config import RetryConfig
from app.core.context import Target
from app.policy.steps import Answered, Failed
from app.rewrite.compaction import CompressedHistory
from app.rewrite.repairs.table import Repair
from app.scheduling.candidate import Candidate
from classifier import Verdict
from engines.chat.answer import Delivered
from engines.chat.size import text_tokens

TELLING_TURN = 500  # estimated tokens. In a shorter turn, the template's markers swamp the count


@dataclass(frozen=True, slots=True)
class TargetState:
    """How one target has treated this request."""

    fallback: bool = False
    verdict: Verdict | None = None  # the latest
    tries: int = 0  # transient failures
    round: int = -1  # of the latest one
    not_before: float = -math.inf
    excluded: bool = False  # asking again would be no use
    cannot_continue: bool = False
    flaws: int = 0
    fixes: tuple[Repair, ...] = ()  # which its refusals of this request have called for

    probed: bool = False  # in this round
    loaded: bool = False
    measured: Mapping[bool, float | None] = field(default_factory=dict)  # the scale of each form, if it told one

    doubted: bool = False  # it has called the request an overflow, and was not believed
    least_ratio: float = 0  # guessed from an overflow that gave no counts
    refused_size: float = math.inf  # the smallest that it called an overflow
    output_room: Mapping[bool, int] = field(default_factory=dict)  # the max_tokens that it takes with each form


UNTRIED = TargetState()


@dataclass(frozen=True, slots=True)
class RecoveryState:
    size: float  # of the whole prompt
    retry: RetryConfig
    arrived: float = 0
    asked_output: int | None = None
    overflow_to_fallback: bool = False
    jitter: float = 0.5  # from 0 to 1, so that requests which failed together do not come back together

    targets: Mapping[Target, TargetState] = field(default_factory=dict)
    latest: Failed | None = None  # until something has been done about it
    round: int = 0
    troubled_since: float | None = None
    restarts: int = 0
    evictions: int = 0
    unexplained: int = 0  # refusals that named nothing in the request
    has_queued: bool = False

    may_compress: bool = False
    short: CompressedHistory | None = None
    compressions: int = 0
    counted: Mapping[tuple[str, bool], float] = field(default_factory=dict)  # scales, by route and form
    outgrown: str = ""  # the route that an earlier turn of this history did not fit, and that gave no window

    delivered: Delivered = field(default_factory=Delivered)
    delivered_by: str = ""  # the route whose model wrote it

    flaws: int = 0  # answers that came whole, and were no answers
    must_vary: bool = False  # the model itself was at fault, so the same sample would be too
    usable: Answered | None = None  # the latest flawed answer that could still finish what was delivered
    filled: Mapping[bool, int] = field(default_factory=dict)  # the largest window that each form's answer filled
    answer_tokens: int = 0  # how long that answer had become

    def of(self, candidate: Candidate) -> TargetState:
        return self.targets.get(candidate.target, UNTRIED)

    def with_target(self, candidate: Candidate, state: TargetState) -> "RecoveryState":
        return replace(self, targets={**self.targets, candidate.target: replace(state, fallback=candidate.fallback)})

    def size_of(self, short: bool) -> float:
        """A continuation's prompt holds the answer so far too."""
        size, delivered = self.short.size if short and self.short else self.size, self.delivered
        return size + text_tokens(delivered.text) + text_tokens(delivered.reasoning) if delivered.text else size

    def is_counted(self, candidate: Candidate) -> bool:
        """A backend has counted this very prompt for this model."""
        return (candidate.route, False) in self.counted or (candidate.route, True) in self.counted

    def token_ratio(self, candidate: Candidate, short: bool = False) -> float:
        """From the best evidence there is: this form of this prompt first, and other clients' prompts last."""
        target = self.of(candidate)
        if counted := self.counted.get((candidate.route, short)):
            return counted
        likely = (
            target.measured.get(short)
            or self.ratio_of_last_turn(candidate, short)
            or self.counted.get((candidate.route, not short))
            or target.measured.get(not short)
            or candidate.token_ratio
        )
        return max(likely, target.least_ratio)

    def ratio_of_last_turn(self, candidate: Candidate, short: bool) -> float | None:
        turn, size = candidate.last_turn, self.size_of(short)
        return turn.tokens / turn.size if turn and turn.tokens and TELLING_TURN < turn.size <= size else None

    def tokens(self, candidate: Candidate, short: bool = False) -> int:
        return round(self.size_of(short) * self.token_ratio(candidate, short))
