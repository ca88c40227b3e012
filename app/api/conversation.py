"""Which conversation a request belongs to, and keeping its prefix as it was on earlier turns."""

from collections.abc import Mapping
from dataclasses import replace

import msgspec

from app.api.exchange import Exchange
from app.core.context import RequestContext
from app.rewrite import fingerprint, prefix
from app.rewrite.edits import KeepPrefix, render
from app.store.contract import decoded
from engines.chat.json import Json, section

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
ORDER_KEPT_FOR = 24 * 3600  # seconds after the last turn


def told_field(name: str, headers: Mapping[str, str], body: Json) -> str:
    in_headers, in_body = SOURCES[name]
    told = [headers.get(header) for header in (f"x-failwise-{name.replace('_', '-')}", *in_headers)]
    for path in in_body:
        holder, _, key = path.rpartition(".")
        told.append((section(body, holder) if holder else body).get(key))
    return next((value[:MAX_LENGTH] for value in told if value and isinstance(value, str)), "")


def told_fields(headers: Mapping[str, str], body: Json) -> dict[str, str]:
    return {name: told_field(name, headers, body) for name in SOURCES}


async def as_a_turn(context: RequestContext, exchange: Exchange, body: Json) -> RequestContext:
    """Names the request's conversation, and undoes the client's changes to the start of its prompt."""
    request = context.request
    store = exchange.service.fleet.store
    history = prefix.split(request.messages) if context.route.keeps_prefix else prefix.Split(request.messages, [])
    # Without the fragments, since on the first turn they join the message that the key is made from.
    named = told_field("conversation_id", exchange.headers, body) or [fingerprint.opening(history.steady)]
    key = fingerprint.digest(context.caller.id, named)
    edits = []
    if context.route.keeps_prefix and (tools := request.body.get("tools")):
        [known] = await store.get([f"tools:{key}"])
        ordered, order = prefix.in_known_order(tools, decoded(known, list[int]) or [])
        store.put(f"tools:{key}", msgspec.json.encode(order), ORDER_KEPT_FOR)
        edits.append(KeepPrefix("tool_order", "tools", ordered))
    if history.fragments:
        edits.append(KeepPrefix("moved_fragment", "messages", history.joined()))
    rendered = render(request, edits)
    exchange.record.prefix_changes = tuple(edit.name for edit in edits if edit in rendered.applied)
    return replace(context, request=rendered.request, conversation=key)
