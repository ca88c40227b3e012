"""What the harnesses of the three dialects share: a client's body, from its bytes to a shortened history."""

import asyncio
from typing import NoReturn

import msgspec

from app.api import conversation
from app.api.body import parse_object
from app.api.dialects.base import Dialect
from app.api.errors import ApiError
from app.rewrite import fingerprint
from engines.chat.request import Endpoint, Request, chat_size
from engines.chat.roles import disorder, in_order
from engines.context.contract import Job
from engines.context.trim import TrimEngine
from engines.context.units import protected

PROSE = "The build of src/main.py failed with error 42, so read the log and say why. " * 4
IMAGE = "data:image/png;base64,AAAA"
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
RUNNER = asyncio.Runner()


def _no_task(*_: object) -> NoReturn:
    raise AssertionError("a trim calls no model")


def check_request(kind: type[Dialect], data: bytes, is_translated: bool = True) -> None:
    try:
        body = parse_object(data)
        dialect = kind(body)
    except ApiError as error:
        assert error.status == 400
        msgspec.json.encode(kind.error_body(error))
        return
    msgspec.json.encode(dialect.request)
    dialect.opening()
    chat = Request(Endpoint.CHAT, dialect.request, chat_size(dialect.request))
    assert not disorder(chat.messages if is_translated else in_order(chat.messages))
    chat.sample(100)
    fingerprint.chain(
        fingerprint.digest(conversation.told_fields({}, body), fingerprint.opening(chat.messages)), chat.messages
    )
    _check_trim(chat)


def _check_trim(chat: Request) -> None:
    count, before = Job(0, 1.0, _no_task).count, msgspec.json.encode(chat.messages)
    fixed = count(protected(chat.messages))
    job = Job(max(fixed, (fixed + count(chat.messages)) // 2), 1.0, _no_task)
    short = RUNNER.run(TrimEngine().compress(chat.messages, job))
    assert not disorder(short)
    assert count(short) <= job.budget
    assert msgspec.json.encode(chat.messages) == before
    msgspec.json.encode(short)
