"""What a context engine is given, and what it must give back."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from enum import StrEnum
from typing import Protocol

from engines.chat.messages import Message
from engines.chat.size import message_tokens

SUMMARY_TASK = "compression"  # the built-in auxiliary task


class Digest(StrEnum):
    """What stands for the folded turns. All but the first two are excerpts, for that reason. The names are public."""

    SUMMARY = "summary"
    PARTLY_SUMMARY = "partly_summary"
    TRIM = "trim"
    NOT_NEEDED = "not_needed"
    NO_ROOM = "no_room"
    CALL_FAILED = "call_failed"
    TIMED_OUT = "timed_out"
    UNUSABLE = "unusable"
    UNRELATED = "unrelated"


@dataclass(frozen=True, slots=True)
class Job:
    """One request to shorten a history. Plugins may rely on `budget`, `count` and `run_task`."""

    budget: int  # tokens that the messages may take, as `count` counts them
    token_ratio: float  # the model's real tokens for each estimated one
    run_task: Callable[[str, list[Message]], Awaitable[str]]
    _: KW_ONLY
    task_room: int = 0  # the summariser's window, as `count` counts
    # Puts an instruction after this message of the history, to a box that has cached it. Empty where none has.
    ask_after: Callable[[Message, str], Awaitable[str]] | None = None
    report: Callable[[Digest], None] = lambda digest: None  # it is called where turns were folded

    def count(self, messages: Iterable[Message]) -> int:
        """Additive: the count of a history is the sum of its messages' counts."""
        return sum(int(message_tokens(message) * self.token_ratio) + 1 for message in messages)


class ContextEngine(Protocol):
    name: str

    async def compress(self, messages: list[Message], job: Job) -> list[Message]:
        """A shorter history that passes a strict chat template. `messages` is left as it is."""
