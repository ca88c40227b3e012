import socket

import pytest

from app.output.schema_check import LONGEST_MESSAGE, LONGEST_QUOTE, breach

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
    (doubling("allOf", {"anyOf": [False] * 5000 + [True]}), ["x" * 100_000]),
    (doubling("allOf", {"not": False}), list(range(50_000))),
    (doubling("allOf", {"items": {f"x{i}": 1 for i in range(5000)}}), [1] * 5000),
    (doubling("allOf", {"items": True}), [1] * 50_000),
    ({"$ref": "#"}, 1),
    ({"uniqueItems": True}, [{"a": i} for i in range(9000)] + [{"a": 0}]),
    ({"items": {"enum": list(range(9000))}}, [8999] * 9000 + [-1]),
]


@pytest.mark.parametrize(("schema", "value", "keyword"), BREACHES)
def test_a_breach_is_named_by_its_keyword(schema, value, keyword):
    assert breach(schema, value).keyword == keyword


EDITS = {"type": "array", "items": {"required": ["path"], "properties": {"line": {"type": "integer"}}}}


@pytest.mark.parametrize(
    ("schema", "value", "expected"),
    [
        (EDITS["items"], {}, ("required", "", "'path' is a required property")),
        (
            {"properties": {"edits": EDITS}},
            {"edits": [{"path": "a", "line": "7"}]},
            ("type", "edits[0].line", "'7' is not of type 'integer'"),
        ),
        ({"anyOf": [EDITS, {"type": "null"}]}, [{}], ("anyOf", "[0]", "'path' is a required property")),
        ({"additionalProperties": {"const": 1}}, {"a.b": 2}, ("const", "['a.b']", "1 was expected")),
    ],
)
def test_a_breach_says_where_and_what(schema, value, expected):
    assert breach(schema, value) == expected


def test_a_long_value_leaves_room_for_what_is_wrong_with_it():
    assert breach({"type": "array"}, "x" * 100_000).message.endswith("... is not of type 'array'")


def test_the_path_and_the_message_are_one_short_line_that_can_be_sent():
    found = breach({"additionalProperties": {"enum": list(range(500))}}, {"\ud83d\n" * 500: "\ud83d\n"})
    assert len(found.path) == LONGEST_QUOTE
    assert len(found.message) == LONGEST_MESSAGE
    assert (found.path + found.message).isprintable()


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
