import socket
import subprocess
import sys

import pytest

from app.output.guards.schema_check import breach
from tests.support.process import ROOT

A, B = {"pattern": "^a"}, {"pattern": "^b"}
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
TREE = {"$schema": DRAFT_7, "type": "array", "items": {"$ref": "#"}}
BACKTRACKS, BAIT = "^(a+)+$", "a" * 60 + "!"


def doubling(keyword, last):
    levels = {str(i): {keyword: [{"$ref": f"#/$defs/{i + 1}"}] * 2} for i in range(40)}
    return {"$defs": levels | {"40": last}, "$ref": "#/$defs/0"}


BREACHES = [
    ({"required": ["a"]}, {}, "required"),
    ({"additionalProperties": False}, {"a": 1}, "additionalProperties"),
    ({"$defs": {"n": {"enum": [1, 2]}}, "items": {"$ref": "#/$defs/n"}}, [1, True], "enum"),
    (TREE, [[[1]]], "type"),
    ({"$schema": DRAFT_7, "items": [{"type": "string"}]}, [1], "type"),
    ({"pattern": "^a", "maxLength": 1}, "ab", "maxLength"),
    ({"anyOf": [A | {"type": "string"}, {"type": "null"}]}, 1, "anyOf"),
    ({"not": {"const": {"a": [1]}}}, {"a": [1]}, "not"),
    ({"uniqueItems": True}, [{"a": 1}, {"a": 1}], "uniqueItems"),
    ({"properties": {"a": False}}, {"a": 1}, "false"),
    ({"items": {"properties": {"a": {"type": "integer"}}}}, [{"a": 1}] * 1000 + [{"a": ""}], "type"),
    ({"properties": {f"p{i}": {"type": "string", "title": "P"} for i in range(200)}}, {"p9": 1}, "type"),
]
SKIPPED = [
    ({"not": A}, "b"),
    ({"not": {"not": {"not": A}}}, "b"),
    ({"oneOf": [A, B]}, "a"),
    ({"oneOf": [{"format": "date"}, {"format": "email"}]}, "2020-01-01"),
    ({"if": A, "then": False}, "b"),
    ({"if": {"not": A}, "else": False}, "b"),
    ({"contains": A, "maxContains": 1}, ["a", "b"]),
    ({"patternProperties": {"^a": {}}, "additionalProperties": False}, {"a": 1}),
    ({"patternProperties": {"^a": {}}, "unevaluatedProperties": False}, {"a": 1}),
    ({"multipleOf": 0.01}, 0.07),
    ({"type": "string", "nullable": True}, None),
]
INVALID = [
    ({"type": "text"}, 1),
    ({"required": "ab"}, {}),
    ({"$defs": {"a": {"enum": "abc"}}, "$ref": "#/$defs/a"}, "abc"),
    ({"minimum": 1, "exclusiveMinimum": True}, 0),
    ({"$ref": "#/missing"}, 1),
]
COSTLY = [
    ({"pattern": BACKTRACKS}, BAIT),
    ({"$schema": DRAFT_7, "pattern": BACKTRACKS, "items": {"$ref": "#"}}, [BAIT]),
    ({"items": {"$schema": DRAFT_7, "pattern": BACKTRACKS}}, [BAIT]),
    ({"patternProperties": {BACKTRACKS: False}, "additionalProperties": False}, {BAIT: 1}),
    (doubling("anyOf", {"type": "null"}), ["x" * 100_000]),
    (doubling("anyOf", False), list(range(5000))),
    (doubling("allOf", {f"x{i}": 1 for i in range(5000)}), 1),
    (doubling("allOf", {"properties": {f"x{i}": True for i in range(5000)}}), {f"x{i}": 1 for i in range(5000)}),
    ({"$ref": "#"}, 1),
    ({"uniqueItems": True}, [{"a": i} for i in range(9000)] + [{"a": 0}]),
    ({"items": {"enum": list(range(9000))}}, [8999] * 9000 + [-1]),
]


@pytest.mark.parametrize(("schema", "value", "keyword"), BREACHES)
def test_a_breach_is_named_by_its_keyword(schema, value, keyword):
    assert breach(schema, value) == keyword


@pytest.mark.parametrize(("schema", "value"), SKIPPED)
def test_a_skipped_keyword_raises_no_false_alarm(schema, value):
    assert breach(schema, value) is None


@pytest.mark.parametrize(("schema", "value"), INVALID + COSTLY)
def test_an_invalid_or_costly_schema_is_not_checked(schema, value):
    assert breach(schema, value) is None


def test_no_reference_is_fetched(tmp_path):
    (tmp_path / "never.json").write_text("false")
    assert breach({"$ref": (tmp_path / "never.json").as_uri()}, 1) is None
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/schema"
        for schema in ({"$ref": url}, {"$dynamicRef": url}, {"items": {"$id": url, "$ref": "#/a"}}):
            assert breach(schema, [1]) is None
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_the_library_is_not_loaded_until_it_is_needed():
    code = "import sys, app.output.guards.json_format; sys.exit('jsonschema' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
