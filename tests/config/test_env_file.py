import os
from pathlib import Path
from unittest.mock import Mock

import pytest

from app.config import find_config, load_config
from app.config.env_file import read_env_file
from tests.support.process import eventually

CONFIG = "backends: [box:1]\napi_keys: ${KEY}\n"


@pytest.mark.parametrize(
    "saved",
    [
        b"KEY=s3cr#et==",
        b"\xef\xbb\xbfKEY=s3cr#et==\r\n",
        b"# keys\r\rKEY=s3cr#et==\r",
        b"export KEY='s3cr#et=='  # mine\n",
        b'KEY=old\n  KEY = "s3cr#et==" \n',
        "KEY=s3cr#et==\r\n".encode("utf-16"),
    ],
)
def test_however_it_was_saved(saved):
    Path("env").write_bytes(saved)
    assert read_env_file(Path("failwise.yaml"), {}) == {"KEY": "s3cr#et=="}


@pytest.mark.parametrize(
    "line", ["KEY: secret", "secret", 'KEY="secret', "set KEY=secret", "$env:K=secret", "K=“secret”"]
)
def test_a_bad_line_is_named_and_never_quoted(refusal, line):
    Path("env").write_text(f"KEY=1\r\n\r\n{line}\r\n", encoding="utf-8")
    message = refusal(CONFIG)
    assert message.startswith("env, line 3: ") and "secret" not in message


@pytest.mark.parametrize("value", ["$(cat secret)", '"${secret}"', "$secret:more", "`cat secret`", "~/secret"])
def test_what_a_shell_would_expand_is_never_taken_as_text_by_mistake(load, refusal, value):
    expected = load(CONFIG, {"KEY": "expanded"})
    Path("env").write_text(f"KEY={value}")
    assert load(CONFIG, {"KEY": "expanded"}) == expected
    message = refusal(CONFIG)
    assert "single quotes" in message and "secret" not in message
    Path("env").write_text(f"KEY='{value}'")
    assert read_env_file(Path("failwise.yaml"), {"KEY": "expanded"}) == {"KEY": value}


def test_what_is_not_text_is_refused(refusal):
    Path("env").write_bytes(b"KEY=secr\xe9t")
    assert refusal(CONFIG) == "env: this is not plain text; save the file as UTF-8"


def test_only_systemd_may_have_read_it_for_us(load, refusal, monkeypatch):
    Path("env").touch()
    monkeypatch.setattr(Path, "read_bytes", Mock(side_effect=PermissionError(13, "Permission denied")))
    monkeypatch.setattr(
        Path, "stat", lambda path, **_: Mock(wraps=os.stat(path), st_uid=0, st_mode=os.stat(path).st_mode)
    )
    monkeypatch.delenv("INVOCATION_ID", raising=False)
    assert refusal(CONFIG, {"KEY": "k"}) == "env: cannot read the variables: Permission denied"
    monkeypatch.setenv("INVOCATION_ID", "1")
    assert load(CONFIG, {"KEY": "k"}).api_keys


def test_the_file_wins_and_may_hold_our_own_variables(load):
    expected = load(CONFIG, {"KEY": "file", "FAILWISE_LISTEN": "7"})
    Path("env").write_text("KEY=file\nFAILWISE_LISTEN=7")
    assert load(CONFIG, {"KEY": "shell", "FAILWISE_LISTEN": "8"}) == expected


def test_a_virtualenv_of_that_name_is_ignored(load):
    Path("env").mkdir()
    assert load(CONFIG, {"KEY": "shell"}).api_keys


@pytest.mark.parametrize("variable", ["HOME", "XDG_CONFIG_HOME"])
def test_the_users_folder_comes_last(tmp_path, variable):
    environ = {"XDG_CONFIG_HOME": "relative"} | {variable: str(tmp_path / ("" if variable == "HOME" else ".config"))}
    folder = tmp_path / ".config/failwise"
    folder.mkdir(parents=True)
    (folder / "failwise.yaml").write_text(CONFIG)
    (folder / "env").write_text("KEY=k")
    assert load_config(environ=environ).api_keys
    Path("served.yaml").touch()
    (folder / "service-config").symlink_to(tmp_path / "served.yaml")
    assert find_config(None, environ) == tmp_path / "served.yaml"
    Path("failwise.yaml").touch()
    assert find_config(None, environ) == Path("failwise.yaml")


async def test_a_key_that_is_taken_out_is_gone_and_plugins_see_the_variables(box, serve, tmp_path):
    Path("failwise.yaml").write_text(f"backends: ['{(await box()).url}']\napi_keys: [other]\nplugins: [p.py]")
    Path("p.py").write_text("import os\ndef register(ctx):\n    print('the plugin saw', os.environ['ITS'], flush=True)")
    Path("env").write_text("FAILWISE_API_KEYS=leaked\nITS=this")
    proxy = await serve(env={"FAILWISE_CONFIG": os.path.abspath("failwise.yaml")})
    proxy.http.headers["x-api-key"] = "leaked"
    assert (await proxy.chat()).status_code == 200
    assert "the plugin saw this" in proxy.log
    assert "config found" in proxy.log and os.path.abspath("failwise.yaml") in proxy.log
    Path("env").unlink()
    await eventually(lambda: "config reloaded" in proxy.log)
    assert (await proxy.chat()).status_code == 401


def test_backends_that_are_named_outside_a_file_leave_the_users_config_out(tmp_path):
    (tmp_path / "home/failwise").mkdir(parents=True)
    (tmp_path / "home/failwise/failwise.yaml").write_text("backends: {cloud: cloud.test}")
    environ = {"XDG_CONFIG_HOME": str(tmp_path / "home")}
    assert list(load_config(environ=environ).backends) == ["cloud"]
    assert "cloud" not in load_config(environ=environ, backends=["box.test"]).backends
    assert "cloud" not in load_config(environ=environ | {"FAILWISE_BACKENDS": "box.test"}).backends
