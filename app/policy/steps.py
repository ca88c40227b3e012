"""What can be done for a request, and what can come of it. The policy gives steps, and the runner gives results."""

from dataclasses import KW_ONLY, dataclass
from enum import Enum, auto
from typing import NamedTuple

from app.config import RetryConfig
from app.rewrite.asking_again import Correct
from app.rewrite.compaction import CompressedHistory, TokenBudget
from app.rewrite.edits import Edit
from app.rewrite.repairs.table import Repair
from app.scheduling.candidate import Candidate
from classifier import Failure, Verdict
from engines.chat.answer import Answer, Delivered, Delta, Relayed


class AttemptPlan(NamedTuple):
    """A form of the request that a target may be sent."""

    candidate: Candidate
    compressed: bool = False
    max_tokens: int | None = None  # lowered to this


@dataclass(frozen=True, slots=True)
class Answered:
    plan: AttemptPlan
    answer: Answer | Relayed
    unsent: list[Delta]  # the end of the text, which a streaming client has not been sent
    _: KW_ONLY
    repairs: tuple[Repair, ...] = ()  # that its request was sent with
    mended: tuple[str, ...] = ()

    @property
    def is_empty(self) -> bool:
        answer = self.answer
        return isinstance(answer, Answer) and not any(each.text.strip() or each.tool_calls for each in answer.choices)


class Preparation(Enum):
    PROBE = auto()  # a box that was down may be back as another engine, or with another window
    LOAD = auto()  # so that it tells its window
    GROW = auto()  # load it with a larger window
    MEASURE = auto()  # have it count the prompt


class Send(NamedTuple):
    plan: AttemptPlan
    edits: tuple[Edit, ...]


class Prepare(NamedTuple):
    """Ask the backend something that must be known before the plan can be judged."""

    plan: AttemptPlan
    edits: tuple[Edit, ...]
    what: Preparation
    window: int | None = None  # to grow to


class Queue(NamedTuple):
    """Wait for a place on the plan's backend, or for news of another."""

    plan: AttemptPlan
    next_round_in: float | None = None  # seconds, where a target that has failed could then be asked again
    may_be_refused: bool = True  # if the queue is full


class Wait(NamedTuple):
    """Sleep, then start the next round."""

    seconds: float
    keeps_place_for: AttemptPlan | None = None


class Compress(NamedTuple):
    budget: TokenBudget


class Evict(NamedTuple):
    """Unload an idle model from this target's backend, if there is one."""

    candidate: Candidate


class Accept(NamedTuple):
    """Give the client an invalid answer that it can use, as nothing better is to be had."""

    answered: Answered


class GiveUp(NamedTuple):
    verdict: Verdict
    failure: Failure | None = None  # as it came, where the client is to get just that


Step = Send | Prepare | Queue | Wait | Compress | Evict | Accept | GiveUp


@dataclass(frozen=True, slots=True)
class Failed:
    plan: AttemptPlan
    verdict: Verdict  # as it stands against what else is known
    now: float
    _: KW_ONLY
    failure: Failure | None = None  # as it came
    delivered: Delivered | None = None  # None where the request was never sent
    output_seconds: float | None = None  # how long the attempt took, if the model had begun to answer
    cannot_continue: bool = False  # asking this target to continue again would be no use
    crowded: bool = False  # other requests shared the cache that ran out
    best_effort: Answered | None = None  # the invalid answer, where the client could use it
    correction: Correct | None = None
    repairs: tuple[Repair, ...] = ()  # that this refusal calls for
    impossible: tuple[Repair, ...] = ()  # what this refusal shows that the target cannot do for the request
    is_unexplained: bool = False  # it is called a bad request, and names nothing in it

    @property
    def had_output(self) -> bool:
        return self.output_seconds is not None


class Prepared(NamedTuple):
    step: Prepare
    token_ratio: float | None = None  # what a measure found


class Queued(NamedTuple):
    seconds: float
    ends_round: bool = False


class Waited(NamedTuple):
    seconds: float = 0
    ends_round: bool = True  # false where news of the fleet cut it short


class Compressed(NamedTuple):
    history: CompressedHistory | None  # None where nothing more could go
    seconds: float = 0


class Evicted(NamedTuple):
    candidate: Candidate
    made_room: bool


class Reconfigured(NamedTuple):
    """The config was edited. It comes between two steps."""

    retry: RetryConfig
    overflow_to_fallback: bool
    may_compress: bool
    edited_backends: frozenset[str]


# A CompressedHistory by itself is one that an earlier turn left. It comes before the first step.
StepResult = Failed | Prepared | Queued | Waited | Compressed | Evicted | CompressedHistory | Reconfigured
