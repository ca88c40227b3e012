"""All the guards of one attempt."""

from collections.abc import Iterable

from msgspec.structs import replace

from app.output.guards.base import Ending, Guard, InvalidAnswer
from app.output.guards.calls import CallGuard
from app.output.guards.empty import EmptyGuard
from app.output.guards.garbage import GarbageGuard
from app.output.guards.json_format import JsonGuard
from app.output.guards.loop import LoopGuard
from app.output.guards.text_calls import TextCallGuard
from engines.chat.answer import Answer, Choice, Delta
from engines.chat.request import Request

# In the order in which pieces pass them. Each reads the answer as those before it have left it.
GUARDS: tuple[type[Guard], ...] = (GarbageGuard, LoopGuard, TextCallGuard, JsonGuard, EmptyGuard, CallGuard)


class Guards:
    def __init__(self, request: Request, delivered: str = "") -> None:
        self._request, self._delivered = request, delivered
        self._kinds = [kind for kind in GUARDS if kind.applies_to(request)] if request.is_guarded else []
        self._chains: dict[int, list[Guard]] = {}  # by choice

    def take(self, pieces: list[Delta]) -> list[Delta]:
        ready = []
        for piece in pieces:
            passing = [piece]
            for guard in self._chains.get(piece.index) or self._chain(piece.index):
                if not (passing := guard.take(passing)):
                    break
            ready += passing
        return ready

    def take_arguments(self, fragments: Iterable[tuple[int, str]]) -> None:
        for index, fragment in fragments:
            for guard in self._chain(index):
                guard.take_arguments(fragment)

    def finish(self, answer: Answer) -> tuple[list[Delta], Answer, InvalidAnswer | None]:
        """The pieces that were still held, the answer as the client is to have it, and a flaw that may be borne."""
        endings = [self._finish(choice) for choice in answer.choices]
        if (choices := [ending.choice for ending in endings]) != answer.choices:
            answer = replace(answer, choices=choices, original=None)
        flaw = next((ending.flaw for ending in endings if ending.flaw), None)
        return [piece for ending in endings for piece in ending.pieces], answer, flaw

    def _finish(self, choice: Choice) -> Ending:
        pieces: list[Delta] = []
        flaw = None
        for guard in self._chain(choice.index):
            passed = guard.take(pieces)
            held, choice, its_flaw = guard.finish(choice)
            pieces, flaw = passed + held, flaw or its_flaw
        return Ending(pieces, choice, flaw)

    def _chain(self, index: int) -> list[Guard]:
        if index not in self._chains:
            self._chains[index] = [kind(self._request, self._delivered) for kind in self._kinds]
        return self._chains[index]
