"""A shortened history, as a replacement for its first messages. No I/O.

`CompactionOrigin` and `Compaction` are stored: their fields keep their names, and a new one needs a default.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import Annotated

import msgspec

from app.rewrite import fingerprint
from app.rewrite.prefix import added_before
from app.rewrite.recall import Recall
from engines.chat.messages import Message, calls_of, known_role, text_of
from engines.chat.request import Request
from engines.chat.roles import disorder, in_order, opening_instructions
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
    digest: str = ""  # what its prose is, as a `Digest`. Empty where the engine did not say


class Compaction(msgspec.Struct, frozen=True, kw_only=True):
    replacement: list[Message]  # for the first `covers` messages
    covers: Annotated[int, msgspec.Meta(ge=1)]
    question: int  # the place of the user's latest message, which alone was sure to be kept
    made: CompactionOrigin
    # The prefix that is known not to fit. It can be longer than `covers`, when a paste at the end was the cause.
    overflow_length: Annotated[int, msgspec.Meta(ge=0)] = 0
    overflow_link: str = ""
    overflow_tools: Annotated[float, msgspec.Meta(ge=0)] = 0  # the estimated tokens of the tools beside that prefix
    overflow_instructions: Annotated[float, msgspec.Meta(ge=0)] = 0  # and of its system prompt
    # The replacement opens with the client's system prompt as it came, so a later one can take its place.
    has_plain_instructions: bool = False
    instructions: str = ""  # a digest of that prompt. It is empty where the key's own hash covers it

    @classmethod
    def of(cls, whole: list[Message], short: list[Message], made: CompactionOrigin) -> "Compaction":
        """An untouched end is left out, as clients reword the question or add a reminder for one turn only."""
        reply = next((i for i in range(len(whole) - 2, 0, -1) if whole[i]["role"] == "assistant"), 0)
        tail = in_marked_order([SOME_QUESTION, *whole[reply:]])[1:] if reply else []
        ends = [(tail[skipped:], reply + skipped) for skipped in ((0,) if calls_of(whole[reply]) else (0, 1))]
        kept, covers = next((end for end in ends if end[0] and short[-len(end[0]) :] == end[0]), ([], len(whole)))
        return cls(
            replacement=short[: len(short) - len(kept)],
            covers=covers,
            question=question_in(whole),
            made=made,
            has_plain_instructions=short[: opening_instructions(short)] == instructions_of(whole),
            instructions=digest_of_instructions(whole),
        )

    def applied_to(self, messages: list[Message]) -> list[Message]:
        return in_marked_order(self.unordered(messages))

    def unordered(self, messages: list[Message]) -> list[Message]:
        """For an engine: merging neighbours would make a long message part of the question that follows it."""
        if not self.has_plain_instructions:
            return self.replacement + messages[self.covers :]
        turns = self.replacement[opening_instructions(self.replacement) :]
        return instructions_of(messages) + turns + messages[self.covers :]

    def suits(self, messages: list[Message], window: int) -> bool:
        """One that was made for a much smaller window would lose more than it must."""
        question = question_in(messages)
        # A replacement may be the system prompt alone, which is a history only once a question follows.
        is_sound = not disorder(self.replacement) or not disorder([*self.replacement, SOME_QUESTION])
        keeps_question = question >= self.covers or question == self.question
        fragments = added_before(self.covers, messages)  # hashes ignore them, so the replacement's may be older
        keeps_fragments = not fragments or any(fragments in text_of(message) for message in self.replacement)
        keeps_instructions = self.has_plain_instructions or self.instructions in ("", digest_of_instructions(messages))
        keeps_all = keeps_question and keeps_fragments and keeps_instructions
        return is_sound and keeps_all and window <= MUCH_LARGER * self.made.window


def instructions_of(messages: list[Message]) -> list[Message]:
    """The system prompt, as one message in strict order, or none."""
    return in_order([*messages[: opening_instructions(messages)], SOME_QUESTION])[:-1]


def digest_of_instructions(messages: list[Message]) -> str:
    return fingerprint.chain("", messages[: opening_instructions(messages)])[-1] or "none"


def question_in(messages: list[Message]) -> int:
    return next((i for i in reversed(range(len(messages))) if messages[i]["role"] == "user"), -1)


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class CompressedHistory:
    """One request's history, with a compaction applied."""

    messages: list[Message]
    estimated_tokens: float  # of the prompt, with what is recalled
    compaction: Compaction
    proves_overflow: bool  # the whole prompt holds all of one that did not fit
    lost: dict[int, str]  # the role of each message that is not sent word for word, by its place
    recall: Recall = field(default_factory=lambda: Recall({}))
    recalled: list[int] = field(default_factory=list)  # the places of the messages that are quoted

    @classmethod
    def of(cls, request: Request, compaction: Compaction, *, proves_overflow: bool) -> "CompressedHistory":
        messages = compaction.applied_to(request.messages)
        covered = request.messages[: compaction.covers]
        return cls(
            messages=messages,
            estimated_tokens=request.with_messages(messages).estimated_tokens,
            compaction=compaction,
            proves_overflow=proves_overflow,
            lost=_lost(covered, compaction.unordered(covered)),
        )


def _lost(whole: list[Message], short: list[Message]) -> dict[int, str]:
    """Of equal messages, the oldest count as the lost ones."""
    kept = Counter((known_role(message), text_of(message)) for message in short)
    lost = {}
    for place in reversed(range(len(whole))):
        said = known_role(whole[place]), text_of(whole[place])
        if kept.get(said):
            kept[said] -= 1
        else:
            lost[place] = said[0]
    return dict(reversed(lost.items()))
