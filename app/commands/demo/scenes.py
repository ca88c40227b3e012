"""The demo's requests, and how their replies are read and judged. No I/O."""

from dataclasses import dataclass, field
from enum import Enum, auto

from engines.chat.json import Json

MODEL = "storyteller"
TEXT = (
    "The lighthouse keeper climbed the stairs at dusk, trimmed the wick, polished the great lens, "
    "and wrote in her log that the wind had turned north. Three ships passed safely before dawn."
)
READ_LOG = {"name": "read_log", "parameters": {"type": "object", "properties": {"night": {"type": "integer"}}}}


class Fault(Enum):
    MEMORY_CEILING = auto()
    CUT_STREAM = auto()
    LOOP = auto()
    CALL_AS_TEXT = auto()


@dataclass(slots=True, kw_only=True)
class Reply:
    """What a plain client got for one request."""

    status: int | None = None
    request_id: str = ""
    was_shortened: bool = False
    text: str = ""
    reasoning: str = ""
    tool: str = ""
    arguments: str = ""
    finish_reason: str = ""
    error: str = ""

    @property
    def is_whole(self) -> bool:
        return self.status == 200 and bool(self.finish_reason) and not self.error

    def add(self, body: Json) -> None:
        """Takes a whole body, or one chunk of a stream."""
        if error := body.get("error"):
            self.error = error["message"]
        for choice in body.get("choices", ()):
            output = choice.get("delta") or choice.get("message") or {}
            self.finish_reason = choice.get("finish_reason") or self.finish_reason
            self.text += output.get("content") or ""
            self.reasoning += output.get("reasoning_content") or ""
            for call in output.get("tool_calls") or ():
                self.tool += call["function"].get("name") or ""
                self.arguments += call["function"].get("arguments") or ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Scene:
    title: str
    question: str
    fault: Fault | None = None  # a faulty box meets the question with this, whoever sends it
    turns: int = 0  # of history, about 200 tokens each
    overflows: bool = False
    options: Json = field(default_factory=dict)  # more fields of the request
    tool: str = ""  # the right answer is a call to this tool, and no text
    arguments: str = ""

    def request(self, number: int) -> Json:
        """Each number opens differently, so it is a conversation of its own."""
        messages = []
        for night in range(1, self.turns + 1):
            messages.append({"role": "user", "content": f"Read me night {night} of logbook {number}."})
            messages.append({"role": "assistant", "content": " ".join([TEXT] * 4)})
        messages.append({"role": "user", "content": f"{self.question} (logbook {number})"})
        return {"model": MODEL, "messages": messages, **self.options}

    def went_better(self, direct: Reply, proxied: Reply) -> bool:
        return self._is_answered(proxied) and proxied.was_shortened == self.overflows and not self._is_answered(direct)

    def _is_answered(self, reply: Reply) -> bool:
        expected = ("" if self.tool else TEXT, self.tool, self.arguments)
        return reply.is_whole and (reply.text.rstrip(), reply.tool, reply.arguments) == expected

    def describe(self, reply: Reply) -> list[str]:
        words = reply.text.split()
        said = [f'"{" ".join(words)}"'] if words else []
        status = f"HTTP {reply.status}" if reply.status else "no reply"
        if not reply.is_whole:
            error = reply.error or "it ended with no finish reason"
            if words:
                return [f"FAILED  {status}, but after {len(words)} words {error}", *said]
            return [f"FAILED  {status}", f'"{error}"']
        if reply.tool:
            return [f"OK      {status}, a call to {reply.tool} with {reply.arguments}"]
        if not words:
            thought = reply.reasoning.strip()
            return [f"FAILED  {status}, but {len(thought.split())} words of reasoning and no answer", f'"{thought}"']
        if self.tool:
            return [f"FAILED  {status}, but there is no call to run", *said]
        return [f"OK      {status}, a whole answer of {len(words)} words"]


FAILURES = (
    Scene(
        title="The box hits its memory ceiling", question="Sum up these nights.", fault=Fault.MEMORY_CEILING, turns=10
    ),
    Scene(
        title="The stream dies in mid-answer",
        question="What did the keeper do?",
        fault=Fault.CUT_STREAM,
        options={"stream": True},
    ),
    Scene(title="The conversation really does not fit", question="Sum up the whole season.", turns=30, overflows=True),
)
BAD_ANSWERS = (
    Scene(
        title="The model thinks in a loop",
        question="Which ship was last?",
        fault=Fault.LOOP,
        options={"stream": True, "max_tokens": 300},
    ),
    Scene(
        title="A tool call arrives as text",
        question="Look up night 3.",
        fault=Fault.CALL_AS_TEXT,
        options={"tools": [{"type": "function", "function": READ_LOG}]},
        tool="read_log",
        arguments='{"night": 3}',
    ),
)
SCENES = (*FAILURES, *BAD_ANSWERS)
CALM = Scene(title="Nothing goes wrong", question="Tell me about the keeper.", turns=1, options={"stream": True})
