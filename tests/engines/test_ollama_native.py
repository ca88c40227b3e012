"""Ollama's own API, in what a real server on a CPU cannot show: a GPU, a thinking model, and releases from 0.30 on."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.support.chat import QUESTION, answer, conversation
from tests.support.process import eventually
from tests.support.proxy import backend

DEFAULT = 1024
READ = {"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}
CALL = {"tool_calls": [{"function": {"name": "read", "arguments": {"path": "a"}}}]}


class NativeOllama:
    def __init__(self):
        self.row = {"name": "m:latest", "digest": "d", "details": {"format": "gguf"}}
        self.capabilities = ["completion", "tools", "thinking"]
        self.loadable = self.on_gpu = 2**20
        self.window = None
        self.loads, self.chats = [], []
        self.scripts = []  # the messages of the next answers. A string is an error
        self.written = 2
        self.failed_loads = []
        self.may_fail = asyncio.Event()
        self.may_fail.set()

    async def handle(self, request):
        body = await request.json() if request.can_read_body else {}
        if request.path in ("/api/chat", "/api/generate"):
            return await self.generate(body)
        on_gpu = 100 if (self.window or 0) <= self.on_gpu else 80
        running = [self.row | {"context_length": self.window, "size": 100, "size_vram": on_gpu}] if self.window else []
        info = {"general.architecture": "llama", "llama.context_length": 8192}
        pages = {
            "/v1/models": {"data": [{"id": "m:latest", "owned_by": "library"}]},
            "/api/version": {"version": "0.33.0"},
            "/api/tags": {"models": [self.row]},
            "/api/ps": {"models": running},
            "/api/show": {"model_info": info, "capabilities": self.capabilities},
        }
        return web.json_response(pages[request.path])

    async def generate(self, body):
        size = body.get("options", {}).get("num_ctx", DEFAULT)
        if size > self.loadable:
            self.failed_loads.append(size)
            await self.may_fail.wait()
            self.window = None
            return web.json_response({"error": "model requires more system memory than is available"}, status=500)
        if size != self.window:
            self.window = size
            self.loads.append(size)
        if "messages" not in body:
            return web.json_response({"done": True})
        self.chats.append(body)
        tokens = sum(len(message["content"]) for message in body["messages"]) // 4
        if tokens >= size and self.row["details"]["format"] == "gguf":
            refusal = {"type": "exceed_context_size_error", "n_prompt_tokens": tokens, "n_ctx": size}
            return web.json_response({"error": json.dumps({"error": refusal})}, status=400)
        script = self.scripts.pop(0) if self.scripts else [{"content": "She slept."}]
        lines = [{"error": each} if isinstance(each, str) else {"message": each, "done": False} for each in script]
        lines.append({"done": True, "done_reason": "stop", "prompt_eval_count": tokens, "eval_count": self.written})
        return web.Response(text="".join(json.dumps(line) + "\n" for line in lines))


@pytest.fixture
async def native():
    box = NativeOllama()
    runner = web.ServerRunner(web.Server(box.handle))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    box.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    yield box
    await runner.cleanup()


@pytest.mark.parametrize("target", ["a/m:latest", "a/m"])
@pytest.mark.parametrize("short_of", ["loadable", "on_gpu"])
async def test_a_window_that_is_too_large_is_tried_once_and_the_chat_is_shortened(native, serve, short_of, target):
    setattr(native, short_of, 2048)
    proxy = await serve(native, models={"m": {"targets": [target]}}, compression={"engine": "trim"})
    assert "x-failwise-compressed" not in (await answer(proxy, False, conversation(1500), max_tokens=9))[1]
    for _ in range(2):
        assert (await answer(proxy, False, conversation(3000), max_tokens=9))[1]["x-failwise-compressed"] == "trim"
    assert native.loads == [DEFAULT, 2048, *([4096] if short_of == "on_gpu" else []), 2048]
    assert all(chat["truncate"] is False and "shift" not in chat for chat in native.chats)


async def test_only_the_trained_window_shortens_a_chat(native, serve):
    proxy = await serve(native, compression={"engine": "trim"})
    shortened = [
        (await answer(proxy, True, conversation(size)))[1].get("x-failwise-compressed") for size in (7800, 9000)
    ]
    assert (shortened, native.loads) == ([None, "trim"], [DEFAULT, 8192])


async def test_an_answer_that_went_past_the_window_is_written_again_in_a_larger_one(native, serve):
    native.written = 1500
    reply = (await (await serve(native)).chat()).json()
    assert (reply["choices"][0]["finish_reason"], native.loads) == ("stop", [DEFAULT, 2048])
    assert native.chats[0]["options"]["num_predict"] < DEFAULT


async def test_a_model_on_mlx_is_not_held_to_the_size_that_it_reports(native, serve):
    native.row["details"]["format"] = "safetensors"
    assert "x-failwise-compressed" not in (await answer(await serve(native), False, conversation(5000)))[1]
    assert "num_ctx" not in native.chats[0]["options"]


async def test_a_call_that_ollama_cannot_read_is_asked_for_again_after_the_text(native, serve):
    said = [{"thinking": "Hm."}, {"content": "Let me"}, {"content": " read it."}]
    native.scripts = [[*said, "error parsing tool call: invalid character ']'"], [*said, CALL]]
    streamed = await (await serve(native)).stream(tools=[READ], temperature=0)
    assert (streamed.text, streamed.finish_reasons) == ("Let me read it.", ["tool_calls"])
    assert native.chats[1]["options"]["temperature"] > 0


async def test_a_chat_is_put_in_its_words(native, serve):
    native.capabilities.append("vision")
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    call = {"id": "c", "type": "function", "function": {"name": "read", "arguments": '{"path": "a"}'}}
    history = [
        {"role": "user", "content": [{"type": "text", "text": "Look."}, image]},
        {"role": "assistant", "content": None, "reasoning_content": "Hm.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "x"},
    ]
    fields = {"reasoning_effort": "minimal", "max_completion_tokens": 9, "stop": "END", "top_k": 5}
    await answer(await serve(native), False, history, **fields)
    assert native.chats[0] == {
        "model": "m:latest",
        "messages": [
            {"role": "user", "content": "Look.", "images": ["AAAA"]},
            {
                "role": "assistant",
                "content": "",
                "thinking": "Hm.",
                "tool_calls": [{"id": "c"} | CALL["tool_calls"][0]],
            },
            {"role": "tool", "content": "x", "tool_name": "read", "tool_call_id": "c"},
        ],
        "think": "low",
        "options": {"top_k": 5, "stop": ["END"], "num_predict": 9, "num_ctx": DEFAULT},
        "truncate": False,
    }


async def test_an_image_never_goes_to_a_model_that_does_not_see(native, serve):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    reply = await (await serve(native)).chat([{"role": "user", "content": [image]}])
    assert (reply.status_code, native.chats) == (400, [])


async def test_a_model_of_the_config_is_found_without_its_tag(native, serve):
    proxy = await serve(backends={"a": backend(native)}, models={"m": {"aliases": ["other"]}})
    assert (await answer(proxy, False, QUESTION, "other"))[0] == "She slept."


async def test_two_windows_that_fail_together_leave_the_smaller_one_ruled_out(native, serve):
    native.loadable = 2048
    native.may_fail.clear()
    proxy = await serve(native, compression={"engine": "trim"})
    await answer(proxy, False)
    chats = []
    for size in (3000, 7800):
        chats.append(asyncio.create_task(proxy.chat(conversation(size), max_tokens=9)))
        await eventually(lambda: len(native.failed_loads) == len(chats))
    native.may_fail.set()
    assert [each.headers["x-failwise-compressed"] for each in await asyncio.gather(*chats)] == ["trim", "trim"]
    assert native.failed_loads == [4096, 8192]


@pytest.mark.parametrize(
    "fields", [{"top_k": "5", "min_p": ""}, {"response_format": {"type": "text", "json_schema": {"schema": {"a": 1}}}}]
)
async def test_an_odd_field_that_its_compatible_route_ignores_is_left_out(native, serve, fields):
    await answer(await serve(native), False, **fields)
    assert "format" not in native.chats[0]
    assert set(native.chats[0]["options"]) == {"num_ctx", "num_predict"}


async def test_a_name_is_found_in_any_case(native, serve):
    proxy = await serve(native)
    assert [(await proxy.chat(model=name)).status_code for name in ("M", "m:Latest", "N")] == [200, 200, 404]
