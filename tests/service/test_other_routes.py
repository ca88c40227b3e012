"""Rerank, audio, and the repair of roles."""

from tests.support.chat import error
from tests.support.simulator import ErrorIn200, Reply

MODELS = {"r": {"targets": ["a/m", "b/other"], "fallbacks": ["b/m"]}}
BUSY = error(503, "Scheduler waiting queue full")
BOTH = {"m": 8192, "other": 8192}
SOUND = bytes(range(256)) * 40 + b'\r\n--x\r\nContent-Disposition: form-data; name="model"\r\n\r\nr\r\n'
CUT_WAV = Reply(200, b"RIFF" + (9000).to_bytes(4, "little") + b"WAVE", {"Content-Type": "audio/wav"})


async def test_rerank_and_audio_fail_over_with_their_bodies_intact(box, serve):
    a, b = await box("omlx"), await box("omlx", BOTH)
    proxy = await serve(a, b, models=MODELS)

    a.fail(BUSY)
    ranked = await proxy.http.post("/v1/rerank", json={"model": "r", "query": "sea", "documents": ["tide", "hill"]})
    assert (ranked.json()["model"], len(ranked.json()["results"])) == ("other", 2)

    for fault in (ErrorIn200(BUSY.body), CUT_WAV):
        a.fail(fault)
        b.fail(Reply(200, SOUND, {"Content-Type": "audio/mpeg"}))
        speech = await proxy.client.audio.speech.create(model="r", voice="v", input="Hi")
        assert (speech.content, speech.response.headers["content-type"]) == (SOUND, "audio/mpeg")

    a.fail(BUSY)
    heard = await proxy.client.audio.transcriptions.create(model="r", file=("a.wav", SOUND), language="en")
    assert heard.text
    assert b.requests[-1].body == {"model": "other", "language": "en", "file": SOUND}

    for each in (a, b):
        each.fail(error(500, "Compute error."), times=None)
    assert (await proxy.http.post("/v1/audio/speech", json={"model": "r", "input": "Hi"})).status_code == 502
    assert {request.model for request in b.requests} == {"other"}


async def test_a_reply_that_is_not_whole_is_asked_for_again(box, serve):
    a = await box()
    proxy = await serve(a)
    for path, request, fault in [
        ("embeddings", {"json": {"model": "m", "input": ["a", "b"]}}, Reply(200, {"data": [{"embedding": [1.0]}]})),
        ("audio/speech", {"json": {"model": "m", "input": "Hi"}}, Reply(200, b"<p>", {"Content-Type": "Text/HTML"})),
        ("audio/transcriptions", {"files": {"file": b"abc"}, "data": {"model": "m"}}, Reply(200, {"detail": "Oops"})),
    ]:
        a.fail(fault)
        reply = await proxy.http.post(f"/v1/{path}", **request)
        assert (reply.status_code, reply.headers["x-failwise-attempts"]) == (200, "2")
    tokens = await proxy.http.post("/v1/embeddings", json={"model": "m", "input": [1, 2, 3]})
    assert (tokens.status_code, tokens.headers["x-failwise-attempts"]) == (200, "1")


async def test_a_bad_body_is_refused_by_name(box, serve):
    a = await box()
    proxy = await serve(a)
    form = {"Content-Type": "multipart/form-data; boundary=x"}
    for path, request, named in [
        ("rerank", {"json": {"model": "m", "query": "q", "documents": []}}, "documents"),
        ("audio/speech", {"json": {"model": "m"}}, "input"),
        ("audio/transcriptions", {"json": {"model": "m"}}, "multipart"),
        (
            "audio/transcriptions",
            {"content": b'--x\r\nContent-Disposition: form-data; name="mo', "headers": form},
            "model",
        ),
        (
            "audio/transcriptions",
            {"content": b"--x\r\nContent-Disposition: form-data; a*=b; a*0=c\r\n\r\nm\r\n--x--", "headers": form},
            "malformed",
        ),
        (
            "audio/transcriptions",
            {"headers": {"Content-Type": "multipart/form-data; boundary*=undefined''x"}},
            "malformed",
        ),
    ]:
        reply = await proxy.http.post(f"/v1/{path}", **request)
        assert (reply.status_code, named in reply.json()["error"]["message"]) == (400, True)
    upgrade = await proxy.http.get("/v1/responses", headers={"Upgrade": "websocket", "Connection": "Upgrade"})
    assert (upgrade.status_code, a.requests) == (426, [])


async def test_roles_are_put_in_order_only_for_a_template_that_refuses_them(box, serve):
    a = await box("llamacpp")
    proxy = await serve(a)
    messages = [
        {"role": role, "content": f"Text {n}."} for n, role in enumerate(["developer", "user", "user", "system"])
    ]
    assert (await proxy.chat(messages)).headers["x-failwise-attempts"] == "2"
    assert [message["role"] for message in a.requests[-1].messages] == ["system", "user"]
    assert all(message["content"] in str(a.requests[-1].messages) for message in messages)
    assert await proxy.metric("recoveries_total") == await proxy.metric("recoveries_total", action="reorder") == 1

    lenient = await box("llamacpp")
    lenient.strict = False
    await (await serve(lenient)).chat(messages)
    assert lenient.requests[-1].messages == messages

    a.fail(error(400, "Conversation roles must alternate user/assistant/user/assistant/..."), times=None)
    refused = await proxy.chat()
    assert (refused.status_code, refused.headers["x-failwise-attempts"]) == (400, "1")
