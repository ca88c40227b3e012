"""Each request carries a mark, and every word of its answer repeats it. So any reply can be judged by itself."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from itertools import count
from typing import Any

from app.simulator.one_shot import vector

Json = dict[str, Any]
CHAT, MESSAGES, RESPONSES, EMBEDDINGS = "/v1/chat/completions", "/v1/messages", "/v1/responses", "/v1/embeddings"
MODEL = "m"
TOKENS = 40
_ASKED = re.compile(r"Answer for (q\d{7})")
_MARK = re.compile(r"(q\d{7})\.\d\d")
_numbers = count(1)


class Outcome(StrEnum):
    WHOLE = "whole"
    FAILED = "failed"  # and the client was told so
    BROKEN = "broken"  # it passes for an answer, but is cut, repeated or unreadable
    MISDELIVERED = "misdelivered"  # it has words of another request's answer
    REFUSED = "refused"  # a bad request got its 4xx
    ABANDONED = "abandoned"  # the client hung up


def new_mark() -> str:
    return f"q{next(_numbers):07}"


def question(mark: str) -> str:
    return f"Answer for {mark}"


def mark_in(prompt: str) -> str:
    return str(["q0000000", *_ASKED.findall(prompt)][-1])


def text_for(mark: str) -> str:
    return " ".join(f"{mark}.{index:02}" for index in range(TOKENS))


@dataclass(frozen=True)
class Heard:
    text: str
    endings: list[str]  # each reason for stopping that was given


def _chat(events: list[Json]) -> Heard:
    choices = [choice for event in events for choice in event["choices"]]
    parts = [choice.get("delta") or choice.get("message") or {} for choice in choices]
    return Heard(_joined(parts, "content"), [c["finish_reason"] for c in choices if c.get("finish_reason")])


def _messages(events: list[Json]) -> Heard:
    parts = [part for event in events for part in (event, event.get("delta", {}), *event.get("content", []))]
    return Heard(_joined(parts, "text"), [part["stop_reason"] for part in parts if part.get("stop_reason")])


def _responses(events: list[Json]) -> Heard:
    final = events[-1].get("response", events[-1])
    text = _joined((part for item in final["output"] for part in item.get("content", [])), "text")
    deltas = _joined((event for event in events if event.get("type") == "response.output_text.delta"), "delta")
    # Some clients show the deltas and others the final object, so a difference spoils the answer.
    return Heard(text if final is events[-1] or deltas == text else f"{deltas}\n{text}", [final["status"]])


def _joined(parts: Iterable[Json], key: str) -> str:
    return "".join(part.get(key) or "" for part in parts)


DIALECTS: dict[str, tuple[Callable[[list[Json]], Heard], str]] = {
    CHAT: (_chat, "stop"),
    MESSAGES: (_messages, "end_turn"),
    RESPONSES: (_responses, "completed"),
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
            return Outcome.FAILED
        return Outcome.WHOLE if _is_whole(path, mark, events) else Outcome.BROKEN
    except (ValueError, LookupError, TypeError, AttributeError):
        return Outcome.BROKEN


def _events(body: bytes) -> list[Json]:
    payloads = [line[5:].strip() for line in body.splitlines() if line.startswith(b"data:")]
    return [json.loads(payload) for payload in payloads if payload != b"[DONE]"]


def _is_error(event: Json) -> bool:
    return bool(event.get("error")) or event.get("type") in ("error", "response.failed")


def _is_whole(path: str, mark: str, events: list[Json]) -> bool:
    if path == EMBEDDINGS:
        return [row["embedding"] for row in events[0]["data"]] == [vector(MODEL, question(mark))]
    read, ending = DIALECTS[path]
    return read(events) == Heard(text_for(mark), [ending])
