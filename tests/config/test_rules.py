"""`rules`, from the file to a backend and to `failwise classify`."""

import asyncio
import subprocess
import sys

import httpx
import pytest

from app.config import ConfigError, load_config
from app.fleet.fleet import Fleet

HEAD = "backends: {studio: 'studio.test:1', mini: 'mini.test:1'}\nrules:\n  - {status: 418, reason: auth}\n"
OCHRE = "  - {backend: studio, contains: code ochre, reason: Overloaded, cause: memory ceiling}\n"


def written(folder, rule):
    (file := folder / "failwise.yaml").write_text(HEAD + rule)
    return file


@pytest.mark.parametrize(
    ("rule", "line", "words"),
    [
        ("status: 400\n    reason: overlaoded", 5, "must be 'overloaded'"),
        ("status: 400", 4, "reason: is missing"),
        ("reason: auth", 4, "at least one of"),
        ("status: 400\n    reason: auth\n    cause: busy", 6, "auth takes no cause"),
        ("status: 400\n    reason: overloaded\n    cause: ochre", 6, "takes memory_ceiling, model_loading, busy"),
        ("status: 400\n    reason: server_error\n    cause: loop", 6, "server_error takes no cause"),
        ("reason: auth\n    backend: studoi", 5, "the nearest is 'studio'"),
        ("reason: auth\n    status: 4xx", 5, "HTTP status"),
        ("reason: auth\n    status: 600", 5, "HTTP status"),
        ("reason: auth\n    contains: ' '", 5, "is empty"),
        ("reason: auth\n    status: 400\n    contains:", 6, "is empty"),
        ("reason: auth\n    contain: x", 5, "nearest known key is 'contains'"),
    ],
)
def test_a_bad_rule_is_refused_with_its_line(tmp_path, rule, line, words):
    with pytest.raises(ConfigError, match=f"line {line}: rules.*{words}"):
        load_config(written(tmp_path, f"  - {rule}\n"), environ={})


def test_probes_use_each_backends_rules_and_follow_an_edit(tmp_path):
    async def problems(fleet):
        for backend in fleet.backends.values():
            await backend.probe()
        return [backend.problem.rule for backend in fleet.backends.values()]

    async def scenario():
        box = httpx.MockTransport(lambda _: httpx.Response(500, stream=httpx.ByteStream(b"Code ochre")))
        fleet = Fleet(load_config(written(tmp_path, OCHRE), environ={}), lambda _: box)
        studio, built_in = await problems(fleet)
        assert studio == "rules[1]" != built_in
        fleet.reconfigure(load_config(written(tmp_path, OCHRE.replace("studio", "mini")), environ={}))
        assert await problems(fleet) == [built_in, "rules[1]"]
        await fleet.aclose()

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("flags", "code", "matched", "said"),
    [(["--backend", "studio"], 0, True, ""), ([], 0, False, "skipped"), (["--backend", "mni"], 2, False, "'mini'")],
)
def test_the_command_asks_the_rules_of_a_backend(tmp_path, flags, code, matched, said):
    command = [sys.executable, "-m", "app", "classify", "--config", written(tmp_path, OCHRE), *flags, "code ochre"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "rules[1]" in done.stdout) == (code, matched)
    assert said in done.stderr
