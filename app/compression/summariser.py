"""The request that asks a model for a summary."""

from app.core.request import Endpoint, Request, chat_size
from engines.inference import Json

LONGEST_SUMMARY = 2048  # tokens


def longest_summary(window: int | None) -> int:
    return min(LONGEST_SUMMARY, (window or 4 * LONGEST_SUMMARY) // 4)


def summary_request(body: Json, window: int | None) -> Request:
    """Thinking is off, as it would spend the limit before the summary began."""
    body = {"max_tokens": longest_summary(window), **body}
    return Request(Endpoint.CHAT, body, chat_size(body), thinks=False)
