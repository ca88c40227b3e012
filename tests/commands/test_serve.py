import json
import signal
import socket
import subprocess
import sys

import pytest

from app.commands.nearby import is_failwise, look_nearby
from app.config import Listen
from engines.inference import registry
from tests.support.chat import text_of
from tests.support.process import ROOT, eventually, free_port
from tests.support.simulator import TEXT, Reply

ANY_PORT = Listen(port=0)
LOADING = Reply(503, {"error": {"code": 503, "message": "Loading model", "type": "unavailable_error"}})


@pytest.mark.parametrize(
    ("listing", "is_found"),
    [
        (LOADING, True),
        (Reply(200, {"object": "list", "data": None}), True),
        (Reply(200, {"data": [{"id": "m", "object": "model"}]}), True),
        (Reply(200, "<html>My blog</html>"), False),
        (Reply(200, {"data": [{"id": "bicycle"}]}), False),
        (Reply(404, {"error": "no such page"}), False),
        (Reply(401, "<html>Log in</html>"), False),
        (Reply(503, "<html>Loading model railways</html>"), False),
    ],
)
async def test_only_an_inference_server_counts(box, usual_ports, listing, is_found):
    a = await box()
    a.overrides["/v1/models"] = listing
    usual_ports(a)
    nearby = await look_nearby(ANY_PORT)
    assert (nearby.servers, nearby.locked) == ([a.url] * is_found, [])


async def test_a_shared_port_is_one_server_and_a_second_port_is_looked_at(box):
    a, b = await box("omlx"), await box("llamacpp")
    registry.USUAL_PORTS |= {"one": (a.port,), "two": (a.port, b.port)}
    nearby = await look_nearby(ANY_PORT)
    assert nearby.servers == [a.url, b.url]
    assert f"{a.port} (one, two), {b.port} (two)" in nearby.nothing_found


async def test_locked_silent_and_closed_ports_and_our_own(box, usual_ports):
    locked = [await box(engine, key="secret") for engine in ("omlx", "llamacpp")]
    silent, own, good = await box(), await box(), await box("ollama")
    silent.freeze()
    usual_ports(*locked, silent, own, free_port(), good)
    nearby = await look_nearby(Listen(port=own.port))
    assert (nearby.servers, nearby.locked, own.probes) == ([good.url], [each.url for each in locked], [])


async def test_with_no_config_it_serves_what_it_finds_and_a_reload_keeps_that(box, serve, usual_ports):
    a, locked = await box("omlx", {"m": 32768}), await box("omlx", key="secret")
    proxy = await serve(command=usual_ports(a, locked), env={"PYTHONPATH": str(ROOT)})
    await eventually(lambda: "Status page" in proxy.log)
    for fact in (f"Base URL     {proxy.url}/v1", f"{a.url}  omlx", "m  32,768 tokens", f"url={locked.url}", "api_key"):
        assert fact in proxy.log
    usual_ports(proxy, a)
    assert (await look_nearby(ANY_PORT)).servers == [a.url], "another failwise is no backend"

    await a.stop()
    proxy.signal(signal.SIGHUP)
    await eventually(lambda: "config reloaded" in proxy.log)
    await a.start()
    await proxy.sees(f"127.0.0.1-{a.port}", up=True)
    assert text_of(await proxy.chat()) == TEXT

    late = proxy.config_path.with_name("failwise.yaml")
    late.write_text(f"backends: {{read: {a.url}}}")
    proxy.signal(signal.SIGHUP)
    await proxy.sees("read", up=True)
    late.write_text(f"backends: {{watched: {a.url}}}")
    await proxy.sees("watched", up=True)


@pytest.mark.parametrize("style", ["text", "json"])
async def test_finding_nothing_it_says_what_to_do(box, serve, usual_ports, style):
    locked = await box("llamacpp", key="secret")
    command, env = usual_ports(free_port(), locked), {"PYTHONPATH": str(ROOT)}
    proxy = await serve(command=command, env=env, args=["--log-format", style], wait=False)
    assert await proxy.exited() == 2
    said = json.loads(proxy.log)["detail"] if style == "json" else proxy.log
    for advice in ("--backend", "failwise demo", f"{locked.url} wants a key", "api_key"):
        assert advice in said


async def test_a_config_with_no_backends_starts_no_search(box, serve, usual_ports):
    a = await box()
    proxy = await serve(command=usual_ports(a), env={"PYTHONPATH": str(ROOT)}, allow_anonymous=True, wait=False)
    assert (await proxy.exited(), a.probes) == (2, [])
    assert "no backends" in proxy.log


async def test_the_banner_waits_for_the_probes_and_serving_does_not(box, serve):
    a, slow = await box("llamacpp"), await box()
    slow.overrides["/v1/models"] = Reply(500, "\x1b[2Jbroken")
    slow.freeze()
    proxy = await serve(a, slow, args=["--log-format", "json"], timeouts={"connect": 60}, wait=False)
    await eventually(lambda: "listening" in proxy.log, timeout=60)
    assert (await proxy.http.get("/metrics")).status_code == 200
    assert "serving" not in [line["event"] for line in proxy.json_log()]
    slow.heal()
    [banner] = await eventually(lambda: [line for line in proxy.json_log() if line["event"] == "serving"])
    assert [(b["engine"], b["models"]) for b in banner["backends"]] == [("llamacpp", {"m": 8192}), (None, {})]
    assert "broken" in banner["backends"][1]["problem"]


def test_serve_does_not_import_the_demo():
    script = "import sys, app.cli, app.commands.serve; sys.exit('app.commands.demo' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT, timeout=60).returncode == 0


@pytest.mark.parametrize(
    ("written", "flags", "variable", "begins"),
    [
        ("listen: TAKEN", [], "", "f.yaml, line 2: cannot listen on TAKEN"),
        ("listen: 127.0.0.1:0", ["--listen", "TAKEN"], "", "cannot listen on TAKEN"),
        ("listen: 127.0.0.1:0", [], "TAKEN", "cannot listen on TAKEN"),
        ("listen: 127.0.0.1:0\nstate: absent/state.db", [], "", "f.yaml, line 3: state: there is no folder"),
    ],
)
def test_a_failed_start_names_the_line_at_fault(tmp_path, written, flags, variable, begins):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        taken = f"127.0.0.1:{holder.getsockname()[1]}"
        (tmp_path / "f.yaml").write_text(f"backends: {{a: 'http://TAKEN'}}\n{written}".replace("TAKEN", taken))
        flags = [flag.replace("TAKEN", taken) for flag in flags]
        done = subprocess.run(
            [sys.executable, "-m", "app", "serve", "--config", "f.yaml", *flags],
            cwd=tmp_path,
            env={"PYTHONPATH": str(ROOT), "FAILWISE_LISTEN": variable.replace("TAKEN", taken)},
            capture_output=True,
            text=True,
            timeout=60,
        )
    assert done.returncode == 2
    assert done.stderr.startswith(f"failwise: {begins}".replace("TAKEN", taken))


async def test_a_log_file_is_rotated_and_takes_all_output(box, serve, tmp_path):
    small = "from app.core import logs; logs.LOG_FILE_BYTES = 1000; import app.__main__"
    plugin = tmp_path / "loud.py"
    plugin.write_text("import atexit\ndef register(ctx):\n    atexit.register(print, 'printed last')")
    log = tmp_path / "a.log"
    command = [sys.executable, "-c", small]
    options = {"args": ["--log-file", log], "env": {"PYTHONPATH": str(ROOT)}}
    proxy = await serve(await box(), command=command, plugins=[str(plugin)], **options)
    for _ in range(40):
        await proxy.chat()
    proxy.signal(signal.SIGTERM)
    assert (await proxy.exited(), proxy.log) == (0, "")
    assert sorted(each.name for each in tmp_path.glob("a.log*")) == ["a.log", "a.log.1", "a.log.2", "a.log.3"]
    assert all(each.stat().st_size < 1100 for each in tmp_path.glob("a.log*"))
    assert log.read_text().endswith("printed last\n")


@pytest.mark.parametrize("keys", [{}, {"api_keys": ["a-key"]}])
async def test_being_recognised_leaves_no_warning(box, serve, keys):
    backend = await box()
    proxy = await serve(backend, **keys)
    assert await is_failwise(str(proxy.http.base_url).rstrip("/"))
    assert not await is_failwise(backend.url)
    proxy.signal(signal.SIGTERM)
    await proxy.exited()
    assert "warning" not in proxy.log.lower()
