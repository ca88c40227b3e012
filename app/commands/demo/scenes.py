"""The demo's requests, and what counts as doing better. No I/O."""

import json
from dataclasses import dataclass, field

from app.commands.demo.heard import Heard
from app.simulator import TEXT, Answer, Cut, Fault, LeakedCall, Loop, MemoryRefusal, ToolCall
from engines.chat.json import Json


@dataclass(frozen=True, slots=True)
class Scene:
    title: str
    question: str  # the first box meets this question with the fault, whoever sends it
    fault: Fault | None = None
    turns: int = 0  # of history, about 200 tokens each
    stream: bool = False
    overflows: bool = False
    options: Json = field(default_factory=dict)  # more fields of the request
    answer: Answer = field(default_factory=Answer)  # what a box says when nothing goes wrong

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
        return self._is_answered(through) and through.was_shortened == self.overflows and not self._is_answered(direct)

    def _is_answered(self, heard: Heard) -> bool:
        calls = self.answer.tool_calls
        has_calls = heard.calls == [call.name for call in calls] and heard.arguments == "".join(
            call.arguments for call in calls
        )
        return heard.is_whole and heard.text.rstrip() == self.answer.text and has_calls


READ_LOG = {"name": "read_log", "parameters": {"type": "object", "properties": {"night": {"type": "integer"}}}}
FAILURES = (
    Scene("The box hits its memory ceiling", "Sum up these nights.", MemoryRefusal(), turns=10),
    Scene("The stream dies in mid-answer", "What did the keeper do?", Cut(after=4), stream=True),
    Scene("The conversation really does not fit", "Sum up the whole season.", turns=30, overflows=True),
)
BAD_ANSWERS = (
    Scene(
        "The model thinks in a loop",
        "Which ship was last?",
        Loop("reasoning"),
        stream=True,
        options={"max_tokens": 300},
    ),
    Scene(
        "A tool call arrives as text",
        "Look up night 3.",
        LeakedCall(),
        options={"tools": [{"type": "function", "function": READ_LOG}]},
        answer=Answer("", tool_calls=[ToolCall("read_log", json.dumps({"night": 3}))]),
    ),
)
SCENES = (*FAILURES, *BAD_ANSWERS)
CALM = Scene("Nothing goes wrong", "Tell me about the keeper.", turns=1, stream=True)
