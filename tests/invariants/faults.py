"""The ways in which a box fails. A new fault is a row of FAULTS, and the state machine deals it out with the rest."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

import httpx

from tests.support.simulator import DONE, GUARD_MESSAGE, Omlx, event


@dataclass(frozen=True, kw_only=True)
class Fault:
    """It has a `refusal`, an `ending` or `output`. A refusal may quote the box's {key}, and the {end} of its prompt."""

    refusal: tuple[int, str] | None = None  # the status and the message, in place of an answer
    ending: Callable[..., AsyncIterator[bytes]] | None = None  # given the box: what replaces the rest of an answer
    output: bytes = b""  # the events that replace a whole fresh answer
    arguments: str = ""  # replace those of a call
    refuses: Callable[[dict], bool] | None = None  # the bodies that its refusal is for, where a repair cures it
    fills_window: bool = False  # the answer stops half way, at the end of the window
    is_memory: bool = False  # the box still counts as working, so this is no reason to compress
    is_off: bool = False  # it takes no connection until it recovers


def chunk(text="", finish_reason=None, field="content"):
    return event({"choices": [{"index": 0, "delta": {field: text}, "finish_reason": finish_reason}]})


def sends(*events, then=None):
    async def ending(box):
        for each in events:
            yield each
        if then:
            await then()

    return ending


async def drop():
    raise httpx.ReadError("connection reset")


async def hang():
    await asyncio.Future()


async def memory_abort(box):
    if box.engine == "omlx":  # it tells the error as the model's text first
        yield chunk(f"\n\n[Error: {Omlx.abort_message}]")
    yield event({"error": {"message": Omlx.abort_message}}) + DONE


FAULTS = {
    "drop": Fault(ending=sends(then=drop)),
    "500": Fault(refusal=(500, "the worker for account {key} has crashed")),
    "503": Fault(refusal=(503, "no worker is free for account {key}")),
    "memory refusal": Fault(refusal=(400, GUARD_MESSAGE), is_memory=True),
    "memory abort": Fault(ending=memory_abort, is_memory=True),
    "no finish reason": Fault(ending=sends(DONE)),
    "stall": Fault(ending=sends(then=hang)),
    "off": Fault(ending=sends(then=hang), is_off=True),
    "garbage": Fault(output=chunk("!" * 400) + chunk(finish_reason="length") + DONE),
    "empty turn": Fault(output=chunk(finish_reason="stop") + DONE),
    "reasoning loop": Fault(output=chunk("Wait, check again. " * 400, "length", "reasoning_content") + DONE),
    "quoting refusal": Fault(refusal=(500, "the template failed near {end}")),
    "cut call": Fault(arguments='{"path": "a.t'),
    "call without its argument": Fault(arguments="{}"),
    "strict about parts": Fault(
        refusal=(400, "messages[1].content must be a string"),
        refuses=lambda body: any(
            isinstance(each["content"], list) and "image" not in str(each) for each in body["messages"]
        ),
    ),
    "strict about fields": Fault(
        refusal=(400, "Unknown parameter: 'tools[0].function.description'"),
        refuses=lambda body: '"description"' in json.dumps(body),
    ),
    "full window": Fault(fills_window=True),
}
