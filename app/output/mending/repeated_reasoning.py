"""Reasoning that a limit cut, which one engine then sends again as text."""

import io

from app.output.stage import Ending, Stage, StageContext
from engines.chat.answer import Choice, Delta, joined


class RepeatedReasoning(Stage):
    def __init__(self, context: StageContext) -> None:
        super().__init__(context)
        self._reasoning = io.StringIO(newline="")
        self._unrepeated: str | None = None  # the rest of the reasoning, once text has begun
        self._held: list[Delta] = []

    @staticmethod
    def applies_to(context: StageContext) -> bool:
        return context.wire.repeats_cut_reasoning

    def feed(self, deltas: list[Delta]) -> list[Delta]:
        for place, delta in enumerate(deltas):
            if delta.is_reasoning and not self._held:
                self._reasoning.write(delta.text)
                continue
            rest = "".join(self._reasoning.getvalue().split()) if self._unrepeated is None else self._unrepeated
            text = "".join(joined(deltas[place:]).split())
            if not (self._reasoning.tell() and rest.startswith(text)):
                self.is_transparent = True
                held = self._held
                self._held = []
                return held + deltas
            self._unrepeated = rest.removeprefix(text)
            self._held += deltas[place:]
            return deltas[:place]
        return deltas

    def finish(self, choice: Choice) -> Ending:
        return Ending([] if self._unrepeated == "" and choice.finish_reason == "length" else self._held, choice)
