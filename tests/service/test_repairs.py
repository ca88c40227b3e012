"""Refusals that a small change cures, and those that are the engine's own fault, through a real proxy."""

import json

import pytest

from tests.recovery.refusals import CASES, IMAGE, after_showing, tool
from tests.support.chat import answer, error
from tests.support.simulator import TEXT, Abort, Answer, Cut, MemoryRefusal, Reply

NO_IMAGES = error(500, "image input is not supported - hint: you may need to provide the mmproj")


def holds(text):
    return lambda request: text in json.dumps(request.body)


def tell(box, **props):
    box.overrides["/props"] = Reply(200, {"default_generation_settings": {"n_ctx": 8192}, **props})


async def test_a_request_that_nobody_refuses_goes_unchanged(box, serve):
    a = await box()
    a.strict = False
    proxy = await serve(a)
    for case in CASES:
        a.answer = Answer("{}") if "response_format" in case.body else Answer()
        a.requests.clear()
        reply = await proxy.chat(**case.body)
        assert (a.requests[0].body, reply.headers.get("x-failwise-repaired")) == ({"model": "m", **case.body}, None)


async def test_repairs_add_up_and_are_told_counted_and_remembered(box, serve):
    a = await box()
    a.fail(error(400, "property 'store' is unsupported"), times=None, when=holds("store"))
    a.fail(error(400, "Unsupported parameter: 'max_tokens'"), times=None, when=holds('"max_tokens"'))
    proxy = await serve(a)
    told = [(await proxy.chat(store=False, max_tokens=99)).headers for _ in range(2)]
    assert [(each["x-failwise-attempts"], each["x-failwise-repaired"]) for each in told] == [
        ("3", "field, limit_name"),
        ("1", "field, limit_name"),
    ]
    assert await proxy.metric("recoveries_total", action="repair") == 4
    assert "x-failwise-repaired" not in (await proxy.chat()).headers


async def test_a_repair_that_did_not_help_is_not_remembered(box, serve):
    a = await box()
    a.fail(error(400, "property 'store' is unsupported, and messages is wrong"), times=2)
    proxy = await serve(a)
    assert [(await proxy.chat(store=False)).status_code for _ in range(2)] == [400, 200]
    assert "store" in a.requests[-1].body


async def test_a_box_that_sees_goes_before_a_note_until_it_has_had_its_rounds(box, serve):
    blind, seeing = await box("llamacpp"), await box("llamacpp")
    blind.fail(NO_IMAGES, times=None, when=holds("image_url"))
    proxy = await serve(blind, seeing)
    told = (await proxy.chat(after_showing(IMAGE))).headers
    assert (told["x-failwise-backend"], told.get("x-failwise-repaired")) == ("b", None)
    seeing.fail(MemoryRefusal(), times=None)
    told = (await proxy.chat(after_showing(IMAGE))).headers
    assert (told["x-failwise-backend"], told["x-failwise-repaired"]) == ("a", "media")


async def test_two_boxes_that_both_refuse_are_both_remembered(box, serve):
    boxes = [await box("llamacpp"), await box("llamacpp")]
    for each in boxes:
        each.fail(NO_IMAGES, times=None, when=holds("image_url"))
    proxy = await serve(*boxes)
    assert [(await proxy.chat(after_showing(IMAGE))).headers["x-failwise-attempts"] for _ in range(2)] == ["3", "1"]
    assert (await proxy.chat([{"role": "user", "content": [IMAGE]}])).status_code == 400


async def test_tools_go_where_the_template_has_them_or_get_a_400(box, serve):
    a, b = await box("llamacpp"), await box("llamacpp")
    tell(a, chat_template_caps={"supports_tools": False})
    proxy = await serve(a, b, models={"alone": ["a/m"]})
    assert (await proxy.chat(tools=[tool()])).headers["x-failwise-backend"] == "b"
    refused = await proxy.chat(model="alone", tools=[tool()])
    assert (refused.status_code, "takes tools" in refused.text, a.requests) == (400, True, [])
    assert (await proxy.chat(model="alone")).status_code == 200


async def test_a_box_that_refused_tools_is_asked_last(box, serve):
    a, b = await box("ollama"), await box("ollama")
    a.fail(error(400, "registry.ollama.ai/library/m:latest does not support tools"), times=None)
    proxy = await serve(a, b)
    for question in "xy":
        await proxy.chat([{"role": "user", "content": question}], tools=[tool()])
    assert (len(a.requests), len(b.requests)) == (1, 2)


async def test_thinking_is_turned_off_only_to_continue(box, serve):
    a = await box("llamacpp")
    a.fail(Cut(9))
    refusal = error(400, "Assistant response prefill is incompatible with enable_thinking.")
    a.fail(
        refusal, times=None, when=lambda r: r.messages[-1]["role"] == "assistant" and not holds("enable_thinking")(r)
    )
    proxy = await serve(a)
    assert [(await answer(proxy, True))[0] for _ in range(2)] == [TEXT] * 2
    assert "chat_template_kwargs" not in a.requests[-1].body


@pytest.mark.parametrize(("boxes", "words", "asked"), [(1, "Hm.", 2), (2, "Hm.", 2), (1, "top_k? Hm.", 1)])
async def test_a_400_that_names_nothing_gets_one_more_try(box, serve, boxes, words, asked):
    made = [await box() for _ in range(boxes)]
    for each in made:
        each.fail(error(400, words), times=None)
    reply = await (await serve(*made)).chat(top_k=3)
    assert (reply.status_code, reply.headers["x-failwise-attempts"]) == (400, str(asked))
    assert reply.json()["error"]["message"].startswith(words)


async def test_a_bad_request_after_output_is_the_engines_fault(box, serve):
    a = await box("llamacpp")
    a.fail(Abort(9, "Missing 'role' in message"))
    proxy = await serve(a)
    assert ((await answer(proxy, True))[0], "rule=after-output" in proxy.log) == (TEXT, True)


@pytest.mark.parametrize(
    "refusal",
    [
        error(400, "You uploaded an unsupported image."),
        error(400, "this model does not support image input"),
        error(500, "Traceback: File \"image.py\", line 3: 'NoneType' object has no attribute 'shape'"),
    ],
)
async def test_one_failure_costs_no_other_client_its_image(box, serve, refusal):
    a = await box("llamacpp")
    a.fail(refusal)
    proxy = await serve(a)
    await proxy.chat([{"role": "user", "content": [IMAGE]}])
    await proxy.chat(after_showing(IMAGE))
    assert all(holds("image_url")(request) for request in a.requests)


async def test_a_refused_value_does_not_cost_another(box, serve):
    a = await box()
    a.fail(error(400, "Unsupported value: 'reasoning_effort' does not support 'xhigh' with this model."))
    proxy = await serve(a)
    for effort in ("xhigh", "high", "xhigh"):
        await proxy.chat(reasoning_effort=effort)
    assert [request.body.get("reasoning_effort") for request in a.requests] == ["xhigh", None, "high", None]
