"""Reads an OpenAI-compatible stream: bytes in, and deltas of real output and a whole answer out."""

import io
import re
from collections.abc import Callable
from typing import Any, Literal

import msgspec

from classifier import Failure, Fault, UpstreamError
from engines.chat.answer import CALL, CONTENT, NOTICE, Answer, Choice, Delta, joined, merge
from engines.chat.json import Json
from engines.chat.messages import REASONING_FIELDS
from engines.inference.wire.contract import MAX_ANSWER, Decoder
from engines.inference.wire.error_text import may_announce_an_error, trusted_length
from engines.inference.wire.shapes import (
    ENVELOPE,
    FAILED_FINISHES,
    KNOWN_IN_CHOICE,
    MAX_CHOICES,
    ToolCalls,
    decode_completion,
    expect,
    split_message,
)
from engines.inference.wire.sse import Event, EventSplitter, LineSplitter

MAX_FRUITLESS = 8 * 2**20  # bytes in a row of keep-alives, comments or empty chunks
ORDINARY_EVENT = 8192  # bytes
MAX_SUSPECT = 2000  # deltas
ONE_TOKEN_REPEATED = re.compile(r"(.{1,32}?)\1{29}", re.DOTALL)
LONGEST_REPEATS = 1024  # characters
MAX_EXTRA_FIELDS = 32
SMALLEST_DELTA = 16  # bytes that a delta is charged beside its text, which bounds their number too


class _Text(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    content: str = ""
    reasoning_content: str = ""
    role: str = ""


class _TextChoice(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    delta: _Text
    index: Literal[0] = 0
    finish_reason: None = None
    logprobs: None = None


class _TextChunk(msgspec.Struct, gc=False):
    """Nearly every chunk: more of the first choice's text or reasoning, and nothing else."""

    choices: tuple[_TextChoice]
    usage: None = None
    error: None = None
    object: Literal["chat.completion.chunk"] = "chat.completion.chunk"


_decode_text_chunk = msgspec.json.Decoder(_TextChunk).decode


class Draft:
    """One choice, as far as it has come."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.finish_reason = ""
        self.reasoning_field = REASONING_FIELDS[0]
        self.text = io.StringIO(newline="")
        self.reasoning = io.StringIO(newline="")
        self.calls = ToolCalls()
        self.logprobs: Json = {}
        self.message_extra: Json = {}
        self.extra: Json = {}

    def finished(self) -> Choice:
        return Choice(
            index=self.index,
            text=self.text.getvalue(),
            reasoning=self.reasoning.getvalue(),
            reasoning_field=self.reasoning_field,
            tool_calls=self.calls.whole(),
            finish_reason=self.finish_reason,
            logprobs=self.logprobs or None,
            message_extra=self.message_extra,
            extra=self.extra,
        )


class StreamDecoder(Decoder):
    wanted_notices: tuple[str, ...] = ()  # fields at the top of a chunk that the client asked for

    def __init__(
        self,
        choices: int = 1,
        *,
        errors_as_text: bool = False,
        assembles: bool = True,
        skips: Callable[[Json], bool] | None = None,
        prefill_progress: re.Pattern[bytes] | None = None,
    ) -> None:
        self.failure: Failure | None = None
        self._prefill_progress = prefill_progress
        self._errors_as_text = errors_as_text
        self._assembles = assembles
        self._skips = skips
        self._choices_owed = choices
        self._events: EventSplitter | LineSplitter = EventSplitter()
        self._drafts: dict[int, Draft] = {}
        self._suspect: list[Delta] = []
        self._out: list[Delta] = []
        self._extra: Json = {}
        self._kept = self._fruitless = 0

    def _note_if_finished(self) -> None:
        has_all = len(self._drafts) >= self._choices_owed and not (self.failure and not self.failure.fault)
        self.finished = has_all and all(draft.finish_reason for draft in self._drafts.values())

    @property
    def said(self) -> str:
        return Answer([draft.finished() for draft in self._drafts.values()]).said

    def feed(self, data: bytes | None) -> list[Delta]:
        """`None` is the end of the stream. The deltas that came before a failure are still returned."""
        progress = self.progress
        if data and not progress and self._prefill_progress:
            self.prefilled = max([self.prefilled, *map(int, self._prefill_progress.findall(data))])
        try:
            if self._fruitless > MAX_FRUITLESS:
                raise UpstreamError.by(Fault.GARBLED, f"more than {MAX_FRUITLESS} bytes with no output")
            for event in self._events.close() if data is None else self._events.feed(data):
                if not self.done:
                    self._read_event(event)
        except UpstreamError as broken:
            self.done = True
            # An event that the end of the stream cut in two is a drop, not garbage.
            if data is not None or broken.failure.fault is None:
                self.failure = broken.failure
                self._note_if_finished()
        self._fruitless = self._fruitless + len(data or b"") if self.progress == progress else 0
        deltas = self._out
        self._out = []
        return deltas

    def answer(self) -> Answer:
        """Raises unless the stream was whole. A drop after the last finish reason costs only the usage."""
        if not self.finished:
            raise UpstreamError(self.failure or self._why_it_ended())
        return Answer([self._drafts[index].finished() for index in sorted(self._drafts)], self.usage, self._extra)

    def stop(self) -> None:
        self.finished = self.done = True
        for draft in self._drafts.values():
            draft.finish_reason = draft.finish_reason or "stop"

    def _why_it_ended(self) -> Failure:
        if ONE_TOKEN_REPEATED.match(self.said[:-LONGEST_REPEATS:-1]):  # Ollama then ends it, and does not say why
            return Failure(body="the stream ended after one token had come again and again", fault=Fault.LOOP)
        return Failure(body="the stream ended with no finish reason", fault=Fault.DROPPED)

    def _read_if_only_text(self, event: Event) -> bool:
        """The quick way, which builds none of the chunk's other fields."""
        if (
            event.is_error
            or self.failure
            or self.wanted_notices
            or len(event.data) > ORDINARY_EVENT
            or not (self.progress and 0 in self._drafts)
        ):
            return False
        try:
            said = _decode_text_chunk(event.data).choices[0].delta
        except (ValueError, RecursionError):
            return False
        if said.reasoning_content:
            self._screen(Delta(said.reasoning_content, REASONING_FIELDS[0]))
        if said.content:
            self._screen(Delta(said.content))
        return True

    def _read_event(self, event: Event) -> None:
        if self._read_if_only_text(event):
            return
        if event.is_error:
            raise UpstreamError(Failure(body=event.data))
        if event.data.strip() == b"[DONE]":
            self.done = True
            self._choices_owed = 1  # some servers ignore `n`
            self._note_if_finished()
            return
        chunk = self._decoded(event)
        if self._skips and not self.progress and self._skips(chunk):
            return
        if "choices" not in chunk and "usage" not in chunk and chunk.get("type") != "ping" and not self.finished:
            raise UpstreamError(Failure(body=event.data))  # it may have held output, or be an error in a bare envelope
        self._read_chunk(chunk)

    def _decoded(self, event: Event) -> Json:
        if len(event.data) > ORDINARY_EVENT:  # parts of it that are not text may be held too
            self._keep(len(event.data) - ORDINARY_EVENT)
        return decode_completion(event.data)

    def _read_chunk(self, chunk: Json) -> None:
        if told := {name: chunk[name] for name in self.wanted_notices if name in chunk}:
            self.notices = (*self.notices, Delta("", NOTICE, extra=told))
        choices = expect(chunk.get("choices"), list, "choices") or ()
        for choice in choices:
            self._read_choice(expect(choice, dict, "a choice") or {})
        if usage := chunk.get("usage"):
            self.usage = expect(usage, dict, "usage")
        if usage or (choices and choices[0] and choices[0].get("finish_reason")):
            self._extra = dict(list(self._extra.items())[:MAX_EXTRA_FIELDS]) | {
                k: v for k, v in chunk.items() if k not in ENVELOPE
            }

    def _read_choice(self, choice: Json) -> None:
        index = expect(choice.get("index"), int, "index") or 0
        draft = self._drafts.get(index) or self._new_draft(index)
        finish = expect(choice.get("finish_reason"), str, "finish_reason")
        if finish in FAILED_FINISHES:  # its text is the backend's error, not the model's
            if choice.get("error"):
                raise UpstreamError(Failure(body=msgspec.json.encode({"error": choice["error"]})))
            self.failure = Failure(body=f"the answer ended with the finish reason {finish}", fault=Fault.DROPPED)
            draft.finish_reason = ""
            self._note_if_finished()
            return
        if self.failure:
            return
        message = expect(choice.get("delta"), dict, "delta") or {CONTENT: choice.get("text")}
        deltas, calls = split_message(message, index, choice.get("logprobs"))
        for delta in deltas:
            self._screen(delta)
        if calls:
            self.progress += 1
            self._keep(draft.calls.add(calls))
            fragments = ((call.get("function") or {}).get("arguments") for call in calls)
            self._out += [Delta(fragment, CALL, index) for fragment in fragments if isinstance(fragment, str)]
        if finish:
            self._clear(len(self._suspect))
            draft.finish_reason = finish
            draft.extra = {name: value for name, value in choice.items() if name not in KNOWN_IN_CHOICE}
            self._note_if_finished()

    def _new_draft(self, index: int) -> Draft:
        if not 0 <= index < MAX_CHOICES:
            raise UpstreamError.by(Fault.GARBLED, "a choice's index is out of range")
        self._drafts[index] = Draft(index)
        self.finished = False
        return self._drafts[index]

    def _screen(self, delta: Delta) -> None:
        """Holds back whole deltas that may turn out to be the engine's error, dressed as text."""
        if not (self._suspect or (self._errors_as_text and may_announce_an_error(delta.text))):
            self._accept(delta)
            return
        self._suspect.append(delta)
        trusted = trusted_length(joined(self._suspect))
        cleared = 0
        for held in self._suspect:
            trusted -= len(held.text)
            cleared += trusted >= 0
        self._clear(cleared)
        if len(self._suspect) > MAX_SUSPECT:
            self._clear(1)

    def _clear(self, count: int) -> None:
        for delta in self._suspect[:count]:
            self._accept(delta)
        del self._suspect[:count]

    def _accept(self, delta: Delta) -> None:
        draft = self._drafts[delta.index]
        if delta.field == CONTENT:
            draft.text.write(delta.text)
        elif delta.field:
            draft.reasoning.write(delta.text)
            draft.reasoning_field = delta.field
        self._keep(len(delta.text) + SMALLEST_DELTA)
        if self._assembles and (delta.extra or delta.logprobs):
            self._assemble(draft, delta.extra, delta.logprobs)
        self.progress += 1
        self._out.append(delta)

    def _assemble(self, draft: Draft, extra: Json | None, logprobs: Any) -> None:
        self._keep(len(msgspec.json.encode([extra, logprobs])))
        merge(draft.message_extra, extra or {})
        if isinstance(logprobs, dict):
            merge(draft.logprobs, logprobs)

    def _keep(self, size: int) -> None:
        self._kept += size
        if self._kept > MAX_ANSWER:
            raise UpstreamError.by(Fault.GARBLED, f"an answer of more than {MAX_ANSWER} bytes")
