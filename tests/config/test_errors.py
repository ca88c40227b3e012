import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from app.config import Config, ConfigError

START = "backends:\n  studio:\n    url: box\n"


@pytest.mark.parametrize(
    ("line_4", "cause"),
    [
        ("    apikey: k", "backends.studio: unknown key 'apikey'; the nearest known key is 'api_key'"),
        ("retyr: {}", "the nearest known key is 'retry'"),
        ("rounds: 2", "unknown key 'rounds'"),
        ("retry: {rounds:2}", "'rounds' needs a colon and a space"),
        ("    url: other", "duplicate key 'url', first on line 3"),
        ("    api_key: ${NOPE}", "NOPE is not set"),
        ("    api_key: ${EMPTY:-x}", "with no default"),
        ("    api_key: ké", "HTTP header"),
        ('    api_key: "a\\nb"', "HTTP header"),
        ("api_keys: ${EMPTY}", "is empty"),
        ("api_keys: [${EMPTY}]", "is empty"),
        ("api_keys: off", "write [] for no keys"),
        ("    context_window: 32k", "32k is ambiguous: write 32000 or 32768"),
        ("    context_window: 32.000", "whole number"),
        ("    context_window: 0", "more than 0"),
        ("    engine: kobold", "'generic'"),
        ("    discover: maybe", "true or false"),
        ("  other: me:pw@box", "api_key"),
        ("  other:", "backends.other.url: is missing"),
        ("  api_key: k", "backends.api_key: is a setting where a name belongs"),
        ("models: {m: , fallbacks: studio/m}", "models.fallbacks: is a setting where a name belongs"),
        ("  a/b: box", "no slash"),
        ("models: {m: [studio/m, stduio/m]}", "none named 'stduio'; the nearest is 'studio'"),
        ("models: {m: studio}", "backend/model"),
        ("retry: {deadline: -1}", "cannot be less than 0"),
        ("retry: {backoff: .nan}", "number of seconds"),
        ("retry: {backoff: NaN}", "number of seconds"),
        ("retry: {backoff: 1e999}", "too large"),
        ("retry: {rounds: true}", "whole number"),
        ("retry: 3", "retry: needs settings written as 'key: value'"),
        ("health: {interval: 0}", "more than 0"),
        ("listen: 70000", "0 to 65535"),
        ("state: http://box", "redis://"),
        ("state: redis://box/db1", "number"),
        ("tasks: {a-b: }", "letters, digits and underscores"),
        ("\tengine: omlx", "tab"),
        ("api_keys: 'open\n\n", "not valid YAML"),
        ("---\nlisten: 1", "another document"),
        ("api_keys: \0", "not plain text"),
    ],
)
def test_names_the_line_and_the_cause(line_4, cause, refusal):
    message = refusal(START + line_4, {"EMPTY": ""})
    assert message.startswith("failwise.yaml, line 4: ")
    assert cause in message


def test_faults_come_together_in_order(refusal):
    lines = refusal("retry: {rounds: x}\nlisten: a b\n" + START).splitlines()
    assert [line.split(": ")[:2] for line in lines] == [
        ["failwise.yaml, line 1", "retry.rounds"],
        ["failwise.yaml, line 2", "listen"],
    ]


def test_a_list_item_has_its_own_line(refusal):
    assert "line 8: " in refusal(START + "models:\n m:\n  targets:\n  - studio/m\n  - gone/m")


@pytest.mark.parametrize(
    "line",
    [
        "    api_key: *SECRET1",
        "    api_key: !SECRET1",
        "    api_key: !SECRET1!x y",
        "    api_key: &SECRET1",
        "    api_key: SECRET1: x",
        "    api_key: 'SECRET1",
        "    api_key: [SECRET1]",
        "    api_key: SECRET1é",
        "    api_key: ${SECRET1-x}",
        "  b: {url: box, api_key:SECRET1}",
        "  b: {url: box, sk-SECRET1}",
        "  b: http://me:SECRET1@box",
        "  b: http://me:SECRET1/x@box",
        "  b: http://box?key=SECRET1",
        "  http://me:SECRET1@box: box",
        "models: {m: 'http://me:SECRET1@box'}",
        "api_keys: {SECRET1}",
        "state: redis://:SECRET1@box:x",
    ],
)
def test_no_message_holds_a_secret(line, refusal):
    assert "SECRET1" not in refusal(START + line)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("- a", "key: value"),
        (f"```yaml\n{START}```", "character '`'"),
        ("a: " + "[" * 2000, "nested too deeply"),
        ("a: &a [*a]", "holds itself"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "expands to more"),
        ("#" * 2_000_000, "too large"),
        ("# café".encode("cp1252"), "UTF-8"),
        ('a: "\\UFFFFFFFF"', "escape"),
    ],
    ids=range(8),
)
def test_not_a_config(source, cause, refusal):
    assert cause in refusal(source)


PIECES = [*Config.model_fields, *"[]{}:,-#'\"\n\t &*!|>?\\", ": ", "\n  ", "${A}", "<<", "url", "1", "off", "a/m", "²"]


@settings(derandomize=True, max_examples=200, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_loads_or_is_refused_by_name(load, tail):
    try:
        assert "studio" in load(START + tail, {"A": "1"}).backends
    except ConfigError as error:
        assert str(error).startswith("failwise.yaml")
