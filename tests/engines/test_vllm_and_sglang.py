"""vLLM and SGLang, against boxes that answer as their source does."""

import pytest

from engines.inference.registry import ENGINES
from tests.support.chat import QUESTION, conversation, text_of
from tests.support.simulator import TEXT, Answer, Cut, Generic, Reply, count_tokens, trailing_assistant_text

WINDOW, POOL = 8192, 2042
BEGUN = {"role": "assistant", "content": TEXT[:20]}
CALL = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}


class Vllm(Generic):
    owner = "vllm"

    def describe(self, model):
        return {"owned_by": self.owner, "max_model_len": WINDOW}

    def listing(self):
        adapter = {"id": "lora", "owned_by": self.owner, "parent": "m", "max_model_len": None}
        return {"data": [*super().listing()["data"], adapter]}

    def side_route(self, request):
        if request.path == "/tokenize":
            return Reply(200, {"count": count_tokens(request.body, self.box.chars_per_token)})
        return Reply(200) if request.path == "/health" else super().side_route(request)

    def continued_text(self, request):
        return trailing_assistant_text(request) if request.body.get("continue_final_message") else ""

    def overflow(self, request, window):
        return self.error(
            400,
            f"This model's maximum context length is {window} tokens. However, your prompt contains at least "
            f"{window + 1} input tokens. Please reduce the length of the input prompt.",
        )


class Sglang(Vllm):
    owner = "sglang"
    info_path = "/server_info"
    truncates = False

    def side_route(self, request):
        if request.path == self.info_path:
            return Reply(200, {"max_req_input_len": self.box.models["m"].window, "allow_auto_truncate": self.truncates})
        return super().side_route(request)

    def overflow(self, request, window):
        request.truncated = self.truncates
        message = f"Input length ({request.tokens} tokens) exceeds the maximum allowed length ({window} tokens)."
        return None if self.truncates else Reply(400, {"object": "error", "message": message, "code": 400})


@pytest.fixture
def server(box):
    async def start(kind, window=WINDOW, **settings):
        started = await box(models={"m": window})
        started.engine = kind(started)
        vars(started.engine).update(settings)
        return started

    return start


@pytest.mark.parametrize(
    ("kind", "settings", "window", "paths"),
    [
        (Vllm, {}, WINDOW, ["/health"]),
        (Sglang, {}, POOL, ["/server_info"]),
        (Sglang, {"info_path": "/get_server_info"}, POOL, ["/server_info", "/get_server_info"]),
        (Sglang, {"info_path": None}, WINDOW, ["/server_info", "/get_server_info"]),
    ],
)
async def test_a_probe_only_reads_and_finds_the_real_window(server, probed, kind, settings, window, paths):
    a = await server(kind, POOL, **settings)
    backend = await probed(a)
    assert (backend.engine.name, backend.window("m"), backend.window("lora")) == (kind.owner, window, window)
    assert (backend.describe("m").loaded, backend.cuts_silently("m")) == (True, False)
    assert [(each.method, each.path) for each in a.probes + a.requests] == [("GET", p) for p in ["/v1/models", *paths]]


async def test_a_dead_vllm_engine_is_down_though_it_lists_its_model(server, probed):
    a = await server(Vllm)
    a.overrides["/health"] = Reply(503)
    backend = await probed(a)
    assert not backend.up
    assert "engine has died" in backend.problem.message
    a.overrides.clear()
    await backend.probe()
    assert backend.up


@pytest.mark.parametrize("kind", [Vllm, Sglang])
async def test_a_broken_stream_is_continued(server, serve, kind):
    a = await server(kind)
    a.fail(Cut(12))
    streamed = await (await serve(a)).stream()
    assert (streamed.whole, streamed.text) == (True, TEXT)
    assert (a.requests[1].body["continue_final_message"], a.requests[1].body["add_generation_prompt"]) == (True, False)


@pytest.mark.parametrize("kind", [Vllm, Sglang])
async def test_an_overflow_is_shortened_and_the_summary_does_not_think(server, serve, kind):
    a = await server(kind, POOL)
    assert text_of(await (await serve(a)).chat(conversation(3000))) == TEXT
    assert a.requests[-1].tokens < POOL
    assert {"enable_thinking": False} in [each.body.get("chat_template_kwargs") for each in a.requests]


async def test_a_count_that_stopped_at_the_window_does_not_shrink_later_estimates(server, serve):
    async def estimate():
        reply = await proxy.http.post("/v1/messages/count_tokens", json={"model": "m", "messages": history})
        return reply.json()["input_tokens"]

    a, history = await server(Vllm), conversation(4000)[1:]
    a.overrides["/tokenize"] = Reply(404)
    proxy = await serve(a, compression={"engine": "off"})
    before = await estimate()
    assert (await proxy.chat(conversation(30_000))).status_code == 400
    assert a.requests[0].tokens > 3 * WINDOW
    assert await estimate() == before
    await proxy.chat(history)  # a true count does teach
    assert await estimate() != before


async def test_sglang_is_never_left_to_truncate(server, serve):
    a = await server(Sglang, POOL, truncates=True)
    proxy, fits = await serve(a), conversation(1600)
    assert text_of(await proxy.chat(fits, max_tokens=200)) == TEXT
    assert a.requests[0].messages == fits
    a.chars_per_token = 2.5  # only a real count shows that the next one does not fit
    assert text_of(await proxy.chat(conversation(1600, turn_tokens=80), max_tokens=200)) == TEXT
    assert not any(each.truncated for each in a.requests)


async def test_sglang_continues_a_clients_own_last_message(server, serve):
    a = await server(Sglang)
    assert text_of(await (await serve(a)).chat([*QUESTION, BEGUN])) == TEXT[20:]


async def test_sglang_continues_a_thinking_answer_outside_a_thought(server, serve):
    a = await server(Sglang)
    a.answer = Answer(reasoning="The lamp matters.")
    a.fail(Cut(20))
    assert (await (await serve(a)).stream()).text == TEXT
    assert [each.body.get("chat_template_kwargs") for each in a.requests] == [None, {"enable_thinking": False}]


@pytest.mark.parametrize(
    ("last", "fields"), [(BEGUN | {"tool_calls": [CALL]}, {}), (BEGUN, {"continue_final_message": False})]
)
def test_a_finished_turn_stays_the_assistants_on_sglang(last, fields):
    messages = [*QUESTION, last]
    body = {"messages": messages, **fields}
    ENGINES["sglang"].wire.respell(body)
    assert body == {"messages": [*QUESTION, last | {"reasoning_content": ""}], **fields}
    assert "reasoning_content" not in messages[-1]


@pytest.mark.parametrize("stray", ["text", 5, ["text"], {"role": "assistant"}])
def test_a_completions_stray_messages_field_is_left_for_sglang_to_judge(stray):
    body = {"prompt": "Hi", "messages": stray}
    ENGINES["sglang"].wire.respell(body)
    assert body == {"prompt": "Hi", "messages": stray}
