"""The requests that are sent, and the sending of one."""

import asyncio
import functools
import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import aiohttp

from bench.answers import CHAT, MODEL, Json, Outcome, judge, new_mark, question
from bench.processes import BenchError

PATIENCE = 120  # seconds, for one answer or for a server to start
_PROSE = "The ledger of the eastern depot was compared with the shipping notes, and the totals agree. "
_CODE = (
    'def total(rows):\n    """Add the "amount" of each row — in cents."""\n    return sum(r["amount"] for r in rows)\n'
)
_PARAMETERS = {"type": "object", "properties": {"path": {"type": "string"}}}
_TOOLS = [{"type": "function", "function": {"name": "read", "description": "Read a file", "parameters": _PARAMETERS}}]


@dataclass(frozen=True)
class Ask:
    mark: str
    body: bytes
    stream: bool = False
    path: str = CHAT
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Result:
    outcome: Outcome
    seconds: float
    status: int  # 0 if the connection failed
    body: bytes

    def __str__(self) -> str:
        return f"{self.outcome}, status {self.status}, ending in {self.body[-400:]!r}"


def prose(size: int) -> str:
    return (_PROSE * (size // len(_PROSE) + 1))[:size]


def chat(stream: bool = False, history: Sequence[Json] = (), size: int = 1000) -> Ask:
    mark = new_mark()
    messages = [*history, {"role": "user", "content": f"{prose(size)} {question(mark)}"}]
    return Ask(mark, json.dumps({"model": MODEL, "stream": stream, "messages": messages}).encode(), stream)


def agent(size: int) -> Ask:
    """A tool-calling history of this many bytes. The mark is also at its start, so that no two share a prefix."""
    mark = new_mark()
    return Ask(mark, _agent_template(size).replace(b"<mark>", mark.encode()))


@functools.cache
def _agent_template(size: int) -> bytes:
    messages: list[Json] = [
        {"role": "system", "content": f"You are agent <mark>. {prose(2000)}"},
        {"role": "user", "content": "Find out why the totals differ."},
    ]
    for step in range((size - 2500) // len(json.dumps(_agent_step(0), ensure_ascii=False).encode())):
        messages += _agent_step(step)
    messages += [{"role": "assistant", "content": "Found it."}, {"role": "user", "content": question("<mark>")}]
    return json.dumps({"model": MODEL, "tools": _TOOLS, "messages": messages}, ensure_ascii=False).encode()


def _agent_step(step: int) -> list[Json]:
    function = {"name": "read", "arguments": json.dumps({"path": f"src/ledger/part_{step:05}.py"})}
    call = {"id": f"call_{step:05}", "type": "function", "function": function}
    return [
        {"role": "assistant", "content": prose(120), "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": f"# part {step:05}\n{_CODE * 16}"},
    ]


def session(url: str, headers: Mapping[str, str] | None = None) -> aiohttp.ClientSession:
    # Idle connections go sooner than any server drops them, so that no request is lost in that race.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=1)
    headers = {"Content-Type": "application/json", **(headers or {})}
    return aiohttp.ClientSession(url, connector=connector, headers=headers, timeout=aiohttp.ClientTimeout(PATIENCE))


async def send(http: aiohttp.ClientSession, ask: Ask, on_text: Callable[[], None] | None = None) -> Result:
    """`on_text` is called once, when the answer's first word arrives."""
    began, body = time.perf_counter(), bytearray()
    try:
        async with http.post(ask.path, data=ask.body, headers=ask.headers) as response:
            async for piece in response.content.iter_any():
                body += piece
                if on_text and ask.mark.encode() in body:
                    on_text()
                    on_text = None
            status = response.status
    except (aiohttp.ClientError, TimeoutError) as error:
        status = 0
        body += repr(error).encode()
    seconds = time.perf_counter() - began
    return Result(judge(ask.path, ask.mark, status, bytes(body), ask.stream), seconds, status, bytes(body))


async def whole(http: aiohttp.ClientSession, ask: Ask, on_text: Callable[[], None] | None = None) -> float:
    """The seconds that an answer took. One that is not whole ends the run, as its cost would mean nothing."""
    result = await send(http, ask, on_text)
    if result.outcome is not Outcome.WHOLE:
        raise BenchError(f"an answer was not whole: {result}")
    return result.seconds


async def until_answering(http: aiohttp.ClientSession, check_alive: Callable[[], None] = lambda: None) -> int:
    """Ready means a whole answer, which is the same test for every proxy. Gives the requests that were replied to."""
    deadline, replies = time.monotonic() + PATIENCE, 0
    while True:
        result = await send(http, chat())
        replies += bool(result.status)
        if result.outcome is Outcome.WHOLE:
            return replies
        check_alive()
        if time.monotonic() > deadline:
            raise BenchError(f"no whole answer in {PATIENCE} s. The last: {result}")
        await asyncio.sleep(0.02)
