"""What the simulated model says, and how a request's limits cut it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from tests.support.simulator.state import Json

TEXT = (
    "The lighthouse keeper climbed the stairs at dusk, trimmed the wick, polished the great lens, "
    "and wrote in her log that the wind had turned north. Three ships passed safely before dawn."
)
# A word with the space before it; long words and text without spaces take several tokens.
_TOKEN = re.compile(r"\s*\S{1,12}|\s+")


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: str
    id: str = "call_1"

    def as_json(self, arguments: str) -> Json:
        return {"id": self.id, "type": "function", "function": {"name": self.name, "arguments": arguments}}


@dataclass(frozen=True)
class Answer:
    text: str | Sequence[str] = TEXT  # a list gives the tokens themselves
    reasoning: str = ""
    tool_calls: Sequence[ToolCall] = ()
    extra: Json = field(default_factory=dict)  # top-level fields of the reply, or of a stream's finishing chunk


@dataclass(frozen=True)
class Generation:
    """The tokens that one request gets."""

    reasoning: list[str]
    content: list[str]
    tool_calls: Sequence[ToolCall]
    finish_reason: str

    @property
    def tokens(self) -> int:
        return len(self.reasoning) + len(self.content) + sum(len(tokenize(c.arguments)) for c in self.tool_calls)


def tokenize(text: str | Sequence[str]) -> list[str]:
    return _TOKEN.findall(text) if isinstance(text, str) else list(text)


def generate(answer: Answer, *, prefix: str, budget: int, stops: Sequence[str]) -> Generation:
    reasoning = [] if prefix else tokenize(answer.reasoning)
    content = tokenize(answer.text)
    if "".join(content).startswith(prefix):
        content = _between(content, len(prefix), None)
    text = "".join(content)
    content = _between(content, 0, min((text.index(stop) for stop in stops if stop in text), default=None))
    if len(reasoning) + len(content) > budget:
        return Generation(reasoning[:budget], content[: max(0, budget - len(reasoning))], (), "length")
    return Generation(reasoning, content, answer.tool_calls, "tool_calls" if answer.tool_calls else "stop")


def _between(tokens: list[str], start: int, end: int | None) -> list[str]:
    """The characters from start to end, still split where the tokens were."""
    kept, offset = [], 0
    for token in tokens:
        kept.append(token[max(0, start - offset) : None if end is None else max(0, end - offset)])
        offset += len(token)
    return [token for token in kept if token]
