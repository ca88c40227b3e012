"""The demo's requests, and what counts as doing better. No I/O."""

from dataclasses import dataclass

from app.commands.demo.heard import Heard
from app.simulator import TEXT, Cut, Fault, MemoryRefusal
from engines.inference import Json


@dataclass(frozen=True, slots=True)
class Scene:
    title: str
    question: str  # the first box meets this question with the fault, whoever sends it
    fault: Fault | None = None
    turns: int = 0  # of history, about 200 tokens each
    stream: bool = False
    overflows: bool = False

    def messages(self, take: int) -> list[Json]:
        """Each take opens differently, so it is a conversation of its own."""
        history = []
        for night in range(1, self.turns + 1):
            history.append({"role": "user", "content": f"Read me night {night} of logbook {take}."})
            history.append({"role": "assistant", "content": " ".join([TEXT] * 4)})
        return [*history, {"role": "user", "content": f"{self.question} (logbook {take})"}]

    def is_asked_in(self, messages: list[Json]) -> bool:
        return bool(messages) and str(messages[-1].get("content")).startswith(self.question)

    def went_better(self, direct: Heard, through: Heard) -> bool:
        is_right = through.is_whole and through.text == TEXT and through.was_shortened == self.overflows
        return is_right and not direct.is_whole


SCENES = (
    Scene("The box hits its memory ceiling", "Sum up these nights.", MemoryRefusal(), turns=10),
    Scene("The stream dies in mid-answer", "What did the keeper do?", Cut(after=4), stream=True),
    Scene("The conversation really does not fit", "Sum up the whole season.", turns=30, overflows=True),
)
CALM = Scene("Nothing goes wrong", "Tell me about the keeper.", turns=1, stream=True)
