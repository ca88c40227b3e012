"""Sets a context engine its budget, and checks what it gives back."""

from app.recovery.chat import Chat
from app.recovery.policy import Compress
from app.recovery.story import MIN_OUTPUT
from engines.context.contract import Job, Message
from engines.context.pipeline import protected
from engines.context.trim import TrimEngine

FILL = 0.65  # of the free room; the rest is for later turns
MIN_ROOM = 32  # tokens to answer in, below which compressing is pointless


def budget_for(chat: Chat, step: Compress, job: Job) -> int | None:
    """Tokens for the messages, or None where the parts that must stay leave no room."""
    fixed = job.count(protected(chat.messages))
    room = step.window - int(chat.tools_size * step.scale) - fixed
    if room < MIN_ROOM:
        return None
    output = min(chat.asked_output or MIN_OUTPUT, room // 4)
    return fixed + int(FILL * (room - output))


async def shorten(chat: Chat, step: Compress) -> list[Message] | None:
    budget = budget_for(chat, step, Job(0, step.scale, _no_tasks))
    if budget is None:
        return None
    job = Job(budget, step.scale, _no_tasks)
    before = chat.short or chat.messages
    after = await TrimEngine().compress(before, job)
    return after if job.count(after) < job.count(before) else None


async def _no_tasks(key: str, messages: list[Message]) -> str:
    raise ValueError(f"no auxiliary task is called {key!r}")
