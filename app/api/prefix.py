"""The step that names a request's conversation, and keeps its prefix as it was on earlier turns."""

from collections.abc import Callable
from dataclasses import replace

import msgspec

from app.core.context import RequestContext
from app.rewrite import prefix
from app.store.contract import Store, decoded
from engines.chat.messages import Message
from engines.chat.request import Request

ORDER_KEPT_FOR = 24 * 3600  # seconds after the last turn


async def with_prefix_kept(
    context: RequestContext, key_of: Callable[[list[Message]], str], store: Store
) -> tuple[RequestContext, tuple[str, ...]]:
    """Also gives the names of the changes. `key_of` must differ with the client's key."""
    request = context.request
    if not context.route.keeps_prefix:
        return replace(context, conversation=key_of(request.messages)), ()
    history = prefix.split(request.messages)
    # Without the fragments, since on the first turn they join the message that the key is made from.
    key = key_of(history.steady)
    ordered = await _with_tools_in_order(request, f"tools:{key}", store)
    moved = ordered.with_messages(history.joined()) if history.fragments else ordered
    changes = {"tool_order": ordered is not request, "moved_fragment": moved is not ordered}
    return replace(context, request=moved, conversation=key), tuple(name for name, made in changes.items() if made)


async def _with_tools_in_order(request: Request, key: str, store: Store) -> Request:
    tools = request.body.get("tools")
    if not tools or not isinstance(tools, list):
        return request
    [known] = await store.get([key])
    ordered, order = prefix.in_known_order(tools, decoded(known, list[int]) or [])
    store.put(key, msgspec.json.encode(order), ORDER_KEPT_FOR)
    return request if ordered == tools else replace(request, body={**request.body, "tools": ordered})
