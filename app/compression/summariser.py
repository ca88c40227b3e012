"""The requests that ask a model for a summary. No I/O.

Where a box has the conversation cached, it is asked after those turns, so that it reads only the instruction.
That prompt is the conversation as it was last sent, up to the last turn that is to be folded. The turns after that stay
in the history anyway, and a prompt that nearly filled the window would leave no room for the summary.
"""

from dataclasses import dataclass
from typing import NamedTuple

from app.compression.quoting import RECALL_SHARE
from app.core.context import RequestContext, Target
from app.fleet.observations import Observations
from engines.chat.json import Json
from engines.chat.messages import REASONING_FIELDS, Message, calls_of, text_part
from engines.chat.request import Endpoint, Request, chat_size
from engines.context.summarize import WINDOW_SHARE

LONGEST_SUMMARY = 2048  # tokens
# What a chat template reads besides the messages.
PROMPT_FIELDS = ("tools", "chat_template_kwargs", "reasoning_effort")


def longest_summary(window: int | None) -> int:
    return min(LONGEST_SUMMARY, (window or 4 * LONGEST_SUMMARY) // 4)


def summary_request(body: Json, window: int | None) -> Request:
    """Thinking is off, as it would spend the limit before the summary began."""
    body = {"max_tokens": longest_summary(window), **body}
    return Request(Endpoint.CHAT, body, chat_size(body), thinks=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Cache:
    """Where a conversation's last turn was answered."""

    conversation: str
    target: Target
    size: float  # of that turn's prompt, in estimated tokens
    token_ratio: float
    window: int


class CachedPrompt(NamedTuple):
    """A request for a summary that is worth sending only to the target that has the cache."""

    body: Json
    cache: Cache


def cache_of(context: RequestContext, observations: Observations) -> Cache | None:
    """Never a fallback's or a remote backend's, which may charge for every token."""
    for target in context.route.targets:
        backend = observations.backends[target.backend]
        turn = observations.last_turn_at(target)
        is_ready = backend.up and target not in observations.ejected and backend.is_loaded(target.model)
        window = context.route.within_limit(backend.window(target.model))
        if turn and turn.size and window and is_ready and not backend.is_remote:
            token_ratio = turn.tokens / turn.size if turn.tokens else backend.stats[target.model].cautious_ratio
            return Cache(
                conversation=context.conversation, target=target, size=turn.size, token_ratio=token_ratio, window=window
            )
    return None


def cached_prompt(sent: Request, last: Message, instruction: str, cache: Cache) -> CachedPrompt | None:
    """The messages of `sent` up to `last`, and the instruction. None if they would not fit, or may not be cached."""
    prefix = sent.messages[: _end_of(last, sent.messages)]
    if not prefix or calls_of(prefix[-1]) or _loses_reasoning(sent.messages, len(prefix)):
        return None
    fields = {name: sent.body[name] for name in PROMPT_FIELDS if name in sent.body}
    if sent.body.get("tool_choice") == "none":  # some engines then leave the tools out of the prompt
        fields["tool_choice"] = "none"
    messages = _closed_with(instruction, prefix)
    quoted = RECALL_SHARE * cache.window / cache.token_ratio
    was_sent = chat_size({**fields, "messages": prefix}) <= cache.size <= sent.estimated_tokens + quoted
    tokens = chat_size({**fields, "messages": messages}) * cache.token_ratio + longest_summary(cache.window)
    return (
        CachedPrompt({**fields, "messages": messages}, cache)
        if was_sent and tokens <= WINDOW_SHARE * cache.window
        else None
    )


def _end_of(last: Message, messages: list[Message]) -> int:
    """0 if it is not among them. Turns may repeat, so the very message goes before an equal one."""
    equal = [i for i, message in enumerate(messages) if message == last]
    end = next((i for i in equal if messages[i] is last), max(equal, default=-1)) + 1
    while end and end < len(messages) and messages[end]["role"] == "tool":
        end += 1
    return end


def _loses_reasoning(messages: list[Message], end: int) -> bool:
    """Templates show reasoning only after the user's latest message, so a new one would change those turns."""
    question = max((i for i, message in enumerate(messages) if message["role"] == "user"), default=0)
    return any(message.get(field) for message in messages[question:end] for field in REASONING_FIELDS)


def _closed_with(instruction: str, prefix: list[Message]) -> list[Message]:
    """A strict template refuses two user messages in a row."""
    *earlier, last = prefix
    if last["role"] != "user":
        return [*prefix, {"role": "user", "content": instruction}]
    said = last.get("content") or ""
    more = f"\n\n{instruction}"
    return [*earlier, {**last, "content": [*said, text_part(more)] if isinstance(said, list) else said + more}]
