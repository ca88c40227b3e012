"""A simulated oMLX or llama-server on loopback, with just enough of the chat API for the demo's scenes."""

import asyncio
import contextlib
import itertools
import json
import math
import re
from collections.abc import AsyncIterator
from typing import Self

from aiohttp import web

from app.commands.demo.scenes import CALM, MODEL, SCENES, TEXT, Fault, Scene
from engines.chat.json import Json

WINDOW = 4096  # tokens
PACE = 0.01  # seconds for each word
CUT_AFTER = 12  # words
WORD = re.compile(r"\s*\S+")
LOOP = " Perhaps something remains unchecked, therefore reconsider everything."
MEMORY_REFUSAL = (
    "oMLX prefill memory guard rejected this prompt: Prefill would require ~51.50 GB peak (current 40.00 GB + "
    "KV+SDPA 11.50 GB) but dynamic ceiling is 48.00 GB. Free system memory, or reduce context length."
)


class Box:
    def __init__(self, engine: str, *, is_faulty: bool) -> None:
        self.engine = engine
        self.is_faulty = is_faulty
        self.text = TEXT
        self.url = ""
        self.last_messages: list[Json] = []

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[Self]:
        app = web.Application(client_max_size=2**29)
        app.router.add_get("/v1/models", self._list_models)
        app.router.add_get("/v1/models/status", self._report_memory)
        app.router.add_post("/v1/chat/completions", self._chat)
        runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
            yield self
        finally:
            await runner.cleanup()

    async def _list_models(self, _: web.Request) -> web.Response:
        return web.json_response({"data": [{"id": MODEL, "owned_by": self.engine, "max_model_len": WINDOW}]})

    async def _report_memory(self, _: web.Request) -> web.Response:
        memory = {"current_model_memory": 4 * 2**30, "final_ceiling": 48 * 2**30}
        return web.json_response({"models": [{"id": MODEL, "loaded": True}], **memory})

    async def _chat(self, request: web.Request) -> web.StreamResponse:
        body = await request.json()
        messages = self.last_messages = body["messages"]
        scene = next((each for each in SCENES if str(messages[-1].get("content")).startswith(each.question)), CALM)
        fault = scene.fault if self.is_faulty else None
        tokens = math.ceil(sum(len(str(message.get("content"))) for message in messages) / 4) + 4 * len(messages)
        if fault is Fault.MEMORY_CEILING:
            return _refusal(MEMORY_REFUSAL)
        if tokens >= WINDOW:
            return _refusal(f"Prompt too long: {tokens} tokens exceeds max context window of {WINDOW} tokens")
        limit = min(WINDOW - tokens, body.get("max_completion_tokens") or body.get("max_tokens") or WINDOW)
        deltas = self._generate(scene, fault, messages[-1])
        finish_reason = "length" if len(deltas) > limit else "tool_calls" if scene.tool and not fault else "stop"
        deltas = deltas[:limit]
        usage = {"prompt_tokens": tokens, "completion_tokens": len(deltas), "total_tokens": tokens + len(deltas)}
        if not body.get("stream"):
            await asyncio.sleep(PACE * len(deltas))
            whole = _completion(message=_joined(deltas), finish_reason=finish_reason)
            return web.json_response(whole | {"usage": usage})
        chunks = [_completion(delta=delta) for delta in deltas]
        if fault is Fault.CUT_STREAM:
            return await _stream(request, chunks[:CUT_AFTER], is_cut=True)
        return await _stream(request, [*chunks, _completion(delta={}, finish_reason=finish_reason) | {"usage": usage}])

    def _generate(self, scene: Scene, fault: Fault | None, last_message: Json) -> list[Json]:
        """A delta for each token. A last message from the assistant is continued."""
        if fault is Fault.LOOP:
            words = itertools.islice(itertools.cycle(WORD.findall(LOOP)), WINDOW)
            return [{"reasoning_content": word} for word in words]
        if fault is Fault.CALL_AS_TEXT:
            text = f'<tool_call>\n{{"name": "{scene.tool}", "arguments": {scene.arguments}}}\n</tool_call>'
        elif scene.tool:
            function = {"name": scene.tool, "arguments": scene.arguments}
            return [{"tool_calls": [{"index": 0, "id": "call_1", "type": "function", "function": function}]}]
        else:
            begun = str(last_message.get("content")) if last_message.get("role") == "assistant" else ""
            text = self.text.removeprefix(begun)
        # oMLX drops the space at the start of a continuation.
        return [{"content": word} for word in WORD.findall(text.lstrip() if self.engine == "omlx" else text)]


def _refusal(message: str) -> web.Response:
    return web.json_response({"error": {"message": message, "type": "invalid_request_error"}}, status=400)


def _completion(**choice: object) -> Json:
    kind = "chat.completion.chunk" if "delta" in choice else "chat.completion"
    return {"object": kind, "model": MODEL, "choices": [{"index": 0, "finish_reason": None, **choice}]}


def _joined(deltas: list[Json]) -> Json:
    message: Json = {"role": "assistant", "content": ""}
    for delta in deltas:
        for name, piece in delta.items():
            message[name] = message[name] + piece if name in message else piece
    return message


async def _stream(request: web.Request, chunks: list[Json], *, is_cut: bool = False) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    with contextlib.suppress(ConnectionError):  # failwise hangs up on a loop
        await response.prepare(request)
        for chunk in [_completion(delta={"role": "assistant"}), *chunks]:
            await asyncio.sleep(PACE)
            await response.write(f"data: {json.dumps(chunk)}\n\n".encode())
        if not is_cut:
            await response.write_eof(b"data: [DONE]\n\n")
        elif transport := request.transport:
            await asyncio.sleep(0.05)  # a reader that meets the close together with the last chunks may discard them
            transport.close()
    return response
