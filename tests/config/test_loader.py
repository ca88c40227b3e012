import json
from pathlib import Path

import pytest

from app.config import Config, ConfigError, NoBackends, find_config, load_config
from app.config.loader import with_plugin_paths

BOX = "backends: {a: box}\n"
YAML = "backends:\n  a:\n    url: box:1  # mine\nmodels:\n  café🙂: {targets: [a/m]}\nretry:\n  backoff: 0.00001\n"
DATA = {"backends": {"a": {"url": "box:1"}}, "models": {"café🙂": {"targets": ["a/m"]}}, "retry": {"backoff": 1e-5}}
SAVED_AS = {
    "plain": YAML,
    "bom": "\ufeff" + YAML,
    "crlf": YAML.replace("\n", "\r\n"),
    "utf-16": YAML.encode("utf-16"),
    "markers": f"---\n{YAML}...\n",
    "separating tabs": YAML.replace(": ", ":\t").replace("  #", "\t#").replace("\n", "\t\n"),
    "no-break spaces": YAML.replace(": ", ":\xa0").replace("\n  ", "\n\xa0 "),
    "json": json.dumps(DATA, separators=(",", ":")),
    "json with tabs": "\ufeff" + json.dumps(DATA, indent="\t"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_however_it_was_saved(form, load):
    assert load(SAVED_AS[form]) == Config.model_validate(DATA)


def test_which_file_is_read():
    named = {"FAILWISE_CONFIG": "named.yaml"}
    assert find_config(None, {}) is None
    Path("failwise.yaml").write_text(BOX)
    assert find_config(None, {}) == Path("failwise.yaml")
    assert find_config(None, named) == Path("named.yaml")
    assert find_config(Path("flag.yaml"), named) == Path("flag.yaml")
    with pytest.raises(ConfigError, match=r"named\.yaml: cannot read the config: No such file"):
        load_config(environ=named)


def test_the_environment_is_enough():
    environ = {"FAILWISE_BACKENDS": "b:1, b:1/x,[::1]:2,", "FAILWISE_API_KEYS": "k, l", "FAILWISE_LISTEN": "0.0.0.0:1"}
    config = load_config(environ=environ)
    assert {name: backend.url for name, backend in config.backends.items()} == {
        "b-1": "http://b:1",
        "b-1-2": "http://b:1/x",
        "localhost-2": "http://[::1]:2",
    }
    assert (config.client_keys, str(config.listen)) == (("k", "l"), "0.0.0.0:1")


def test_flags_beat_variables_and_add_to_the_file(load):
    source = "listen: 1\napi_keys: file\nbackends: {a: {url: box, api_key: k}}\nmodels: {m: more-1/m}"
    environ = {"FAILWISE_LISTEN": "2", "FAILWISE_BACKENDS": "more:1,other", "FAILWISE_API_KEYS": "env"}
    config = load(source, environ)
    assert (config.listen.port, list(config.backends)) == (2, ["a", "more-1", "other"])
    config = load(source, environ, listen="3", backends=["box/v1", "more:1"])
    assert (config.listen.port, list(config.backends)) == (3, ["a", "more-1"])
    assert (config.client_keys, config.backends["a"].api_key) == (("file", "env"), "k")


def test_a_bad_flag_or_variable_is_named(refusal):
    assert refusal(BOX, backends=["ftp://x"]).startswith("--backend: ")
    assert refusal(BOX, listen="x:y").startswith("--listen: ")
    assert refusal(BOX, {"FAILWISE_API_KEYS": ","}).startswith("FAILWISE_API_KEYS: ")


def test_no_backends(load):
    with pytest.raises(NoBackends, match="--backend URL"):
        load_config(environ={})
    with pytest.raises(NoBackends):
        load("backends:")


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]", "192.168.1.2", "box.lan", "127.0.0.1.example.com"])
def test_off_loopback_needs_keys(host, load, refusal):
    source = f"{BOX}listen: {host}:1\n"
    assert refusal(source).startswith(f"failwise.yaml, line 2: listen: {host}:1 can be reached")
    assert "allow_anonymous" in refusal(BOX, listen=f"{host}:1")
    assert load(source + "allow_anonymous: yes").client_keys == ()
    assert load(source, {"FAILWISE_API_KEYS": "k"}).client_keys == ("k",)


@pytest.mark.parametrize("host", ["localhost", "127.0.0.2", "[::1]"])
def test_loopback_needs_none(host, load):
    assert str(load(BOX, listen=f"{host}:1").listen) == f"{host}:1"


def test_fallbacks_may_be_discovered_later(load):
    model = load(BOX + "models: {m: {fallbacks: org/later}}").models["m"]
    assert (model.targets, model.fallbacks) == ((), ("org/later",))


def test_plugin_files_are_found_beside_the_config(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    config = with_plugin_paths(Config(plugins=["a.py", "./a.py", "~/b.py", "/c.py", "pkg.mod"]), Path("/etc/fw"))
    assert config.plugins == ("/etc/fw/a.py", "/home/me/b.py", "/c.py", "pkg.mod")
