"""Shares recall's room among the messages of one tool loop.

Each keeps the quotation that it got, so the prefix holds.
"""

import asyncio
from dataclasses import replace
from typing import Annotated

import msgspec

from app.rewrite import fingerprint
from app.rewrite.compaction import MIN_OUTPUT, CompressedHistory
from app.rewrite.prefix import last_input
from app.rewrite.recall import Excerpt, Recall, excerpts_for, quotation
from app.store.contract import Store, decoded
from engines.chat.labels import label_of
from engines.chat.messages import Message
from engines.chat.request import Request
from engines.chat.size import history_tokens

RECALL_SHARE = 0.1  # of the window, for all the quotations in a prompt
SHARE_IN_A_LOOP = 0.35  # of what is left, since more results may follow
FULLEST = 0.95  # of the window, with the answer. Counts are estimates
KEPT_FOR = 24 * 3600


class Quoted(msgspec.Struct, frozen=True):
    """What one message got. It is stored, and holds no text."""

    length: Annotated[int, msgspec.Meta(ge=1)]  # of the client's history, up to that message
    link: str  # the hash of that history
    place: int  # of the message, in the shortened history
    excerpts: list[Excerpt]


async def with_quotations(
    history: CompressedHistory, request: Request, store: Store, links: list[str]
) -> CompressedHistory:
    """`links` has the hash of each prefix of the request's messages. Where room is short, nothing is quoted."""
    whole = request.messages
    made = history.compaction.made
    latest = last_input(whole)
    free = (FULLEST * made.window - _answer_room(request, made.window)) / made.token_ratio - history.estimated_tokens
    if latest is None or free <= 0:
        return history
    compaction = history.compaction.covers, history_tokens(history.compaction.replacement)
    key = f"recall:{fingerprint.digest(links[_loop_start(whole)], compaction)}"
    stored = decoded((await store.get([key]))[0], list[Quoted]) or []
    quoted = [each for each in stored if links[each.length : each.length + 1] == [each.link]]
    earlier = _quoting(history, request, quoted)
    used = earlier.estimated_tokens - history.estimated_tokens
    if used > free:
        return history
    place = _place_in(history.messages, whole[latest])
    if place is None or any(each.length == latest + 1 or each.place == place for each in quoted):
        return earlier
    room = min(RECALL_SHARE * made.window / made.token_ratio, free) - used
    room *= SHARE_IN_A_LOOP if request.body.get("tools") else 1
    short = earlier.recall.quoted_in(history.messages)
    if not (excerpts := await asyncio.to_thread(excerpts_for, whole, short, history.compaction.covers, room)):
        return earlier
    quoted.append(Quoted(latest + 1, links[latest + 1], place, excerpts))
    store.put(key, msgspec.json.encode(quoted), KEPT_FOR)
    return _quoting(history, request, quoted)


def _answer_room(request: Request, window: int) -> int:
    """A box may refuse a prompt that leaves less than the output limit, and that is never lowered below MIN_OUTPUT."""
    if asked := request.asked_output:
        return min(asked, max(MIN_OUTPUT, window // 8))
    return min(MIN_OUTPUT, window // 8)


def _loop_start(whole: list[Message]) -> int:
    """The place after the user's latest words. A tool's image also travels in a user message, but starts no loop."""
    return next(
        (i + 1 for i in reversed(range(len(whole))) if whole[i]["role"] == "user" and not label_of(whole[i])), 0
    )


def _place_in(short: list[Message], latest: Message) -> int | None:
    """Of the client's latest message. None where it has lost its role, as a result without a call does."""
    for place in reversed(range(len(short))):
        if short[place]["role"] == latest["role"]:
            return place
        if short[place]["role"] == "assistant" and place < len(short) - 1:  # the last may be a prefill
            break
    return None


def _quoting(history: CompressedHistory, request: Request, quoted: list[Quoted]) -> CompressedHistory:
    if not quoted:
        return history
    recall = Recall({each.place: quotation(request.messages, each.excerpts) for each in quoted})
    return replace(
        history,
        estimated_tokens=request.with_messages(recall.quoted_in(history.messages)).estimated_tokens,
        recall=recall,
        recalled=sorted({excerpt.message for each in quoted for excerpt in each.excerpts}),
    )
