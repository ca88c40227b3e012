"""The soak's clients: what they send, and the tally of what they get."""

import asyncio
import contextlib
import json
import random
import re
import secrets
import sys
from collections import Counter
from collections.abc import Callable, Coroutine
from dataclasses import replace
from pathlib import Path

import aiohttp

from bench import client
from bench.answers import (
    CHAT,
    EMBEDDINGS,
    MESSAGES,
    MODEL,
    OLLAMA,
    RESPONSES,
    SCHEMA,
    TOOL,
    TOOLS,
    Json,
    Kind,
    Outcome,
    new_mark,
    question,
)
from bench.boxes import FLAWED
from bench.client import Ask, Result

WINDOW = 4096  # tokens
MOST_SHOWN = 10  # bad answers of each kind
BAD_REQUESTS = [
    (CHAT, b'{"model": "m", "messages": [{"role'),
    (CHAT, b'{"model": "m", "messages": "hello"}'),
    (CHAT, b"\xff\xfe"),
    (MESSAGES, b"[]"),
    (RESPONSES, b'{"model": 7, "input": "Hello"}'),
    (EMBEDDINGS, b""),
    (OLLAMA, b'{"model": "m", "messages": [{"role": "robot"}]}'),
    (RESPONSES, b'{"model": "m", "input": "Hello", "previous_response_id": "resp_gone"}'),
]
# What each dialect's request adds, to offer the tool and to ask for reasoning.
OFFERS: dict[str, Json] = {
    CHAT: {"tools": TOOLS},
    OLLAMA: {"tools": TOOLS},
    MESSAGES: {"tools": [{"name": TOOL, "input_schema": SCHEMA}]},
    RESPONSES: {"tools": [{"type": "function", "name": TOOL, "parameters": SCHEMA}]},
}
THINKING: dict[str, Json] = {
    CHAT: {},
    OLLAMA: {"think": True},
    MESSAGES: {"thinking": {"type": "enabled", "budget_tokens": 1024}},
    RESPONSES: {"reasoning": {"summary": "auto"}},
}
# How much of the request is sent, and the longest wait before leaving.
HANG_UPS = {"headers": 0.05, "body": 0.05, "sent": 0.0, "waiting": 0.05, "reading": 0.4}


class Traffic:
    def __init__(self, http: aiohttp.ClientSession, port: int, seed: int, folder: Path) -> None:
        """The bodies of a request whose answer is broken, and of that answer, are written to `folder`."""
        self._folder = folder
        self.sent = 0
        self.outcomes: Counter[tuple[str, Outcome]] = Counter()
        self._http, self._port, self._dice = http, port, random.Random(seed)

    async def run(self, seconds: float, rate: float) -> None:
        """Clients arrive at a steady rate, however slow the answers are. Ends when the last has left."""
        kinds = self._dice.choices(list(MIX), [weight for weight, _ in MIX.values()], k=round(seconds * rate))
        async with asyncio.TaskGroup() as clients:
            for kind in kinds:
                clients.create_task(MIX[kind][1](self, kind, random.Random(self._dice.random())))
                await asyncio.sleep(1 / rate)

    async def _ask(self, kind: str, ask: Ask, is_bad: bool = False) -> Result:
        self.sent += 1
        result = await client.send(self._http, ask)
        outcome = Outcome.REFUSED if is_bad and 400 <= result.status < 500 else result.outcome
        self.outcomes[kind, outcome] += 1
        if (
            outcome not in (Outcome.WHOLE, Outcome.REFUSED, Outcome.STOPPED)
            and self.outcomes[kind, outcome] <= MOST_SHOWN
        ):
            print(f"{kind} {ask.mark} (stream: {ask.stream}): {result}", file=sys.stderr)
        if outcome in (Outcome.BROKEN, Outcome.MISDELIVERED):
            (self._folder / f"{ask.mark}.request").write_bytes(ask.body)
            (self._folder / f"{ask.mark}.answer").write_bytes(result.body)
        return result

    async def chat(self, kind: str, dice: random.Random) -> None:
        await self._ask(kind, client.chat(stream=dice.random() < 0.5, size=dice.randrange(4000)))

    async def messages(self, kind: str, dice: random.Random) -> None:
        mark = new_mark()
        fields = {"max_tokens": 1024, "messages": [{"role": "user", "content": question(mark)}]}
        await self._ask(kind, _request(MESSAGES, mark, stream=dice.random() < 0.5, **fields))

    async def responses(self, kind: str, dice: random.Random) -> None:
        """A chain of stored responses, some of which is then deleted."""
        previous = None
        for _ in range(dice.randint(1, 3)):
            mark = new_mark()
            fields = {"input": f"{secrets.token_hex(200)} {question(mark)}", "previous_response_id": previous}
            result = await self._ask(kind, _request(RESPONSES, mark, stream=dice.random() < 0.5, **fields))
            if result.outcome is not Outcome.WHOLE:
                return
            previous = re.findall(r"resp_\w+", result.body.decode())[0]
        if dice.random() < 0.2:
            async with self._http.delete(f"{RESPONSES}/{previous}") as deleted:
                self.outcomes["delete", Outcome.WHOLE if deleted.ok else Outcome.BROKEN] += 1

    async def mended(self, kind: str, dice: random.Random) -> None:
        flaw, of_kind = dice.choice(list(zip(FLAWED, (Kind.REASONING, Kind.TEXT, Kind.CALL), strict=True)))
        fields = {"user": flaw} | (OFFERS[CHAT] if of_kind is Kind.CALL else {})
        await self._ask(kind, _in_any_dialect(new_mark(of_kind), {CHAT: fields}, dice))

    async def tool_call(self, kind: str, dice: random.Random) -> None:
        await self._ask(kind, _in_any_dialect(new_mark(Kind.CALL), OFFERS, dice))

    async def reasoning(self, kind: str, dice: random.Random) -> None:
        await self._ask(kind, _in_any_dialect(new_mark(Kind.REASONING), THINKING, dice))

    async def embeddings(self, kind: str, dice: random.Random) -> None:
        mark = new_mark()
        await self._ask(kind, _request(EMBEDDINGS, mark, input=question(mark)))

    async def overflow(self, kind: str, dice: random.Random) -> None:
        """A conversation that is too long from its first turn, and goes on with questions that recall its turns."""
        topic = new_mark()
        history = [message for turn in range(WINDOW // 150) for message in _turn(topic, turn)]
        for turn in range(3):
            mark = new_mark()
            asked = {"role": "user", "content": f"What is in locker{dice.randrange(10)}x? {question(mark)}"}
            await self._ask(kind, _request(CHAT, mark, stream=dice.random() < 0.5, messages=[*history, asked]))
            history += _turn(topic, -turn)

    async def new_conversation(self, kind: str, dice: random.Random) -> None:
        ask = client.chat(size=50)
        await self._ask(kind, replace(ask, headers={"x-failwise-conversation-id": ask.mark * 8}))

    async def bad_request(self, kind: str, dice: random.Random) -> None:
        mark = new_mark()
        unknown_model = json.dumps({"model": mark, "messages": [{"role": "user", "content": "Hello"}]}).encode()
        path, body = dice.choice([*BAD_REQUESTS, (CHAT, unknown_model)])
        await self._ask(kind, Ask(mark, body, path=path), is_bad=True)

    async def hang_up(self, kind: str, dice: random.Random) -> None:
        phase, body = dice.choice(list(HANG_UPS)), client.chat(stream=dice.random() < 0.7).body
        lines = [f"POST {CHAT} HTTP/1.1", "Host: 127.0.0.1", "Content-Type: application/json"]
        head = "\r\n".join([*lines, f"Content-Length: {len(body)}", "", ""]).encode()
        _, writer = await asyncio.open_connection("127.0.0.1", self._port)
        with contextlib.closing(writer):
            writer.write({"headers": head[:-10], "body": head + body[:100]}.get(phase, head + body))
            await asyncio.sleep(dice.uniform(0, HANG_UPS[phase]))
        self.sent += phase != "headers"  # half a head is not yet a request
        self.outcomes[kind, Outcome.ABANDONED] += 1


def _request(path: str, mark: str, **fields: object) -> Ask:
    return Ask(mark, json.dumps({"model": MODEL, **fields}).encode(), bool(fields.get("stream")), path)


def _in_any_dialect(mark: str, options: dict[str, Json], dice: random.Random) -> Ask:
    path, messages = dice.choice(list(options)), [{"role": "user", "content": question(mark)}]
    fields = {"input": messages} if path == RESPONSES else {"messages": messages, "max_tokens": 2048}
    return _request(path, mark, stream=dice.random() < 0.5, **fields, **options[path])


def _turn(topic: str, number: int) -> list[Json]:
    text = f"Entry {number} of {topic} is in locker{number}x. {client.prose(400)}"
    return [{"role": "user", "content": text}, {"role": "assistant", "content": text}]


MIX: dict[str, tuple[int, Callable[[Traffic, str, random.Random], Coroutine[None, None, None]]]] = {
    "chat": (30, Traffic.chat),
    "messages": (10, Traffic.messages),
    "responses": (10, Traffic.responses),
    "tool call": (20, Traffic.tool_call),
    "reasoning": (15, Traffic.reasoning),
    "mended": (10, Traffic.mended),
    "embeddings": (6, Traffic.embeddings),
    "overflow": (4, Traffic.overflow),
    "new conversation": (25, Traffic.new_conversation),
    "bad request": (5, Traffic.bad_request),
    "hang-up": (10, Traffic.hang_up),
}
