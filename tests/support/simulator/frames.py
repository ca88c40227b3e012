"""The JSON of chat and text completions, whole and in chunks."""

import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field

from tests.support.simulator.answer import Generation, tokenize
from tests.support.simulator.state import Json


def deltas(generation: Generation, *, tokens_per_delta: int, whole_calls: bool) -> Iterator[Json]:
    for name, tokens in (("reasoning_content", generation.reasoning), ("content", generation.content)):
        for start in range(0, len(tokens), tokens_per_delta):
            yield {name: "".join(tokens[start : start + tokens_per_delta])}
    for index, call in enumerate(generation.tool_calls):
        yield {"tool_calls": [{"index": index, **call.as_json(call.arguments if whole_calls else "")}]}
        for piece in [] if whole_calls else tokenize(call.arguments):
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}


@dataclass
class Frames:
    model: str
    chat: bool
    choices: int = 1
    id: str = field(default_factory=lambda: f"chatcmpl-{uuid.uuid4().hex[:12]}")

    def chunk(self, delta: Json, finish_reason: str | None = None) -> Json:
        output = {"delta": delta} if self.chat else {"text": delta.get("content") or ""}
        return self._envelope("chat.completion.chunk", {**output, "finish_reason": finish_reason})

    def whole(self, generation: Generation, content: str) -> Json:
        message: Json = {"role": "assistant", "content": content}
        if generation.reasoning:
            message["reasoning_content"] = "".join(generation.reasoning)
        if generation.tool_calls:
            message["tool_calls"] = [call.as_json(call.arguments) for call in generation.tool_calls]
        output: Json = {"message": message} if self.chat else {"text": content}
        return self._envelope("chat.completion", {**output, "finish_reason": generation.finish_reason})

    def _envelope(self, chat_object: str, choice: Json) -> Json:
        return {
            "id": self.id,
            "object": chat_object if self.chat else "text_completion",
            "created": int(time.time()),
            "model": self.model,
            "choices": [{"index": index, **choice} for index in range(self.choices)],
        }
