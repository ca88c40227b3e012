"""Finds a turn with no text and no call, which stops an agent in mid-task."""

from app.output.stage import Ending, InvalidAnswer, Stage, StageContext
from classifier import Fault
from engines.chat.answer import CUT_SHORT, Choice, Delta

OTHER_OUTPUT = ("refusal", "audio", "function_call", "images")


class EmptyGuard(Stage):
    """Opening whitespace is held, so that the client has no text if the turn must be asked for again."""

    def __init__(self, context: StageContext) -> None:
        super().__init__(context)
        self._held: list[Delta] = []

    @staticmethod
    def applies_to(context: StageContext) -> bool:
        # The client's own beginning may be the whole answer.
        return context.request.is_guarded and not (context.request.prefill or context.delivered.text)

    def feed(self, deltas: list[Delta]) -> list[Delta]:
        ready = []
        for delta in deltas:
            has_text = not delta.is_reasoning and bool(delta.text.strip())
            self.is_transparent |= has_text or any(map((delta.extra or {}).get, OTHER_OUTPUT))
            if delta.is_reasoning and not self.is_transparent:
                ready.append(delta)
            else:
                self._held.append(delta)
        if self.is_transparent:
            ready = ready + self._held
            self._held = []
        return ready

    def finish(self, choice: Choice) -> Ending:
        if self.is_transparent or choice.tool_calls or choice.finish_reason in CUT_SHORT or self._request.stops:
            return Ending(self._held, choice)
        what = "only reasoning" if choice.reasoning.strip() else "nothing in it"
        return Ending(self._held, choice, InvalidAnswer(Fault.EMPTY, f"the answer has {what}", is_usable=True))
