"""OpenAI's Responses, and those that are stored."""

from fastapi import APIRouter, Depends
from fastapi.responses import Response

from app.api.counting import count_input
from app.api.dependencies import Admitted, TheExchange, client_key
from app.api.dialects.fields import one_of, unsupported
from app.api.dialects.responses import ResponsesDialect
from app.api.dialects.responses.stored import StoredResponses
from app.api.errors import bad_request
from app.api.exchange import Exchange
from app.api.reply import as_response, generate
from app.api.routers.openapi import BOOLEAN, EVENTS, INTEGER, JSON, OBJECTS, STRING, TEXT_OR_ARRAY, described
from engines.chat.json import Json

PROMPT = {"input": TEXT_OR_ARRAY, "tools": OBJECTS, "previous_response_id": STRING}
OPTIONS = {"stream": BOOLEAN, "store": BOOLEAN, "max_output_tokens": INTEGER}
MOST_LISTED = 100

router = APIRouter(prefix="/responses", tags=["responses"])
keyed = APIRouter(dependencies=[Depends(client_key)])


@router.post("", **described({}, PROMPT | OPTIONS, gives=(JSON, EVENTS)))
async def responses(exchange: Admitted) -> Response:
    """The response is stored, unless `store` is false."""
    body = await exchange.json_body()
    return await generate(exchange, body, await _dialect(exchange, body))


@router.post("/input_tokens", **described({}, PROMPT))
async def input_tokens(exchange: Admitted) -> Response:
    """The tokens that this request would be."""
    body = await exchange.json_body()
    request = (await _dialect(exchange, body)).as_request(streams=False)
    return await count_input(exchange, body["model"], request, object="response.input_tokens")


async def _dialect(exchange: Exchange, body: Json) -> ResponsesDialect:
    stored = _stored(exchange)
    earlier = await stored.history_before(body)
    resolved = body | {"input": await stored.resolved_input(body)}
    return ResponsesDialect(resolved, earlier, stored.save if stored.would_keep(body) else None)


@keyed.post("/compact", include_in_schema=False)
async def compact() -> Response:
    raise unsupported("/responses/compact", None, "send a compaction_trigger item to /v1/responses")


@keyed.get("/{response_id}")
async def get_response(response_id: str, exchange: TheExchange, stream: str = "false") -> Response:
    """A stored response of this key's."""
    if stream.lower() != "false":
        raise unsupported("stream", None, "a response is stored without its events")
    return as_response(await _stored(exchange).response(response_id))


@keyed.delete("/{response_id}")
async def delete_response(response_id: str, exchange: TheExchange) -> Response:
    """No chain that runs through it can go on."""
    await _stored(exchange).delete(response_id)
    return as_response({"id": response_id, "object": "response", "deleted": True})


@keyed.get("/{response_id}/input_items")
async def list_input_items(
    response_id: str, exchange: TheExchange, limit: str = "20", order: str = "desc", after: str | None = None
) -> Response:
    """The items that were sent with it, and not those that it inherited."""
    if limit not in map(str, range(1, MOST_LISTED + 1)):
        raise bad_request(f"limit must be from 1 to {MOST_LISTED}.", "limit")
    step = 1 if one_of(order, ("asc", "desc"), "order") == "asc" else -1
    items = (await _stored(exchange).input_of(response_id))[::step]
    ids = [None, *(item["id"] for item in items)]
    if after not in ids:
        raise bad_request("after must be the id of one of its items.", "after")
    rest = items[ids.index(after) :]
    page = rest[: int(limit)]
    ends = {"first_id": page[0]["id"] if page else None, "last_id": page[-1]["id"] if page else None}
    return as_response({"object": "list", "data": page, **ends, "has_more": len(rest) > len(page)})


def _stored(exchange: Exchange) -> StoredResponses:
    return StoredResponses(exchange.service, exchange.caller)


router.include_router(keyed)
