import platform
import re
import time

import httpx
import pytest

from app.commands.doctor.backends import check_backend
from app.config import BackendConfig
from app.core.masking import Mask
from app.diagnostics.names import name_cure
from app.fleet.backend import Backend
from classifier import Failure, Fault
from tests.support.process import free_port
from tests.support.proxy import backend
from tests.support.redis import Redis
from tests.support.simulator import TEXT, Answer, MemoryRefusal, Model, Reply


async def test_a_sound_setup_passes_and_nothing_is_loaded(box, doctor):
    a = await box("omlx", {"m": 32768}, key="key-of-the-box")
    b, c = await box("ollama", {"small:latest": 4096}), await box("llamacpp")
    models = {"coder": {"targets": ["a/m", "c/any"], "fallbacks": ["b/small"]}}
    status, said = await doctor(backends={"a": backend(a), "b": backend(b), "c": backend(c)}, models=models)
    assert status == 0
    for fact in ("engine omlx", "m: 32,768 tokens, loaded", "warning it cannot continue", "0 problems, 1 warning."):
        assert fact in said
    assert a.requests == b.requests == c.requests == []
    assert not b.models["small:latest"].loaded


async def test_each_problem_has_its_cure_and_no_key_is_printed(box, doctor, tmp_path):
    a, locked, rude = await box("omlx", {"Qwen3-Coder": 8192, "tiny": 2048}), await box(key="right"), await box()
    rude.overrides["/v1/models"] = Reply(500, "\x1b[2J cannot use hunter2-hunter2")
    (tmp_path / "bad.py").write_text("raise ValueError('hunter2-hunter2 is no good')")
    status, said = await doctor(
        "--listen",
        f"127.0.0.1:{a.port}",
        backends={
            "a": backend(a, context_window=4096),
            "locked": backend(locked, api_key="hunter2-hunter2"),
            "rude": backend(rude),
            "off": f"127.0.0.1:{free_port()}",
        },
        models={"coder": {"targets": ["a/qwen3-codr", "off/m"], "fallbacks": ["a/tny"]}},
        tasks={"compression": {"model": "a/tinny"}},
        plugins=["bad.py"],
    )
    assert status == 1
    for fact in (
        "PROBLEM cannot listen",
        "failed: ValueError",
        "the server reports 2,048",
        "it refuses the key Cure: set this backend's `api_key`",
        "Cure: start the server",
        "that model (for coder) Cure: correct the name (the nearest is Qwen3-Coder)",
        "a/tny cannot be used: its box does not have that model (for coder)",
        "a/tinny cannot be used: its box does not have that model (for task compression)",
        "warning coder: off/m was not checked",
        "8 problems, 2 warnings.",
    ):
        assert fact in said
    assert said.count("Cure:") == 10
    assert "hunter2" not in said
    assert "\x1b" not in said


async def test_names_that_lead_nowhere_and_a_config_that_does_not_load(box, doctor):
    a = await box("omlx", {"coder": 8192})
    status, said = await doctor(backends=[a.url], models={"codr": {"fallbacks": ["gone"]}})
    assert (status, said.count("no box has a model of that name")) == (1, 2)
    assert "(for codr) Cure: correct the name (the nearest is coder)" in said
    status, said = await doctor(backends=[a.url], compression="mine")
    assert (status, "none named 'mine'" in said) == (1, True)
    status, said = await doctor(backend=[a.url])
    assert (status, "backends" in said) == (1, True)


async def test_it_tells_the_pages_notices_of_a_drained_and_an_empty_box(box, doctor):
    drained, empty = backend(await box(), drain=True), backend(await box(models={}))
    status, said = await doctor(backends={"a": drained, "b": empty})
    assert (status, "PROBLEM a is draining, and no other" in said, "warning b lists no models" in said) == (
        1,
        True,
        True,
    )
    assert (await doctor(backends={"a": drained, "b": backend(await box())}))[0] == 0
    assert (await doctor(backends={"b": empty}))[0] == 1


async def test_with_no_config_it_looks_on_the_usual_ports(box, doctor, usual_ports, serve):
    usual_ports(free_port())
    status, said = await doctor()
    assert (status, "failwise demo" in said) == (1, True)
    a = await box("llamacpp")
    usual_ports(a)
    running = await serve(a, api_keys=["secret"])
    status, said = await doctor("--listen", f"127.0.0.1:{running.port}")
    assert (status, f"found {a.url}" in said, "a failwise is already listening" in said) == (0, True, True)


async def test_try_asks_configured_and_loaded_models_only(box, doctor):
    cold = {name: Model(loaded=False) for name in ("named", "unused")}
    a, deaf, full = await box("omlx", {"warm": 8192} | cold), await box("llamacpp"), await box("omlx", {"big": 8192})
    deaf.continues = False
    full.fail(MemoryRefusal())
    backends = {"a": backend(a), "deaf": backend(deaf), "full": backend(full)}
    status, said = await doctor("--try", backends=backends, models={"r": "a/named"})
    assert [request.model for request in a.requests] == ["warm"] * 3 + ["named"] * 3
    assert status == 1
    for fact in ("named continued an answer", "it started afresh", "big did not answer (memory_ceiling", "free memory"):
        assert fact in said


async def test_try_with_nothing_to_try_has_a_cure_that_needs_no_config_file(box, doctor):
    cold = await box("ollama", {"small:latest": 4096})
    _, said = await doctor("--try", "--backend", cold.url)
    assert ("Cure: load one on that server" in said, cold.requests) == (True, [])


async def test_try_sends_nothing_to_a_paid_or_draining_backend(box, doctor):
    a, b = await box("omlx"), await box("omlx")
    _, said = await doctor("--try", backends={"a": backend(a, paid=True), "b": backend(b, drain=True)})
    assert (said.count("not tried"), a.requests, b.requests) == (2, [], [])


async def test_try_breaks_and_continues_a_thinking_answer(box, doctor):
    thought = "The sea is large."
    a, deaf = [await box(engine, answer=Answer(reasoning=thought)) for engine in ("omlx", "llamacpp")]
    deaf.continues = False
    _, said = await doctor("--try", backends={"a": backend(a), "deaf": backend(deaf)})
    assert said.count("m continued a thinking answer from its middle") == 1
    assert "m, after thinking: asked to continue an answer, it" in said
    last = a.requests[-1].body
    begun = last["messages"][-1]
    assert (begun["reasoning_content"], begun["partial"], "chat_template_kwargs" in last) == (thought, True, False)
    assert TEXT.startswith(begun["content"] + " ")


async def test_it_says_what_can_be_done_on_each_engine_and_offers_only_unmade_settings(box, doctor):
    _, said = await doctor(backends=[(await box("omlx")).url])
    assert "oMLX: failwise can read the window, rely on it to refuse an overflow, see what is loaded" in said
    assert "cannot" not in said
    plain = await box()
    plain.overrides["/v1/models"] = Reply(200, {"data": [{"id": "m"}]})
    _, said = await doctor(backends={"a": backend(plain)})
    for fact in ("here it cannot read the window,", "`context_window` to the tokens", "`continues: true`"):
        assert fact in said
    _, said = await doctor(backends={"a": backend(plain, context_window=4096, continues=True)})
    assert ("failwise can continue an answer" in said, "Cure" in said) == (True, False)


async def test_a_listed_id_that_takes_an_aliass_name_is_a_warning(box, doctor):
    own, cloud = await box("omlx", {"m": 8192, "big-own": 8192}), await box(models={"big-1": 8192, "other": 8192})
    models = {"coder": {"targets": ["own/m"], "aliases": ["big-*"], "fallbacks": ["cloud/big-1"]}}
    for discovers in (True, False):
        backends = {"own": backend(own), "cloud": backend(cloud, discover=discovers)}
        _, said = await doctor(backends=backends, models=models)
        assert said.count("does not catch") == discovers
        assert ("the alias big-* does not catch big-1, which cloud lists" in said) == discovers


@pytest.mark.parametrize(
    ("system", "host", "number", "is_explained"),
    [
        ("Darwin", "studio.local", 65, True),
        ("Darwin", "192.168.1.9", 65, True),
        ("Darwin", "192.168.1.9", None, True),
        ("Darwin", "192.168.1.9", 61, False),
        ("Darwin", "127.0.0.1", 65, False),
        ("Darwin", "api.example.com", 65, False),
        ("Linux", "192.168.1.9", 65, False),
    ],
)
def test_local_network_privacy_is_explained_on_a_mac(monkeypatch, system, host, number, is_explained):
    """Nothing is sent: the failure is handed to a backend that has no network."""
    monkeypatch.setattr(platform, "system", lambda: system)
    lan = Backend("a", BackendConfig(url=f"http://{host}:1"), httpx.AsyncBaseTransport(), time.monotonic, 1)
    if number:
        failure = Failure(body=f"cannot connect: {OSError(number, 'Connect call failed')}", fault=Fault.UNREACHABLE)
        lan.mark_down(lan.classify(failure))
    findings = check_backend(lan, Mask(()), True, set())
    assert any("Local Network Privacy" in finding.text for finding in findings) == is_explained


async def test_try_on_a_real_engine(llama, doctor):
    status, said = await doctor("--try", "--backend", (await llama()).url)
    assert status == 0
    assert "smol: 2,048 tokens, loaded" in said
    assert "smol continued an answer" in said


async def test_the_cure_for_a_server_that_wants_a_key_works_as_printed(box, doctor, usual_ports, tmp_path, monkeypatch):
    usual_ports(await box("omlx", key="key-of-the-box"))
    status, said = await doctor()
    assert status == 1
    (tmp_path / "failwise.yaml").write_text(re.search(r"backends: \{.*\}\}", said)[0])
    monkeypatch.setenv("BOX_KEY", "key-of-the-box")
    assert (await doctor())[0] == 0


async def test_each_outcome_of_loading_a_plugin_is_a_finding(box, doctor, tmp_path):
    """The doctor hears them in the log, so this fails if one of those events is reworded."""
    (tmp_path / "good.py").write_text("def register(ctx): pass")
    (tmp_path / "bad.py").write_text("def register(ctx): raise RuntimeError('boom')")
    status, said = await doctor(backends=[(await box()).url], plugins=["good.py", "bad.py"], compression="mine")
    assert status == 1
    assert "ok the plugin good loads" in said
    assert "PROBLEM the plugin bad failed: RuntimeError: boom" in said
    assert "warning compression.engine: there is none named 'mine'" in said


async def test_the_shared_state_is_checked_and_its_password_not_printed(box, doctor, tmp_path):
    backends, redis = {"a": backend(await box("omlx"))}, await Redis(tmp_path).start()
    try:
        assert (await doctor(backends=backends, state=redis.state))[0] == 0
        status, said = await doctor(backends=backends, state=redis.state.replace("state-pass", "mistyped"))
    finally:
        await redis.close()
    assert (status, "AuthenticationError" in said, "mistyped" in said) == (1, True, False)


@pytest.mark.parametrize(("typed", "hints"), [("codr", ["coder"]), ("qwen", ["Qwen3-30B-A3B-4bit"]), ("small", [])])
def test_only_a_like_name_is_hinted(typed, hints):
    known = ["coder", "Qwen3-30B-A3B-4bit"]
    assert [name for name in known if name in name_cure(typed, known)] == hints
