"""What can be done for a request, and what can come of it. The policy gives steps, and the runner gives outcomes."""

from dataclasses import dataclass
from enum import Enum, auto

from app.config import RetryConfig
from app.rewrite.compaction import CompressedHistory, TokenBudget
from app.rewrite.repairs.table import Repair
from app.scheduling.candidate import Candidate
from classifier import Failure, Verdict
from engines.chat.answer import Answer, Delivered, Delta, Relayed


@dataclass(frozen=True, slots=True)
class AttemptPlan:
    """A form of the request that a target may be sent."""

    candidate: Candidate
    short: bool = False  # with the compressed history
    max_tokens: int | None = None  # lowered to this


@dataclass(frozen=True, slots=True)
class Answered:
    offer: AttemptPlan
    answer: Answer | Relayed
    unsent: list[Delta]  # the end of the text, which a streaming client has not been sent


class Preparation(Enum):
    PROBE = auto()  # a box that was down may be back as another engine, or with another window
    LOAD = auto()  # so that it tells its window
    MEASURE = auto()  # have it count a sample of the prompt


@dataclass(frozen=True, slots=True)
class Send:
    offer: AttemptPlan


@dataclass(frozen=True, slots=True)
class Resume:
    """The client has part of an answer. Text is continued; after reasoning alone, the answer starts again."""

    offer: AttemptPlan


@dataclass(frozen=True, slots=True)
class Prepare:
    """Ask the backend something that must be known before the offer can be judged."""

    offer: AttemptPlan
    what: Preparation


@dataclass(frozen=True, slots=True)
class Queue:
    """Wait for a turn on the offer's backend, or for news of another."""

    offer: AttemptPlan
    next_round_in: float | None = None  # seconds, where a target that has failed could then be asked again
    may_be_refused: bool = True  # if the queue is full


@dataclass(frozen=True, slots=True)
class Wait:
    """Sleep, then start the next round."""

    seconds: float
    keeps_place_for: AttemptPlan | None = None


@dataclass(frozen=True, slots=True)
class Compress:
    room: TokenBudget


@dataclass(frozen=True, slots=True)
class RepairStep:
    """Change the request in the way that this target's refusal calls for."""

    offer: AttemptPlan
    fixes: tuple[Repair, ...]


@dataclass(frozen=True, slots=True)
class Evict:
    """Unload an idle model from this target's backend, if there is one."""

    candidate: Candidate


@dataclass(frozen=True, slots=True)
class Accept:
    """Give the client a flawed answer that it can use, as nothing better is to be had."""

    answered: Answered


@dataclass(frozen=True, slots=True)
class GiveUp:
    verdict: Verdict
    failure: Failure | None = None  # as it came, where the client is to get just that


Step = Send | Resume | Prepare | Queue | Wait | Compress | RepairStep | Evict | Accept | GiveUp


@dataclass(frozen=True, slots=True)
class Failed:
    offer: AttemptPlan
    verdict: Verdict
    now: float
    failure: Failure | None = None  # as it came
    delivered: Delivered | None = None  # None where the request was never sent
    had_output: bool = False
    cannot_continue: bool = False
    crowded: bool = False  # other requests shared the cache that ran out
    usable: Answered | None = None  # the flawed answer, where the client could use it
    cure: tuple[Repair, ...] = ()  # the repairs that this refusal calls for
    is_unexplained: bool = False  # it is called a bad request, and names nothing in it


@dataclass(frozen=True, slots=True)
class Prepared:
    step: Prepare
    token_ratio: float | None = None  # what a measure found


@dataclass(frozen=True, slots=True)
class Queued:
    seconds: float
    ends_round: bool = False


@dataclass(frozen=True, slots=True)
class Waited:
    pass


@dataclass(frozen=True, slots=True)
class Compressed:
    short: CompressedHistory | None  # None where nothing more could go
    seconds: float = 0


@dataclass(frozen=True, slots=True)
class RepairNoted:
    step: RepairStep


@dataclass(frozen=True, slots=True)
class Evicted:
    candidate: Candidate
    made_room: bool


@dataclass(frozen=True, slots=True)
class Recalled:
    """An earlier turn was shortened, and so this one can be. It comes before the first step."""

    short: CompressedHistory


@dataclass(frozen=True, slots=True)
class Reconfigured:
    """The config was edited. It comes between two steps."""

    retry: RetryConfig
    overflow_to_fallback: bool
    may_compress: bool
    edited_backends: frozenset[str]


StepResult = Failed | Prepared | Queued | Waited | Compressed | RepairNoted | Evicted | Recalled | Reconfigured
