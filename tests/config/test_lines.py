"""Faults that show only in a running service name their lines too."""

import contextlib
import re

import pytest

from app.config import load_config
from app.fleet.fleet import Fleet
from app.server.reload import Reloader, stamp_of
from app.service import Service


@pytest.fixture
def running(box, tmp_path):
    """Gives the service, its reloader, and a function that writes the config from line 2 on."""

    def load(path, listen):
        return load_config(path, listen=listen, environ={})

    @contextlib.asynccontextmanager
    async def start(text=""):
        a, file = await box("omlx", {"m": 8192}), tmp_path / "f.yaml"

        def write(text):
            file.write_text(f"backends: {{a: '{a.url}'}}\n{text}")

        write(text)
        service = Service(Fleet(load(file, None)))
        async with service.running():
            yield service, Reloader(service, file, load, stamp_of(file)), write

    return start


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("compression:\n  engine: mine", 3),
        ("compression: mine", 2),
        ("tasks:\n  compression: {}\n  titel: {}", 4),
        ("\nlisten: 0.0.0.0:1", 3),
        ("models:\n  x:\n    targets:\n    - a/m\n    - b/m", 6),
        ("rules:\n- reason: auth\n  backend: b", 4),
        ("\nretry: &loop {rounds: *loop}", 3),
        pytest.param("\nrules: " + "[" * 2000, 3, id="deep"),
        ("api_keys: ['${UNSET}']", 2),
    ],
)
async def test_a_refused_edit_names_its_line(running, text, line):
    async with running() as (service, reloader, write):
        write(text)
        await reloader.reload()
        assert re.search(rf"f\.yaml, line {line}: ", service.config_error)


async def test_an_edit_that_would_leave_the_running_address_open_names_its_line(running):
    async with running("listen: 0.0.0.0:1\napi_keys: [k]") as (service, reloader, write):
        write("\nlisten: 127.0.0.1:1")
        await reloader.reload()
        assert "f.yaml, line 3: `listen` changes only at a restart" in service.config_error


async def test_a_plugins_load_error_is_kept_with_its_name_and_line_and_no_key(running, tmp_path):
    (tmp_path / "good.py").write_text("def register(ctx): pass")
    (tmp_path / "bad.py").write_text("raise ValueError('hunter2-hunter2 is no good')")
    async with running("api_keys: [hunter2-hunter2]\nplugins:\n- good.py\n- bad.py") as (service, _, _):
        (error,) = service.plugins.load_errors
        assert (error.plugin, error.cause) == ("bad", "ValueError: [key] is no good")
        assert error.place.endswith("f.yaml, line 5")
