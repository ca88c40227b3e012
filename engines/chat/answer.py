"""An answer in no client's dialect: the deltas that flow, and the whole that they make."""

import secrets
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from engines.chat.json import Json, count, section

CONTENT = "content"
CALL = "tool_calls"  # the field of a fragment of a call's arguments, which is read but never sent on
NOTICE = "notice"  # the field of news beside the answer, whose `extra` has fields for the top of a chunk
CUT_SHORT = ("length", "content_filter")  # finish reasons that explain an unfinished answer


class Delta(Struct, frozen=True, gc=False):
    """One delta of real output."""

    text: str
    field: str = CONTENT  # or the backend's name for reasoning; empty where there is only `extra`
    index: int = 0  # of the choice
    logprobs: Any = None
    extra: Json | None = None  # fields of the delta that we do not know

    @property
    def is_reasoning(self) -> bool:
        return self.field not in (CONTENT, "", CALL, NOTICE)


class Choice(Struct, frozen=True, kw_only=True):
    index: int = 0
    text: str = ""
    reasoning: str = ""
    reasoning_field: str = "reasoning_content"
    tool_calls: list[Json] = field(default_factory=list)
    finish_reason: str = ""
    logprobs: Json | None = None
    message_extra: Json = field(default_factory=dict)
    extra: Json = field(default_factory=dict)  # unknown fields beside the finish reason

    @property
    def whole_calls(self) -> list[Json]:
        """After a cut the last call is left out, even if it parses: servers close the JSON that they were cut in."""
        return self.tool_calls[:-1] if self.finish_reason in CUT_SHORT else self.tool_calls

    def deltas(self) -> Iterator[Delta]:
        if self.reasoning:
            yield Delta(self.reasoning, self.reasoning_field, self.index)
        if self.text or self.message_extra:
            yield Delta(self.text, CONTENT, self.index, self.logprobs, self.message_extra)

    def call_deltas(self) -> Iterator[Delta]:
        return (Delta(call["function"]["arguments"], CALL, self.index) for call in self.tool_calls)


class Answer(Struct, frozen=True):
    choices: list[Choice]
    usage: Json | None = None
    extra: Json = field(default_factory=dict)  # unknown top-level fields, such as timings
    original: Json | None = None  # the backend's reply, where it came in one piece

    @property
    def said(self) -> str:
        """All that the model wrote."""
        return "\n".join(delta.text for choice in self.choices for delta in (*choice.deltas(), *choice.call_deltas()))

    def tokens(self, kind: str) -> int | None:
        return count((self.usage or {}).get(kind))

    @property
    def output_tokens(self) -> int:
        return self.tokens("completion_tokens") or 0

    def with_more_tokens(self, prompt: int = 0, completion: int = 0) -> "Answer":
        """The same answer with its usage corrected. Either amount may be negative."""
        if self.usage is None:
            return self
        prompt = max(0, prompt + (self.tokens("prompt_tokens") or 0))
        completion += self.output_tokens
        usage: Json = self.usage | {"prompt_tokens": prompt, "completion_tokens": completion}
        usage["total_tokens"] = prompt + completion
        if self.cached_tokens > prompt:
            usage["prompt_tokens_details"] = usage["prompt_tokens_details"] | {"cached_tokens": prompt}
        return replace(self, usage=usage)

    def seconds(self, kind: str) -> float | None:
        """Of `prompt_ms` or `predicted_ms`, where the engine tells its timings."""
        told = section(self.extra, "timings").get(kind)
        return told / 1000 if type(told) in (int, float) and isinstance(told, int | float) and 0 < told < 1e9 else None

    @property
    def cached_tokens(self) -> int:
        cached = count(section(self.usage or {}, "prompt_tokens_details").get("cached_tokens"))
        return min(cached or 0, self.tokens("prompt_tokens") or 0)


class Relayed(Struct, frozen=True):
    """A whole reply that goes to the client as bytes: vectors, ranks or audio."""

    body: bytes
    content_type: str = "application/json"
    was_recoded: bool = False  # its vectors came in another encoding than was asked for


class Delivered(Struct, frozen=True, kw_only=True):
    """What the client has of an answer that is not whole yet."""

    started: bool = False  # some output has been sent
    is_exact: bool = True  # it ends at a place that an answer can be continued from
    needs_only_calls: bool = False  # the text, with `next_text`, is whole
    text: str = ""
    without_loops: str | None = None  # the text, where repeats in it would set the model off again
    reasoning: str = ""
    next_text: str = ""  # how the broken attempt went on from there, which was held back
    tokens: int = 0  # about how many the text and the reasoning are

    @property
    def to_continue(self) -> str:
        """The text that the next attempt must go on from, if any."""
        return "" if self.needs_only_calls else self.without_loops or self.text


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


def joined(deltas: Iterable[Delta]) -> str:
    return "".join([delta.text for delta in deltas])
