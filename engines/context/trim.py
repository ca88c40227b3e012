"""The engine that shortens a history without calling a model."""

import asyncio

from engines.chat.messages import Message
from engines.context.contract import Job
from engines.context.digest import excerpts
from engines.context.pipeline import plan


class TrimEngine:
    name = "trim"

    async def compress(self, messages: list[Message], job: Job) -> list[Message]:
        """A history within the budget; or the protected parts alone, even if they are over it."""
        return await asyncio.to_thread(_trimmed, messages, job)


def _trimmed(messages: list[Message], job: Job) -> list[Message]:
    draft = plan(messages, job)
    return draft.finish(excerpts(draft.folded, draft.prose_size))
