"""Shares recall's room among the messages of one tool loop.

Each keeps the quotation that it got, so the prefix holds.
"""

import asyncio
from dataclasses import replace
from typing import Annotated

import msgspec

from app.rewrite import fingerprint
from app.rewrite.compaction import MIN_OUTPUT, CompressedHistory, question_in
from app.rewrite.prefix import last_input
from app.rewrite.recall import Excerpt, Recall, excerpts_for, quotation
from app.store.contract import Store, decoded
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
    place = last_input(history.messages)
    answer = min(request.asked_output or MIN_OUTPUT, made.window // 8)
    free = (FULLEST * made.window - answer) / made.token_ratio - history.estimated_tokens
    if latest is None or place is None or whole[latest]["role"] != history.messages[place]["role"] or free <= 0:
        return history
    compaction = history.compaction.covers, history_tokens(history.compaction.replacement)
    key = f"recall:{fingerprint.digest(links[question_in(whole) + 1], compaction)}"
    stored = decoded((await store.get([key]))[0], list[Quoted]) or []
    quoted = [each for each in stored if links[each.length : each.length + 1] == [each.link]]
    earlier = _quoting(history, request, quoted)
    used = earlier.estimated_tokens - history.estimated_tokens
    if used > free:
        return history
    if any(each.length == latest + 1 for each in quoted):
        return earlier
    room = min(RECALL_SHARE * made.window / made.token_ratio, free) - used
    room *= SHARE_IN_A_LOOP if request.body.get("tools") else 1
    short = earlier.recall.quoted_in(history.messages)
    if not (excerpts := await asyncio.to_thread(excerpts_for, whole, short, history.compaction.covers, room)):
        return earlier
    quoted.append(Quoted(latest + 1, links[latest + 1], place, excerpts))
    store.put(key, msgspec.json.encode(quoted), KEPT_FOR)
    return _quoting(history, request, quoted)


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
