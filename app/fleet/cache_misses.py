"""Where the prompt changes, for conversations that keep missing one backend's cache.

- Only hashes are kept, and a prompt is hashed only after the engine has reported a miss.
- A turn misses when less than half of what it could share with the turn before came from the cache.
- Without an id, a conversation is known by its opening, which may be the very part that changes. So a longer
  history from the same caller, with the same first words from the user, is taken for its next turn too.
"""

from array import array
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from app.core.context import RequestContext
from engines.chat.messages import Message, calls_of, is_media, known_role, parts_of, text_of
from engines.chat.request import Request

TURNS = 3  # in a row, before it is shown. The first turn has nothing to miss, and does not count
SMALLEST_PROMPT = 1024  # tokens. Engines cache whole blocks, so a smaller prompt may never hit
LASTS = 1800  # seconds after a conversation's latest miss
CONVERSATIONS = 32  # kept for a backend
MESSAGES = 256  # compared in a prompt
FIRST_WORDS = 4096  # characters
SMALLEST_BLOCK = 100  # characters


@dataclass(frozen=True, slots=True)
class Change:
    tools: str | None = None  # "reordered" or "changed"
    message: int | None = None  # the first that differs, counted from 1
    role: str | None = None
    offset: int | None = None  # characters at its start that are known to be the same


@dataclass(frozen=True, slots=True)
class Hashes:
    tools: int
    sorted_tools: int
    messages: list[tuple[str, "array[int]"]]  # each one's role, and its blocks


@dataclass(frozen=True, slots=True, kw_only=True)
class Miss:
    """A conversation's latest turn."""

    model: str
    key_name: str
    first_words: int
    length: int  # messages
    prompt_tokens: int
    hashes: Hashes
    at: float
    turns: int
    change: Change


class CacheMisses:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._latest: dict[tuple[str, str, str], Miss] = {}  # by model, key and conversation, oldest first

    def note(self, model: str, context: RequestContext, sent: Request, prompt: int, cached: int) -> None:
        """`sent` is the request as the engine got it, after any repair or compression."""
        messages = context.request.messages
        is_hit = 2 * cached >= prompt or prompt < SMALLEST_PROMPT
        if not (messages and context.conversation) or (is_hit and not self._latest):
            return
        name = context.caller.name
        key = (model, name, context.conversation)
        words = hash((model, context.caller.id, _first_words(messages)))
        before = self._latest.pop(key, None) or self._take_earlier_turn(words, len(messages))
        if is_hit or (before and 2 * cached >= before.prompt_tokens):
            return
        hashes = hashes_of(sent)
        turns = 0
        change = Change()
        if before and self._is_recent(before):
            turns = before.turns + 1
            change = change_between(before.hashes, hashes)
        self._latest[key] = Miss(
            model=model,
            key_name=name,
            first_words=words,
            length=len(messages),
            prompt_tokens=prompt,
            hashes=hashes,
            at=self._clock(),
            turns=turns,
            change=change,
        )
        if len(self._latest) > CONVERSATIONS:
            del self._latest[next(iter(self._latest))]

    def lasting(self, model: str) -> list[Miss]:
        """Newest first."""
        misses = reversed(self._latest.values())
        return [miss for miss in misses if miss.model == model and miss.turns >= TURNS and self._is_recent(miss)]

    def _is_recent(self, miss: Miss) -> bool:
        return self._clock() - miss.at <= LASTS

    def _take_earlier_turn(self, first_words: int, length: int) -> Miss | None:
        for key, miss in reversed(self._latest.items()):
            if miss.first_words == first_words and miss.length < length:
                return self._latest.pop(key)
        return None


def hashes_of(request: Request) -> Hashes:
    tools = [msgspec.json.encode(tool) for tool in request.body.get("tools") or ()]
    messages = [(known_role(message), _blocks(_said(message))) for message in request.messages[:MESSAGES]]
    return Hashes(hash(tuple(tools)), hash(tuple(sorted(tools))), messages)


def change_between(before: Hashes, now: Hashes) -> Change:
    """Messages added at the end are no change."""
    tools = None if before.tools == now.tools else "reordered" if before.sorted_tools == now.sorted_tools else "changed"
    for number, (old, new) in enumerate(zip(before.messages, now.messages, strict=False), 1):
        if old != new:
            offset = 0
            for old_block, new_block in zip(old[1], new[1], strict=False):
                if old_block != new_block or old[0] != new[0]:
                    break
                offset = _block_end(offset)
            return Change(tools, number, new[0], offset)
    return Change(tools)


def _first_words(messages: list[Message]) -> str:
    return next((text_of(message)[:FIRST_WORDS] for message in messages if message["role"] == "user"), "")


def _said(message: Message) -> str:
    media = [{k: v for k, v in part.items() if k != "cache_control"} for part in parts_of(message) if is_media(part)]
    rest = [*calls_of(message), *media, message.get("reasoning_content")]
    return text_of(message) + msgspec.json.encode(rest).decode()


def _blocks(text: str) -> "array[int]":
    blocks = array("q")
    start = 0
    while start < len(text):
        blocks.append(hash(text[start : (start := _block_end(start))]))
    return blocks


def _block_end(start: int) -> int:
    """Blocks grow, so that a million characters take fewer than a hundred."""
    return start + max(SMALLEST_BLOCK, start // 8)
