"""A chat request, in any dialect: its conversation, its context engine, and the hook after it."""

import functools

from app.api import conversation
from app.api.dialects.base import Dialect
from app.api.errors import ApiError
from app.api.parsing import optional
from app.api.request import Request
from app.compression.compressor import Compressor
from app.core import fingerprint
from app.core.answer import Answer
from app.core.masking import Mask
from app.core.route import Route
from app.recovery.auxiliary import route_for
from app.recovery.chat import Chat
from app.recovery.generation import Emit
from classifier import Fault
from engines.context.contract import SUMMARY_TASK
from engines.context.size import BYTES_PER_TOKEN
from engines.inference import Broken, Json


def translate(request: Request, body: Json) -> tuple[Dialect, Emit | None]:
    streams = optional(body, "stream", bool)
    dialect = request.dialect(body)
    if streams:
        request.reply.stream_as(dialect)
    return dialect, request.reply.output if streams else None


async def converse(request: Request) -> None:
    body, plugins = await request.json_body(), request.service.plugins
    dialect, emit = translate(request, body)
    chat = Chat(dialect.request, emit, request.config.stream.resume)
    chat.thinks, chat.prefills = dialect.thinks, dialect.prefills
    chat.check = functools.partial(_check, dialect)
    chat.conversation = conversation.conversation_key(request.caller, request.client.headers, body, chat.messages)
    plugins.touch(chat.conversation)
    route = await request.recover(body["model"], chat, functools.partial(_shortener, request, chat))
    assert chat.answer
    await request.reply.finish(dialect, chat.answer)
    if plugins.has_hooks:
        plugins.after_answer(_hook_fields(request, body, chat), route, int(chat.size * BYTES_PER_TOKEN))


def _check(dialect: Dialect, answer: Answer) -> None:
    """What the client could not be given is a failed attempt, so another sample gets its chance."""
    try:
        dialect.check(answer)
    except ApiError as error:
        raise Broken.by(Fault.GARBLED, error.message) from None


def _shortener(request: Request, chat: Chat, route: Route) -> Compressor | None:
    service, engine = request.service, request.config.compression.engine
    if "off" in (engine, request.client.headers.get("x-failwise-compression", "").strip().lower()):
        return None

    def summariser_window() -> int | None:
        model = service.plugins.task(SUMMARY_TASK).model
        named = route_for(service.fleet, model, None)
        return service.fleet.largest_window(named) if named else None

    return Compressor(
        chat,
        service.plugins.engine_name(chat.conversation),
        functools.partial(service.plugins.compress, chat.conversation),
        lambda key, messages: service.plugins.run_task(key, messages, route),
        summariser_window,
        service.compactions.of(fingerprint.digest(request.caller, route.name, engine), chat.messages, chat.size),
    )


def _hook_fields(request: Request, body: Json, chat: Chat) -> Json:
    assert chat.answer
    trace, choice, mask = request.trace, chat.answer.choices[0], Mask.of(request.config)
    return {
        "request_id": trace.id,
        "model": trace.model,
        "backend": trace.backend,
        "attempts": trace.attempt_count,
        "messages": chat.messages,
        "assistant_response": choice.text,
        "tool_calls": choice.tool_calls,
        "usage": chat.answer.usage or {},
        "context_engine": request.service.plugins.engine_name(chat.conversation),
        **{name: mask.own_keys(value) for name, value in conversation.fields(request.client.headers, body).items()},
    }
