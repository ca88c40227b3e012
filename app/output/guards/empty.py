"""Finds a turn with no text and no call, which stops an agent in mid-task."""

from app.output.guards.base import Ending, Guard, InvalidAnswer
from classifier import Fault
from engines.chat.answer import CUT_SHORT, Choice, Delta
from engines.chat.request import Request

OTHER_OUTPUT = ("refusal", "audio", "function_call", "images")


class EmptyGuard(Guard):
    """Opening whitespace is held, so that the client has no text if the turn must be asked for again."""

    def __init__(self, request: Request, delivered: str = "") -> None:
        super().__init__(request, delivered)
        self._has_output = bool(delivered)
        self._held: list[Delta] = []

    @staticmethod
    def applies_to(request: Request) -> bool:
        return not request.prefill  # the client's own beginning may be the whole answer

    def take(self, pieces: list[Delta]) -> list[Delta]:
        if self._has_output:
            return pieces
        ready = []
        for piece in pieces:
            has_text = not piece.is_reasoning and bool(piece.text.strip())
            self._has_output |= has_text or any(map((piece.extra or {}).get, OTHER_OUTPUT))
            if piece.is_reasoning and not self._has_output:
                ready.append(piece)
            else:
                self._held.append(piece)
        if self._has_output:
            ready, self._held = ready + self._held, []
        return ready

    def finish(self, choice: Choice) -> Ending:
        if self._has_output or choice.tool_calls or choice.finish_reason in CUT_SHORT:
            return Ending(self._held, choice)
        what = "only reasoning" if choice.reasoning.strip() else "nothing in it"
        return Ending(self._held, choice, InvalidAnswer(Fault.EMPTY, f"the answer has {what}"))
