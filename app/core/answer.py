"""An answer in no client's dialect: the pieces that flow, and the whole that they make."""

import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from engines.inference import Json
from engines.inference.base import count, section

CONTENT = "content"


@dataclass(slots=True)
class Piece:
    """One delta of real output."""

    text: str
    field: str = CONTENT  # or the backend's name for reasoning; empty where there is only `extra`
    index: int = 0  # of the choice
    logprobs: Any = None
    extra: Json | None = None  # fields of the delta that we do not know

    @property
    def is_reasoning(self) -> bool:
        return self.field not in (CONTENT, "")


@dataclass(slots=True)
class Choice:
    index: int = 0
    text: str = ""
    reasoning: str = ""
    reasoning_field: str = "reasoning_content"
    tool_calls: list[Json] = field(default_factory=list)
    finish_reason: str = ""
    logprobs: Json | None = None
    message_extra: Json = field(default_factory=dict)
    extra: Json = field(default_factory=dict)  # unknown fields beside the finish reason

    def pieces(self) -> Iterator[Piece]:
        if self.reasoning:
            yield Piece(self.reasoning, self.reasoning_field, self.index)
        if self.text or self.message_extra:
            yield Piece(self.text, CONTENT, self.index, self.logprobs, self.message_extra)


@dataclass(slots=True)
class Answer:
    choices: list[Choice]
    usage: Json | None = None
    extra: Json = field(default_factory=dict)  # unknown top-level fields, such as timings
    original: Json | None = None  # the backend's reply, where it came in one piece
    unsent: list[Piece] = field(default_factory=list)  # the end of the text, which a stream still owes the client

    def tokens(self, kind: str) -> int | None:
        return count((self.usage or {}).get(kind))

    def add_tokens(self, prompt: int = 0, completion: int = 0) -> None:
        if self.usage is not None:
            prompt = max(0, prompt + (self.tokens("prompt_tokens") or 0))
            completion += self.tokens("completion_tokens") or 0
            self.usage.update(prompt_tokens=prompt, completion_tokens=completion, total_tokens=prompt + completion)
            if self.cached_tokens:
                self.usage["prompt_tokens_details"]["cached_tokens"] = self.cached_tokens

    @property
    def cached_tokens(self) -> int:
        cached = count(section(self.usage or {}, "prompt_tokens_details").get("cached_tokens"))
        return min(cached or 0, self.tokens("prompt_tokens") or 0)


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


def merge(into: Json, more: Json) -> None:
    """Adds one delta's fields to those before it, as the SDKs do."""
    for name, value in more.items():
        before = into.get(name)
        if isinstance(before, list) and isinstance(value, list):
            before += value
        elif isinstance(before, str) and isinstance(value, str):
            into[name] = before + value
        elif value is not None or name not in into:
            into[name] = list(value) if isinstance(value, list) else value


def joined(pieces: Iterable[Piece]) -> str:
    return "".join([piece.text for piece in pieces])
