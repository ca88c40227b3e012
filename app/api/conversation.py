"""Which conversation a request belongs to, from our headers or from what known clients send."""

from collections.abc import Mapping

from app.rewrite import fingerprint
from engines.chat.json import Json, section
from engines.chat.messages import Message

MAX_LENGTH = 512
# Each field's sources, after our own header: request headers, then fields of the body.
SOURCES: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "conversation_id": (
        (
            "x-claude-code-session-id",
            "session-id",
            "session_id",
            "x-session-id",
            "x-session-affinity",
            "x-openwebui-chat-id",
            "x-litellm-session-id",
        ),
        ("prompt_cache_key",),
    ),
    "gateway_session_key": ((), ()),
    "sender_id": (("x-openwebui-user-id",), ("user", "safety_identifier", "metadata.user_id")),
    "chat_id": (("x-openwebui-chat-id",), ()),
    "chat_name": ((), ()),
    "chat_type": ((), ()),
    "thread_id": (("thread-id", "thread_id", "x-claude-code-agent-id"), ()),
}


def field(name: str, headers: Mapping[str, str], body: Json) -> str:
    in_headers, in_body = SOURCES[name]
    told = [headers.get(header) for header in (f"x-failwise-{name.replace('_', '-')}", *in_headers)]
    for path in in_body:
        holder, _, key = path.rpartition(".")
        told.append((section(body, holder) if holder else body).get(key))
    return next((value[:MAX_LENGTH] for value in told if value and isinstance(value, str)), "")


def fields(headers: Mapping[str, str], body: Json) -> dict[str, str]:
    return {name: field(name, headers, body) for name in SOURCES}


def conversation_key(caller: str, headers: Mapping[str, str], body: Json, messages: list[Message]) -> str:
    return fingerprint.digest(caller, field("conversation_id", headers, body) or [fingerprint.opening(messages)])
