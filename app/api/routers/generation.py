"""The routes that generate text. Each dialect is translated to chat completions here, and back in the reply."""

from fastapi import APIRouter
from fastapi.responses import Response

from app.api.counting import count_input
from app.api.dependencies import Admitted
from app.api.dialects.base import Dialect
from app.api.dialects.chat import ChatDialect, CompletionsDialect
from app.api.dialects.messages import MessagesDialect
from app.api.dialects.messages.request import to_prompt
from app.api.exchange import Exchange
from app.api.reply import Reply, generate
from app.api.routers.openapi import BOOLEAN, EVENTS, INTEGER, JSON, OBJECTS, TEXT_OR_ARRAY, described
from engines.chat.request import Endpoint, Request, chat_size

OPTIONS = {"stream": BOOLEAN, "max_tokens": INTEGER}
CHAT = described({"messages": OBJECTS}, OPTIONS | {"tools": OBJECTS}, gives=(JSON, EVENTS))

router = APIRouter(tags=["generation"])


@router.post("/chat/completions", **CHAT)
async def chat_completions(exchange: Admitted) -> Response:
    """OpenAI's chat completions. Unknown fields pass through."""
    return await _generate(exchange, ChatDialect)


@router.post("/messages", **CHAT)
async def messages(exchange: Admitted) -> Response:
    """Anthropic's Messages."""
    return await _generate(exchange, MessagesDialect)


@router.post("/completions", **described({"prompt": TEXT_OR_ARRAY}, OPTIONS, gives=(JSON, EVENTS)))
async def completions(exchange: Admitted) -> Response:
    """OpenAI's text completions, which are never compressed or continued."""
    return await _generate(exchange, CompletionsDialect)


@router.post("/messages/count_tokens", **described({"messages": OBJECTS}, {"tools": OBJECTS}))
async def count_tokens(exchange: Admitted) -> Response:
    """Anthropic's token count."""
    body = await exchange.json_body()
    prompt = to_prompt(body)
    return await count_input(exchange, body["model"], Request(Endpoint.CHAT, prompt, chat_size(prompt)))


async def _generate(exchange: Exchange, kind: type[Dialect]) -> Reply:
    body = await exchange.json_body()
    return await generate(exchange, body, kind(body))
