"""Scripted boxes, each an httpx transport. They always stream.

Each fresh answer has its own voice, and its words are numbered: `v3w0 v3w1 v3w2`. A box goes on from the last word
that it is given, in the same voice if the same model began it. So a splice, a gap or a repeat shows in the text.
"""

import asyncio
import contextlib
import json
import math
import re
from dataclasses import dataclass

import httpx

from engines.chat.messages import text_of
from tests.invariants.faults import Fault, chunk, sends
from tests.support.simulator import DONE, event

WORDS = 8
PACE = 1  # seconds for a word, unless the box is told to emit
HIDDEN_REASONING = 1500  # tokens, which a cloud bills and does not send
ARGUMENTS = {"path": "a.txt"}
BAD_PART = "Invalid value: 'image'. Supported values are: 'text', 'image_url' and 'file'."
LAST_WORD = re.compile(r"v(\d+)w(\d+)$")


def words(voice):
    return [f"{' ' * bool(index)}v{voice}w{index}" for index in range(WORDS)]


def tokens(messages):
    return sum(len(text_of(message)) for message in messages) // 4


@dataclass(kw_only=True)
class Call:
    """A prompt that has reached a box."""

    backend: str
    model: str
    key: str
    body: dict
    voice: int | None = None  # of the fresh answer that it got
    fault: Fault | None = None  # whose output it got instead

    @property
    def messages(self):
        return self.body["messages"]


class Box(httpx.AsyncBaseTransport):
    def __init__(self, name, engine, model, window, voices, on_call):
        """`voices` is shared by the boxes, and holds the model behind each voice."""
        self.name, self.engine, self.model, self.window = name, engine, model, window
        self.has_listed = False
        self.billed = 0  # tokens, for every answer that it began
        self.fault, self._times, self._after = None, 0, 0
        self._voices, self._on_call = voices, on_call
        self._answers = []  # under way: each waits on a semaphore for its next word

    def fail(self, fault, times, after):
        """It strikes so many answers, those under way included, each once it has sent `after` deltas."""
        self.fault, self._times, self._after = fault, *((math.inf, 0) if fault.is_off else (times, after))

    def recover(self):
        self.fault = None

    def emit(self, deltas):
        for may_go_on in self._answers * deltas:
            may_go_on.release()

    @property
    def open_answers(self):
        return len(self._answers)

    async def handle_async_request(self, request):
        if self.fault and self.fault.is_off:
            raise httpx.ConnectError("no route to host")
        if request.url.path == "/v1/models":
            self.has_listed = True
            return httpx.Response(200, json={"data": [{"id": self.model, "max_model_len": self.window}]})
        if request.url.path != "/v1/chat/completions":
            return httpx.Response(404)
        body, key = json.loads(request.content), request.headers["authorization"].removeprefix("Bearer ")
        call = Call(backend=self.name, model=body["model"], key=key, body=body)
        self._on_call(call)
        return self._reply(call)

    def _reply(self, call):
        if (size := tokens(call.messages)) > self.window:
            return _error(400, f"Prompt too long: {size} tokens exceeds max context window of {self.window} tokens")
        if '"type": "image"' in json.dumps(call.messages):
            return _error(400, BAD_PART)
        if self.fault and self.fault.refusal and (not self.fault.refuses or self.fault.refuses(call.body)):
            status, message = self._strike().refusal
            return _error(status, message.format(key=call.key, end=text_of(call.messages[-1])[-60:]))
        output = min(WORDS + HIDDEN_REASONING * (self.engine == "generic"), call.body.get("max_tokens") or math.inf)
        self.billed += size + output
        if self.fault and self.fault.output and not call.messages[-1].get("partial"):
            call.fault = self._strike()
            body = Body(sends(call.fault.output)(self))
        else:
            body = Body(self._answer(self._events(call, size, output)))
        return httpx.Response(200, headers={"content-type": "text/event-stream"}, stream=body)

    def _deltas(self, call):
        last = call.messages[-1]
        cut = LAST_WORD.search(last["content"]) if last.get("partial") else None
        if cut and self._voices[int(cut[1])] == call.model:
            first, *rest = words(cut[1])[int(cut[2]) + 1 :] or [""]
            return [first.lstrip(), *rest]  # oMLX drops a continuation's leading space
        call.voice = len(self._voices)
        self._voices.append(call.model)
        return words(call.voice)

    def _events(self, call, size, output):
        deltas, calls, finish = self._deltas(call), b"", "stop"
        if self.fault and self.fault.fills_window:
            call.fault = self._strike()
            deltas, finish, output = deltas[: WORDS // 2], "length", min(output, self.window - size)
            size = self.window - output
        elif call.body.get("tools"):
            call.fault = self._strike() if self.fault and self.fault.arguments else None
            function = {"name": "write", "arguments": call.fault.arguments if call.fault else json.dumps(ARGUMENTS)}
            calls, finish = (
                event({"choices": [{"delta": {"tool_calls": [{"index": 0, "function": function}]}}]}),
                "tool_calls",
            )
        usage = event({"choices": [], "usage": {"prompt_tokens": size, "completion_tokens": output}})
        tells_usage = not call.body.get("stream") or call.body.get("stream_options")
        return [*map(chunk, deltas), calls + chunk(finish_reason=finish) + (usage if tells_usage else b"") + DONE]

    async def _answer(self, events):
        self._answers.append(may_go_on := asyncio.Semaphore(0))
        try:
            for sent, data in enumerate(events):
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(PACE):
                        await may_go_on.acquire()
                if self.fault and self.fault.ending and sent >= min(self._after, len(events) - 1):
                    async for part in self._strike().ending(self):
                        yield part
                    return
                yield data
        finally:
            self._answers.remove(may_go_on)

    def _strike(self):
        fault, self._times = self.fault, self._times - 1
        if not self._times:
            self.recover()
        return fault


class Body(httpx.AsyncByteStream):
    def __init__(self, parts):
        self._parts = parts

    def __aiter__(self):
        return self._parts

    async def aclose(self):
        await self._parts.aclose()


def _error(status, message):
    return httpx.Response(status, json={"error": {"message": message}})
