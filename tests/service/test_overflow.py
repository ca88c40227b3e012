"""A conversation that really does not fit loses as little as possible."""

import pytest

from tests.support.chat import QUESTION, answer, conversation, error
from tests.support.proxy import backend
from tests.support.simulator import TEXT, MemoryRefusal, Model

LONG = conversation(6000)
TRIM = {"engine": "trim"}


def assert_shortened(request, window):
    assert request.tokens < window
    assert not request.truncated
    assert request.messages[0] == LONG[0]
    assert request.messages[-1]["content"].endswith(QUESTION[0]["content"])


@pytest.mark.parametrize("engine", ["omlx", "llamacpp", "generic", "ollama"])
async def test_a_real_overflow_is_compressed(box, serve, engine):
    a = await box(engine, {"m": Model(4096)})
    proxy = await serve(a, compression=TRIM)
    for stream in (False, True):
        text, headers = await answer(proxy, stream, LONG)
        assert text == TEXT
        assert "x-failwise-compressed" in headers
        assert_shortened(a.requests[-1], 4096)
    assert not any(request.truncated for request in a.requests)
    assert await proxy.metric("recoveries_total", action="compress") >= 1


@pytest.mark.parametrize("engine", ["llamacpp", "ollama"])
async def test_a_conversation_that_nearly_fills_the_window_is_left_whole(box, serve, engine):
    a = await box(engine, {"m": 8192})
    proxy = await serve(a, compression=TRIM)
    for tokens in (2000, 7000):  # where an engine cannot count, the last turn's count is all that is known
        await answer(proxy, False, conversation(tokens))
    assert len(a.requests[-1].messages) == len(conversation(7000))


async def test_the_counts_in_an_error_correct_the_estimate(box, serve):
    a = await box("llamacpp", {"m": 12_000})
    a.chars_per_token = 1.2
    text, _ = await answer(await serve(a, compression=TRIM), False, LONG)
    assert text == TEXT
    assert a.requests[0].messages == LONG
    assert_shortened(a.requests[-1], 12_000)


async def test_a_target_with_room_comes_before_compression(box, serve):
    a, b = await box("llamacpp", {"m": 4096}), await box("omlx", {"m": 32_768})
    proxy = await serve(a, b, compression=TRIM)
    _, headers = await answer(proxy, False, LONG)
    assert (headers["x-failwise-backend"], b.requests[0].messages) == ("b", LONG)

    b.fail(MemoryRefusal(), times=None)
    assert (await proxy.chat(LONG)).status_code == 503
    assert all(request.messages == LONG for request in a.requests + b.requests)

    await b.stop()
    _, headers = await answer(proxy, False, LONG)
    assert headers["x-failwise-backend"] == "a"
    assert_shortened(a.requests[-1], 4096)


@pytest.mark.parametrize(("on_overflow", "answered_by"), [("compress", "m"), ("fallback", "big")])
async def test_on_overflow(box, serve, on_overflow, answered_by):
    a = await box("omlx", {"m": 4096, "big": 32_768})
    route = {"targets": ["a/m"], "fallbacks": ["big"], "on_overflow": on_overflow}
    _, headers = await answer(await serve(a, models={"r": route}, compression=TRIM), False, LONG, "r")
    assert headers["x-failwise-model"] == answered_by
    assert (a.requests[-1].messages == LONG) == (on_overflow == "fallback")


@pytest.mark.parametrize(("where", "engine"), [("model", "omlx"), ("backend", "generic")])
async def test_a_configured_window_holds_before_sending(box, serve, where, engine):
    a = await box(engine, {"m": 32_768})
    proxy = await serve(
        backends={"a": backend(a, context_window=2000 if where == "backend" else None)},
        models={"r": {"targets": ["a/m"], "context_window": 2000 if where == "model" else None}},
        compression=TRIM,
    )
    await answer(proxy, False, LONG, "r")
    (request,) = a.requests
    assert_shortened(request, 2000)


@pytest.mark.parametrize(
    ("engine", "headers"), [("off", None), ("trim", {"x-failwise-compression": "off"})], ids=["config", "header"]
)
async def test_without_compression_the_error_has_the_true_numbers(box, serve, engine, headers):
    a = await box("omlx", {"m": 8192})
    a.chars_per_token = 2
    response = await (await serve(a, compression={"engine": engine})).chat(LONG, headers=headers)
    failure = response.json()["error"]
    assert (response.status_code, failure["code"]) == (400, "context_length_exceeded")
    assert response.headers["x-failwise-reason"] == "context_overflow"
    assert "8192" in failure["message"]
    assert str(a.requests[-1].tokens) in failure["message"]


async def test_only_chat_is_compressed(box, serve):
    proxy = await serve(await box("llamacpp", {"m": 1000}), compression=TRIM)
    response = await proxy.http.post("/v1/completions", json={"model": "m", "prompt": "tide " * 2000})
    assert (response.status_code, response.json()["error"]["code"]) == (400, "context_length_exceeded")


async def test_words_alone_do_not_shorten_what_seems_to_fit(box, serve):
    a = await box(models={"m": 131_072})
    a.fail(error(400, "The prompt is too long for the context window.", code="context_length_exceeded"), times=None)
    proxy = await serve(a, compression=TRIM)
    assert (await proxy.chat(LONG)).status_code == 503
    assert all(request.messages == LONG for request in a.requests)
    assert "context_window" in proxy.log


async def test_max_tokens_is_lowered_only_when_the_box_objects(box, serve):
    a = await box(models={"m": 16_384})
    proxy = await serve(a, compression=TRIM)
    await answer(proxy, False, LONG, max_tokens=128_000)
    assert a.requests[0].body["max_tokens"] == 128_000

    refusal = (
        "This model's maximum context length is 16384 tokens. However, you requested 134020 tokens (6020 in the "
        "messages, 128000 in the completion). Please reduce the length of the messages or completion."
    )
    a.fail(error(400, refusal), times=None, when=lambda request: request.body["max_tokens"] + 6020 > 16_384)
    await answer(proxy, False, LONG, max_tokens=128_000)
    assert a.requests[-1].body["max_tokens"] >= 1024
    assert all(request.messages == LONG for request in a.requests)
