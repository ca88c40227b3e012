import pytest
from pydantic import ValidationError

from app.config import BackendConfig, Config, Listen
from app.config.document import read_document


def parse(source, **environ):
    return Config.model_validate(read_document("f", source.encode(), environ).data)


@pytest.mark.parametrize(
    ("typed", "url", "suffix"),
    [
        ("box:8000", "http://box:8000", "/v1"),
        (" HTTP://Box:8000/V1/ ", "http://box:8000", "/v1"),
        ("box.local/v1/chat/completions", "http://box.local", "/v1"),
        ("http://10.0.0.2/llm/v1/models", "http://10.0.0.2/llm", "/v1"),
        ("[::1]:8000/v1", "http://[::1]:8000", "/v1"),
        ("box:443", "https://box:443", "/v1"),
        ("cloud.example.com/api/v1", "https://cloud.example.com/api", "/v1"),
        ("https://c.example/v1beta/openai/", "https://c.example/v1beta/openai", ""),
        ("https://c.example/api/paas/v4/chat/completions", "https://c.example/api/paas/v4", ""),
        ("https://c.example/v1/openai", "https://c.example/v1/openai", ""),
        ("https://c.example/client/v4/ai/v1", "https://c.example/client/v4/ai/v1", ""),
    ],
)
def test_backend_url(typed, url, suffix):
    backend = BackendConfig.model_validate(typed)
    assert (backend.url, backend.api_url) == (url, url + suffix)
    assert BackendConfig(url=url) == backend


@pytest.mark.parametrize("typed", ["8000", "ftp://box", "http:/box", "http//box", "box:99999", "a b", "10.0.0.256", ""])
def test_not_a_backend_url(typed):
    with pytest.raises(ValidationError):
        BackendConfig(url=typed)


@pytest.mark.parametrize(
    ("typed", "host", "port"),
    [
        ("9000", "127.0.0.1", 9000),
        (":9000", "127.0.0.1", 9000),
        ("0", "127.0.0.1", 0),
        ("[::1]:9000", "::1", 9000),
        ("'[::]:9000'", "::", 9000),
        ("0.0.0.0", "0.0.0.0", 8400),
        ("http://localhost:9000/", "localhost", 9000),
        ("{host: box, port: 1}", "box", 1),
    ],
)
def test_listen(typed, host, port):
    assert parse(f"listen: {typed}").listen == Listen(host=host, port=port)


@pytest.mark.parametrize(
    ("typed", "seconds"), [("30", 30), ("30s", 30), ("2M", 120), ("500ms", 0.5), ("1.5 h", 5400), ("1e2", 100)]
)
def test_times(typed, seconds):
    assert parse(f"timeouts: {{output: {typed}}}").timeouts.output == seconds


@pytest.mark.parametrize("typed", ["32768", "'32768'", "32_768", "32,768", "32768.0"])
def test_whole_numbers(typed):
    assert parse(f"models:\n m:\n  context_window: {typed}").models["m"].context_window == 32768


def test_names_and_keys_stay_as_typed():
    config = parse("api_keys: [007, 1.10, no, 1:30, ' k ']\nbackends: {007: box, no: box}\nmodels: {1.10: 007/0x1F}")
    assert config.client_keys == ("007", "1.10", "no", "1:30", "k")
    assert list(config.backends) == ["007", "no"]
    assert config.models["1.10"].targets == ("007/0x1F",)


def test_one_string_for_a_list():
    assert parse("api_keys: 007").client_keys == ("007",)
    assert parse("api_keys: ${K}", K="a, b\n").client_keys == ("a", "b")
    assert parse("api_keys: ['a,b']").client_keys == ("a,b",)
    assert list(parse("backends: [box:1, box:2/v1, box:2]").backends) == ["box-1", "box-2"]


def test_empty_means_default():
    assert parse("".join(f"{key}:\n" for key in Config.model_fields)) == parse("# nothing") == Config()


@pytest.mark.parametrize(
    ("typed", "engine"),
    [("off", "off"), ("{engine: OFF}", "off"), ("{engine: false}", "off"), ("Trim", "trim"), ("MyEngine", "MyEngine")],
)
def test_compression_engine(typed, engine):
    assert parse(f"compression: {typed}").compression.engine == engine


def test_choices_and_switches_in_any_case():
    backend = parse("backends: {a: {url: box, engine: Llama.cpp, discover: OFF}}").backends["a"]
    assert (backend.engine, backend.discover) == ("llamacpp", False)


@pytest.mark.parametrize("scheme", ["redis", "rediss", "valkey", "valkeys"])
def test_state(scheme):
    assert parse(f"state: {scheme.upper()}://:Pw@box/0").state == f"{scheme}://:Pw@box/0"


def test_tasks_hold_only_what_was_written_with_json_types():
    task = parse("tasks: {t: {extra_body: {a: 0.2, b: [1, '1', x], c: {d: false}, e: null, f: .5, g: 007}}}").tasks["t"]
    assert (task.model, task.timeout) == (None, None)
    assert task.extra_body == {"a": 0.2, "b": [1, "1", "x"], "c": {"d": False}, "e": None, "f": 0.5, "g": "007"}
    assert task.extra_body["b"][0] is not True


def test_variables():
    source = "# ${UNSET}\napi_keys: [${K}, '$${K}', a${N}b] # ${UNSET}\nbackends: {a: {url: box:${N}, api_key: ${K}}}"
    config = parse(source, K="x: {#'${N}", N="7")
    assert config.client_keys == ("x: {#'${N}", "${K}", "a7b")
    assert config.backends["a"] == BackendConfig(url="box:7", api_key="x: {#'${N}")
    assert list(parse("models:\n ${N}:", N="7").models) == ["${N}"]


def test_anchors_and_merge_keys():
    config = parse("x-box: &box {url: one, api_key: k}\nbackends:\n a: *box\n b:\n  url: two\n  <<: *box")
    assert config.backends == {"a": BackendConfig(url="one", api_key="k"), "b": BackendConfig(url="two", api_key="k")}


def test_secrets_stay_out_of_reprs():
    config = parse("api_keys: SECRET\nstate: redis://:SECRET@box\nbackends: {a: {url: box, api_key: SECRET}}")
    assert "SECRET" not in f"{config} {config!r}"
    with pytest.raises(ValidationError) as caught:
        Config.model_validate({"backends": {"a": "http://me:SECRET@box"}})
    assert "SECRET" not in str(caught.value)
