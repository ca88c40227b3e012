"""Named keys, `paid`, `drain` and a model's settings, as people type them."""

import pytest

SECRET = "sk-private-7"
BOX = "backends: {box: box.test}\n"
NAMED = f"api_keys:\n  laptop: {SECRET}\n"
JOB = f"api_keys:\n  job:\n    key: {SECRET}\n"


def test_each_setting_is_read(load):
    config = load(
        f"{JOB}    priority: Low\n    max_concurrency: 2\n    models: small\n    paid: no\n  admin: other\n"
        "backends:\n  box: {url: box.test, drain: yes, paid: {daily_tokens: 2_000}}\n"
        "models:\n  m: {defaults: {top_k: 20}, overrides: {seed: null}}\n"
    )
    job, box, model = config.api_keys["job"], config.backends["box"], config.models["m"]
    assert (job.priority, job.max_concurrency, job.models, job.paid, job.admin) == ("low", 2, ("small",), False, False)
    assert (config.api_keys["admin"].key, config.api_keys["admin"].admin) == ("other", False)
    assert (box.drain, box.paid.daily_tokens) == (True, 2000)
    assert (model.defaults, model.overrides) == ({"top_k": 20}, {"seed": None})


def test_the_variable_adds_admins_and_widens_no_named_key(load):
    config = load(NAMED + BOX, {"FAILWISE_API_KEYS": f"{SECRET},other"})
    assert {each.key: each.admin for each in config.api_keys.values()} == {SECRET: False, "other": True}


@pytest.mark.parametrize(
    ("source", "line", "cause"),
    [
        (f"api_keys:\n  {SECRET}: {{priority: low}}", 2, "no key"),
        (f"api_keys:\n  laptop: other\n  {SECRET}:", 3, "nothing after it"),
        (f"api_keys:\n  - laptop: {SECRET}", 2, "no dash"),
        (f"{NAMED}  phone: {SECRET}", 3, "same key"),
        (f"{JOB}  priority: low", 4, "indent it"),
        (f"{JOB}  priorty: low", 4, "indent it"),
        (f"{JOB}  max_concurency: 2", 4, "indent it"),
        (f"{JOB}    priority: urgent", 4, "must be"),
        (f"{JOB}    models:", 4, "is empty"),
        (f"{JOB}    paid:", 4, "is empty"),
        (f"backends:\n  box:\n    url: box.test\n    paid: {{{SECRET}}}", 4, "daily_tokens"),
        ("backends:\n  box:\n    url: box.test\n    paid: {}", 4, "for no cap"),
        ("backends:\n  box:\n    url: box.test\n    paid:", 4, "is empty"),
        ("models:\n  m:\n    defaults: {max_tokens: lots}", 3, "whole number"),
        ("models:\n  m:\n    defaults: {top_k:20}", 3, "no value"),
        ("models:\n  m:\n    overrides: {top_p: 0,9}", 3, "no value"),
        ("models:\n  m:\n    overrides: {stream: true}", 3, "client's own"),
    ],
)
def test_a_mistake_names_its_line_and_repeats_no_key(refusal, source, line, cause):
    message = refusal(source)
    assert f"line {line}:" in message
    assert cause in message
    assert SECRET not in message
