"""How a box counts a prompt, and what its strict chat template refuses."""

import json
import math
from itertools import pairwise

from tests.support.simulator.state import Json

TOKENS_PER_MESSAGE = 4
SYSTEM_ROLES = ("system", "developer")
TURN_ROLES = ("user", "assistant", "tool")
COUNTED_FIELDS = ("content", "reasoning_content", "tool_calls")


def count_tokens(body: Json, chars_per_token: float) -> int:
    messages = body.get("messages", [])
    parts = [message.get(name) for message in messages for name in COUNTED_FIELDS]
    parts += [body.get(name) for name in ("tools", "prompt", "input")]
    chars = sum(len(part if isinstance(part, str) else json.dumps(part, ensure_ascii=False)) for part in parts if part)
    return math.ceil(chars / chars_per_token) + TOKENS_PER_MESSAGE * len(messages)


def template_complaint(messages: list[Json]) -> str | None:
    """What the strictest templates in use (Qwen's and Mistral's together) would raise, if anything."""
    turns = messages[1:] if messages and messages[0].get("role") in SYSTEM_ROLES else messages
    roles = [message.get("role") for message in turns]
    if any(role in SYSTEM_ROLES for role in roles):
        return "System message must be at the beginning."
    if any(role not in TURN_ROLES for role in roles):
        return "Unexpected message role."
    if "user" not in roles:
        return "No user query found in messages."
    if roles[0] != "user" or any(first == second != "tool" for first, second in pairwise(roles)):
        return "After the optional system message, conversation roles must alternate user/assistant/user/assistant/..."
    if not _calls_match_results(turns):
        return "Not the same number of function calls and responses"
    return None


def _calls_match_results(turns: list[Json]) -> bool:
    unanswered: list[object] = []
    for message in turns:
        if message["role"] != "tool":
            if unanswered:
                return False
            unanswered = [call.get("id") for call in message.get("tool_calls") or []]
        elif message.get("tool_call_id") in unanswered:
            unanswered.remove(message.get("tool_call_id"))
        else:
            return False
    return not unanswered
