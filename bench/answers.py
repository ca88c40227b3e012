"""Each request carries a mark, and every word of its answer repeats it. So any reply can be judged by itself."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import count
from typing import Any

from tests.support.simulator import Answer, ToolCall, vector

Json = dict[str, Any]
CHAT, MESSAGES, RESPONSES, EMBEDDINGS = "/v1/chat/completions", "/v1/messages", "/v1/responses", "/v1/embeddings"
OLLAMA = "/api/chat"
MODEL = "m"
TOKENS, LONG_TOKENS, REASONING_TOKENS = 40, 1000, 12
TOOL = "record"
SCHEMA = {"type": "object", "properties": {"words": {"type": "string"}}, "required": ["words"]}
TOOLS = [{"type": "function", "function": {"name": TOOL, "parameters": SCHEMA}}]
MOST_REPEATS = 10  # of a loop, that a stream may have been sent before it was seen
TEXT_LOOP = " Roundabout sentences continue indefinitely."  # no answer, and no other fault, has its first word
_ASKED = re.compile(r"Answer for ([a-z]\d{7})")
_MARK = re.compile(r"([a-z]\d{7})\.\d\d")
_numbers = count(1)


class Kind(StrEnum):
    """A mark's first letter tells what its answer has."""

    TEXT = "q"
    LONG = "l"
    REASONING = "r"  # and then text
    CALL = "c"  # after text


class Outcome(StrEnum):
    WHOLE = "whole"
    FAILED = "failed"  # and the client was told so
    STOPPED = "stopped"  # its stream had text of a loop, and no box went on from it
    BROKEN = "broken"  # it passes for an answer, but is cut, repeated or unreadable
    MISDELIVERED = "misdelivered"  # it has words of another request's answer
    REFUSED = "refused"  # a bad request got its 4xx
    ABANDONED = "abandoned"  # the client hung up


def new_mark(kind: Kind = Kind.TEXT) -> str:
    return f"{kind}{next(_numbers):07}"


def question(mark: str) -> str:
    return f"Answer for {mark}"


def mark_in(prompt: str) -> str:
    return str(["q0000000", *_ASKED.findall(prompt)][-1])


def text_for(mark: str) -> str:
    return _words(mark, LONG_TOKENS if mark[0] == Kind.LONG else TOKENS)


def answer_for(mark: str) -> Answer:
    reasoning = _words(mark, REASONING_TOKENS, first=50) if mark[0] == Kind.REASONING else ""
    calls = [ToolCall(TOOL, json.dumps({"words": _words(mark, 8, first=80)}))] if mark[0] == Kind.CALL else []
    return Answer(text_for(mark), reasoning, calls)


def _words(mark: str, number: int, first: int = 0) -> str:
    return " ".join(f"{mark}.{index:02}" for index in range(first, first + number))


@dataclass(frozen=True)
class Heard:
    text: str
    endings: list[str]  # each reason for stopping that was given
    reasoning: str = ""
    tools: list[str] = field(default_factory=list)  # that were called
    arguments: str = ""


def _chat(events: list[Json]) -> Heard:
    choices = [choice for event in events for choice in event["choices"]]
    parts = [choice.get("delta") or choice.get("message") or {} for choice in choices]
    calls = [call["function"] for part in parts for call in part.get("tool_calls") or []]
    endings, reasoning = _each(choices, "finish_reason"), _joined(parts, "reasoning_content")
    return Heard(_joined(parts, "content"), endings, reasoning, _each(calls, "name"), _joined(calls, "arguments"))


def _messages(events: list[Json]) -> Heard:
    parts = [part for event in events for part in (event, event.get("delta", {}), *event.get("content", []))]
    parts += _each(events, "content_block")
    arguments = _joined(parts, "partial_json") + "".join(map(json.dumps, _each(parts, "input")))
    endings, reasoning = _each(parts, "stop_reason"), _joined(parts, "thinking")
    return Heard(_joined(parts, "text"), endings, reasoning, _each(parts, "name"), arguments)


def _responses(events: list[Json]) -> Heard:
    final = events[-1].get("response", events[-1])
    items = final["output"]
    text = _joined(
        (part for item in items if item.get("type") != "reasoning" for part in item.get("content", [])), "text"
    )
    thoughts = (item.get("content") or item["summary"] for item in items if item.get("type") == "reasoning")
    reasoning = _joined((part for parts in thoughts for part in parts), "text")
    deltas = _joined((event for event in events if event.get("type") == "response.output_text.delta"), "delta")
    # Some clients show the deltas and others the final object, so a difference spoils the answer.
    text = text if final is events[-1] or deltas == text else f"{deltas}\n{text}"
    return Heard(text, [final["status"]], reasoning, _each(items, "name"), _joined(items, "arguments"))


def _ollama(events: list[Json]) -> Heard:
    parts = [event["message"] for event in events]
    calls = [call["function"] for part in parts for call in part.get("tool_calls", [])]
    arguments = "".join(map(json.dumps, _each(calls, "arguments")))
    endings = _each(events, "done_reason")
    return Heard(_joined(parts, "content"), endings, _joined(parts, "thinking"), _each(calls, "name"), arguments)


def _each(parts: Iterable[Json], key: str) -> list[Any]:
    return [part[key] for part in parts if part.get(key)]


def _joined(parts: Iterable[Json], key: str) -> str:
    return "".join(_each(parts, key))


# The reader, and the ending of an answer without a call and with one.
DIALECTS: dict[str, tuple[Callable[[list[Json]], Heard], str, str]] = {
    CHAT: (_chat, "stop", "tool_calls"),
    MESSAGES: (_messages, "end_turn", "tool_use"),
    RESPONSES: (_responses, "completed", "completed"),
    OLLAMA: (_ollama, "stop", "stop"),
}


def judge(path: str, mark: str, status: int, body: bytes, streamed: bool) -> Outcome:
    if set(_MARK.findall(body.decode(errors="replace"))) - {mark}:
        return Outcome.MISDELIVERED
    if status != 200:
        return Outcome.FAILED
    try:
        events = _events(body) if streamed else [json.loads(body)]
        # Only in a stream does an SDK look for an error under a 200.
        if streamed and any(_is_error(event) for event in events):
            return Outcome.STOPPED if TEXT_LOOP.split()[0].encode() in body else Outcome.FAILED
        return Outcome.WHOLE if _is_whole(path, mark, events, streamed) else Outcome.BROKEN
    except (ValueError, LookupError, TypeError, AttributeError):
        return Outcome.BROKEN


def _events(body: bytes) -> list[Json]:
    payloads = [line.removeprefix(b"data:").strip() for line in body.splitlines() if line.startswith((b"data:", b"{"))]
    return [json.loads(payload) for payload in payloads if payload != b"[DONE]"]


def _is_error(event: Json) -> bool:
    return bool(event.get("error")) or event.get("type") in ("error", "response.failed")


def _is_whole(path: str, mark: str, events: list[Json], streamed: bool) -> bool:
    if path == EMBEDDINGS:
        return [row["embedding"] for row in events[0]["data"]] == [vector(MODEL, question(mark))]
    read, *endings = DIALECTS[path]
    heard, answer = read(events), answer_for(mark)
    start, found, _ = heard.text.rpartition(text_for(mark))
    if streamed and found and start and (TEXT_LOOP * MOST_REPEATS).startswith(start):
        # What was sent of a loop stays. It may have taken the place of reasoning that the box writes in its text.
        heard = replace(heard, text=heard.text.removeprefix(start), reasoning=heard.reasoning or answer.reasoning)
    calls = answer.tool_calls
    if calls:  # a call that was written as text may leave the line break before it
        heard = replace(heard, text=heard.text.rstrip(), arguments=json.dumps(json.loads(heard.arguments)))
    if streamed and bool(heard.reasoning) >= bool(answer.reasoning):  # a failed attempt's cannot be taken back
        heard = replace(heard, reasoning=answer.reasoning)
    names, arguments = [call.name for call in calls], "".join(call.arguments for call in calls)
    return heard == Heard(text_for(mark), [endings[bool(calls)]], answer.reasoning, names, arguments)
