"""The interface of a guard. One is made for each choice of each attempt.

- A false alarm is worse than a miss.
- Text under suspicion is held back, and released byte for byte if it proves honest. Ordinary text is not held.
- What the client gets does not depend on how the answer was split into pieces.
- The work is linear in the answer.
"""

from typing import NamedTuple

from classifier import Failure, Fault, UpstreamError
from engines.chat.answer import Choice, Delta
from engines.chat.request import Request


class InvalidAnswer(UpstreamError):
    """What is wrong with an answer. The description is logged, so it never quotes the answer or the request."""

    def __init__(self, fault: Fault, description: str, spoils_text: bool = False) -> None:
        """With `spoils_text`, text that the client already has is part of the flaw, and must not be continued."""
        super().__init__(Failure(body=description, fault=fault))
        self.spoils_text = spoils_text


class Ending(NamedTuple):
    pieces: list[Delta]  # those that were still held, and are to be sent
    choice: Choice  # as the client is to have it
    flaw: InvalidAnswer | None = None  # worth another sample, though the client gets this one if none does better


class Guard:
    """`take`, `take_arguments` and `finish` raise Flaw for what the client must not get."""

    def __init__(self, request: Request, delivered: str = "") -> None:
        """`delivered` is the text that the client has from earlier attempts, which this one continues."""
        self._request, self._delivered = request, delivered

    @staticmethod
    def applies_to(request: Request) -> bool:
        return True

    def take(self, pieces: list[Delta]) -> list[Delta]:
        """Gives those that may go on now."""
        return pieces

    def take_arguments(self, fragment: str) -> None:
        """Of a tool call. Calls are held elsewhere until the answer is whole."""

    def finish(self, choice: Choice) -> Ending:
        """`choice.text` is the whole text: `delivered`, and all that `take` was given."""
        return Ending([], choice)
