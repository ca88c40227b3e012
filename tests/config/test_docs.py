import json
import re
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from app.config import BackendConfig
from app.config.schema import json_schema

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "configuration.md").read_text(encoding="utf-8")
SCHEMA = json.loads((DOCS / "failwise.schema.json").read_text(encoding="utf-8"))


def table(heading):
    section = PAGE.split(f"## {heading}\n")[1].split("\n## ")[0]
    return dict(re.findall(r"(?m)^\| `(.+?)` \| `?(.+?)`? \|", section))


def test_the_url_table_is_true():
    rows = table("Backend URLs")
    assert rows
    assert {typed: BackendConfig(url=typed).api_url + "/chat/completions" for typed in rows} == rows


def test_the_example_loads_and_fits_the_schema(load):
    example = re.search(r"(?s)```yaml\n(.*?)```", PAGE)[1]
    assert load(example, {"CLIENT_KEY": "a", "OMLX_KEY": "b"}).retry.deadline == 120
    Draft202012Validator(SCHEMA).validate(yaml.safe_load(example))


def test_the_schema_is_current():
    Draft202012Validator.check_schema(SCHEMA)
    assert json_schema() == SCHEMA, "run: python -m app.config.schema > docs/failwise.schema.json"


@pytest.mark.parametrize(
    ("source", "valid"),
    [
        ("{listen: 8400, retry: , compression: off, backends: [box], models: {m: }, x-a: 1}", True),
        ("{backends: {a: {url: box, context_window: '${N}', api_key: 7}}, models: {m: a/m}}", True),
        ("retyr: {}", False),
        ("retry: {backoff: -1}", False),
        ("backends: {a: {engine: omlx}}", False),
        ("backends: {a: {url: box, engine: other}}", False),
        ("models: {m: {context_window: 32k}}", False),
    ],
)
def test_the_schema_tells_good_from_bad(source, valid):
    assert Draft202012Validator(SCHEMA).is_valid(yaml.safe_load(source)) is valid
