"""What every stage provides. One of each is made for each choice of each attempt.

- A false alarm is worse than a miss.
- Text under suspicion is held back, and released byte for byte if it proves honest. Ordinary text is not held.
- What the client gets does not depend on how the answer was split into deltas.
- The work is linear in the answer.
"""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field
from enum import StrEnum
from typing import NamedTuple

import msgspec

from classifier import Failure, Fault, UpstreamError
from engines.chat.answer import Choice, Delivered, Delta
from engines.chat.complaint import Complaint
from engines.chat.request import Request
from engines.inference.wire.contract import Wire
from engines.inference.wire.openai import OpenAIWire


class Mending(StrEnum):
    """Public, in x-failwise-mended."""

    REASONING = "reasoning"
    END_OF_TURN = "end_of_turn"
    CALL_NAME = "call_name"
    ARGUMENTS = "arguments"
    EXTRA_CALL = "extra_call"
    JSON = "json"
    FINISH_REASON = "finish_reason"
    ENCODING = "encoding"


class InvalidAnswer(UpstreamError):
    """What is wrong with an answer. The description is logged, so it never quotes the answer or the request."""

    def __init__(
        self,
        fault: Fault,
        description: str,
        *,
        complaint: Complaint | None = None,
        spoils_text: bool = False,
        is_usable: bool = False,
        call_text: str = "",
        period: int = 0,
    ) -> None:
        super().__init__(Failure(body=description, fault=fault))
        self.complaint = complaint  # where the model could be told
        self.period = period  # characters in one copy, where the text is in a loop
        self.spoils_text = spoils_text  # text that this attempt has sent is part of it, and must not be continued
        self.is_usable = is_usable  # worth another sample, though the client gets this one if none does better
        self.call_text = call_text  # the end of the text, where that is the bad call. A better call replaces it


@dataclass(frozen=True, slots=True)
class StageContext:
    """What the stages know of one attempt."""

    request: Request  # as the client asked, under the model's settings. No repair changes what an answer must meet
    _: KW_ONLY
    wire: Wire = field(default_factory=OpenAIWire)
    delivered: Delivered = field(default_factory=Delivered)  # by earlier attempts
    text_before: str | None = None  # by an attempt whose call this one corrects
    continues: bool = False  # this model goes on from an answer that has begun
    resumes: bool = False  # another attempt may follow this one, even after output
    continuable: bool = False  # and some target may be able to continue its text
    holds_all: bool = False  # nothing goes to the client until the answer is whole
    as_sent: Request | None = None  # where that differs
    window: int | None = None
    least_prompt: int | None = None  # tokens, where a prompt may be cut in silence. 0 where nothing is known
    mended: list[str] = field(default_factory=list)  # the stages add to it, and the reply's headers read it

    def note_mending(self, mending: Mending) -> None:
        if mending not in self.mended:
            self.mended.append(mending)

    def prompt_holds(self, marker: str) -> bool:
        """Then the answer may be about it, or may have been asked to use it."""
        return msgspec.json.encode(marker)[1:-1] in msgspec.json.encode(self.request.body)

    @property
    def sent(self) -> Request:
        return self.as_sent or self.request


class Ending(NamedTuple):
    deltas: list[Delta]  # those that were still held
    choice: Choice
    invalid: InvalidAnswer | None = None


class Stage:
    """Its methods may raise InvalidAnswer, for what the client must not get."""

    is_transparent = False  # it has nothing more to see or to hold, so deltas may skip it
    stops_the_box = False  # the answer is whole, and the box is still writing

    def __init__(self, context: StageContext) -> None:
        self._context = context
        self._request = context.request

    @staticmethod
    def applies_to(context: StageContext) -> bool:
        return context.request.is_guarded

    def feed(self, deltas: list[Delta]) -> list[Delta]:
        """Gives those that may go on now."""
        return deltas

    def feed_call(self, fragment: str) -> None:
        """Sees part of a call's arguments. Calls themselves are held by the wire, and come whole to `finish`."""

    def finish(self, choice: Choice) -> Ending:
        """The choice has the calls and the finish reason. Its text is not settled until the stage `Assembly`."""
        return Ending([], choice)


def gravest(found: Iterable[InvalidAnswer | None]) -> InvalidAnswer | None:
    return min(filter(None, found), key=lambda invalid: invalid.is_usable, default=None)
