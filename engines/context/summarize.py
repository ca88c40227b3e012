"""The engine that has a model write the prose of the digest. Identifiers never depend on that model."""

import asyncio
import logging
from dataclasses import dataclass

from engines.chat.messages import Message
from engines.context.briefing import Sizes, carries_on, closing, portions, request, sizes_for, summary_in
from engines.context.contract import SUMMARY_TASK, Job
from engines.context.cuts import size_of
from engines.context.digest import excerpts, fitted, is_digest, is_excerpt, lines_of
from engines.context.pipeline import Plan, plan

log = logging.getLogger("failwise.context")


class SummarizeEngine:
    name = "summarize"

    async def compress(self, messages: list[Message], job: Job) -> list[Message]:
        """A history within the budget; or the protected parts alone, even if they are over it."""
        draft = await asyncio.to_thread(plan, messages, job)
        sizes = sizes_for(job, draft.prose_size)
        work = await asyncio.to_thread(_work_for, draft, sizes)
        summary, done = await _summarised(messages, draft, work, sizes, job)
        return await asyncio.to_thread(_finished, draft, work, summary, done)


@dataclass(frozen=True, slots=True)
class _Work:
    notes: str  # the summary in an earlier digest
    portions: list[list[str]]
    quotes: list[str]  # lines for the room that the summary leaves


def _work_for(draft: Plan, sizes: Sizes) -> _Work:
    if not sizes.worth_a_call:
        return _Work("", [], [])
    earlier = lines_of(filter(is_digest, draft.folded))
    new = lines_of(message for message in draft.folded if not is_digest(message))
    notes = [line for line in earlier if not is_excerpt(line)]
    quotes = [*filter(is_excerpt, earlier), *new]
    if not new or sum(size_of(line) + 1 for line in quotes + notes) <= sizes.summary:
        return _Work("", [], [])  # there is nothing to add, or it all fits word for word
    # An earlier digest's excerpts may stand for turns that no summary has covered, so they are read too.
    return _Work("\n".join(fitted(notes, sizes.summary + 1)), portions(quotes, sizes.portion), quotes)


async def _summarised(messages: list[Message], draft: Plan, work: _Work, sizes: Sizes, job: Job) -> tuple[str, int]:
    """The summary, and how many portions it covers."""
    try:
        if work.portions and (summary := await _from_cache(messages, draft.folded[-1], sizes, job)):
            return summary, len(work.portions)
    except TimeoutError:  # the client has waited long enough
        log.warning("A summary call failed (TimeoutError); excerpts serve instead")
        return "", 0
    summary, done = "", 0
    for portion in work.portions:
        if not (revised := await _revised(summary or work.notes, portion, sizes, job)):
            break
        summary, done = revised, done + 1
    return summary, done


async def _from_cache(messages: list[Message], last: Message, sizes: Sizes, job: Job) -> str:
    """Empty where a transcript must be sent instead. Raises TimeoutError."""
    try:
        answer = await job.ask_after(last, closing(sizes.summary)) if job.ask_after else ""
    except TimeoutError:
        raise
    except Exception as error:
        log.warning("A summary of the cached prompt failed (%s); a transcript is sent instead", type(error).__name__)
        return ""
    return summary_in(answer, sizes.summary) if answer and not carries_on(answer, messages) else ""


async def _revised(notes: str, portion: list[str], sizes: Sizes, job: Job) -> str:
    """Empty if the call failed. Only the kind of failure is logged, since its text may quote the prompt."""
    try:
        answer = await job.run_task(SUMMARY_TASK, await asyncio.to_thread(request, notes, portion, sizes.summary))
    except Exception as error:
        log.warning("A summary call failed (%s); excerpts serve instead", type(error).__name__)
        return ""
    if not (summary := summary_in(answer, sizes.summary)):
        log.warning("A summary was empty or far too long; excerpts serve instead")
    return summary


def _finished(draft: Plan, work: _Work, summary: str, done: int) -> list[Message]:
    if not summary:
        return draft.finish(excerpts(draft.folded, draft.prose_size))
    unread = [line for portion in work.portions[done:] for line in portion]
    # The newest turns are the unread ones, so a summary of the older ones must not crowd them out.
    reserved = min(sum(size_of(line) + 1 for line in unread), draft.prose_size // 2)
    notes = fitted(summary.split("\n"), draft.prose_size - reserved + 1)
    room = draft.prose_size - size_of("\n".join(notes))
    return draft.finish("\n".join([*notes, *fitted(unread or work.quotes, room)]))
