"""A shortened history, as a replacement for its first messages. No I/O.

`CompactionOrigin` and `Compaction` are stored: their fields keep their names, and a new one needs a default.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Annotated

import msgspec

from app.rewrite.prefix import added_before
from engines.chat.messages import Message, calls_of, known_role, text_of
from engines.chat.request import Request
from engines.chat.roles import disorder
from engines.context.units import in_marked_order

MIN_OUTPUT = 1024  # tokens to leave for an answer
MUCH_LARGER = 1.5
SOME_QUESTION = {"role": "user", "content": "?"}


@dataclass(frozen=True, slots=True, kw_only=True)
class TokenBudget:
    """What a history must fit into."""

    route: str
    window: int
    window_is_guessed: bool
    token_ratio: float  # that model's tokens for each estimated one
    reserved: int = 0  # tokens that the answer is known to need


class CompactionOrigin(msgspec.Struct, frozen=True, kw_only=True):
    """What a compaction was made by, and for."""

    engine: str
    route: str
    window: Annotated[int, msgspec.Meta(ge=0, le=2**53)]
    window_is_guessed: bool
    token_ratio: Annotated[float, msgspec.Meta(gt=0, lt=1e6)] = msgspec.field(name="scale")


class Compaction(msgspec.Struct, frozen=True, kw_only=True):
    replacement: list[Message]  # for the first `covers` messages
    covers: Annotated[int, msgspec.Meta(ge=1)]
    question: int  # the place of the user's latest message, which alone was sure to be kept
    made: CompactionOrigin
    # The prefix that is known not to fit. It can be longer than `covers`, when a paste at the end was the cause.
    overflow_length: Annotated[int, msgspec.Meta(ge=0)] = 0
    overflow_link: str = ""
    overflow_tools: Annotated[float, msgspec.Meta(ge=0)] = 0  # the estimated tokens of the tools beside that prefix

    @classmethod
    def of(cls, whole: list[Message], short: list[Message], made: CompactionOrigin) -> "Compaction":
        """An untouched end is left out, as clients reword the question or add a reminder for one turn only."""
        reply = next((i for i in range(len(whole) - 2, 0, -1) if whole[i]["role"] == "assistant"), 0)
        tail = in_marked_order([SOME_QUESTION, *whole[reply:]])[1:] if reply else []
        for skipped in (0,) if calls_of(whole[reply]) else (0, 1):
            kept = tail[skipped:]
            if kept and short[-len(kept) :] == kept:
                return cls(
                    replacement=short[: -len(kept)], covers=reply + skipped, question=_question(whole), made=made
                )
        return cls(replacement=short, covers=len(whole), question=_question(whole), made=made)

    def applied_to(self, messages: list[Message]) -> list[Message]:
        return in_marked_order(self.unordered(messages))

    def unordered(self, messages: list[Message]) -> list[Message]:
        """For an engine: merging neighbours would make a long message part of the question that follows it."""
        return self.replacement + messages[self.covers :]

    def suits(self, messages: list[Message], window: int) -> bool:
        """One that was made for a much smaller window would lose more than it must."""
        question = _question(messages)
        # A replacement may be the system prompt alone, which is a history only once a question follows.
        is_sound = not disorder(self.replacement) or not disorder([*self.replacement, SOME_QUESTION])
        keeps_question = question >= self.covers or question == self.question
        fragments = added_before(self.covers, messages)  # hashes ignore them, so the replacement's may be older
        keeps_fragments = not fragments or any(fragments in text_of(message) for message in self.replacement)
        return is_sound and keeps_question and keeps_fragments and window <= MUCH_LARGER * self.made.window


def _question(messages: list[Message]) -> int:
    return next((i for i in reversed(range(len(messages))) if messages[i]["role"] == "user"), -1)


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class CompressedHistory:
    """One request's history, with a compaction applied."""

    messages: list[Message]
    estimated_tokens: float  # of the prompt
    compaction: Compaction
    proves_overflow: bool  # the whole prompt holds all of one that did not fit
    lost: dict[str, int]  # by role, the messages that are not sent word for word

    @classmethod
    def of(cls, request: Request, compaction: Compaction, *, proves_overflow: bool) -> "CompressedHistory":
        messages = compaction.applied_to(request.messages)
        gone = _tally(request.messages[: compaction.covers]) - _tally(compaction.replacement)
        return cls(
            messages=messages,
            estimated_tokens=request.with_messages(messages).estimated_tokens,
            compaction=compaction,
            proves_overflow=proves_overflow,
            lost=dict(Counter(role for role, _ in gone.elements())),
        )


def _tally(messages: list[Message]) -> Counter[tuple[str, str]]:
    return Counter((known_role(message), text_of(message)) for message in messages)
