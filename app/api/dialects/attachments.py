"""Files, and what becomes of an attachment that chat has no form for.

Clients send their whole history each turn, so refusing an old attachment would end the conversation. It becomes a note.
One in the user's latest message is refused, as an answer without it would only seem to be one.
"""

from collections.abc import Sequence

from app.api.errors import ApiError
from engines.chat.json import Json
from engines.chat.messages import text_part

MAX_NAMED = 300  # characters of a name or URL in a note


def file_part(name: str | None, data_url: str) -> Json:
    return {"type": "file", "file": {"filename": name or "document.pdf", "file_data": data_url}}


def left_out(what: str, name: str | None, refusal: ApiError, is_latest: bool) -> Json:
    if is_latest:
        raise refusal
    named = f" ({name[:MAX_NAMED]})" if name else ""
    return text_part(f"[{what}{named} was left out here, as it cannot be sent to this model.]")


def latest_message(roles: Sequence[object]) -> range:
    """The places of the user's last turn, which a client may send as several messages in a row."""
    end = next((place + 1 for place in reversed(range(len(roles))) if roles[place] == "user"), 0)
    start = end
    while start and roles[start - 1] in ("user", "system", "developer"):
        start -= 1
    return range(start, end)
