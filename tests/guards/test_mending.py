"""Each mending, what looks like one and must stay, and what holds for all of them."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from app.output.markers import THINKING, TURN_ENDS
from classifier import Fault
from tests.guards.reading import Reading

SIZES = (1, 3, 7, 10_000)
ANY_JSON = {"response_format": {"type": "json_object"}}
PROPERTIES = {
    "path": {"type": "string"},
    "line": {"type": "integer"},
    "ratio": {"type": "number"},
    "force": {"type": "boolean"},
    "unit": {"type": "string", "enum": ["celsius", "kelvin"]},
    "key": {"type": ["string", "integer"]},
    "limit": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
    "edits": {"type": "array", "items": {"$ref": "#/$defs/Edit"}},
    "any": {},
    "optional": {"anyOf": [{}, {"type": "null"}]},
    "pair": {"type": "array", "prefixItems": [{"type": "string"}], "items": {"type": "integer"}},
    "map": {"patternProperties": {"^s": {"type": "string"}}, "additionalProperties": {"type": "integer"}},
}
EDIT = {"type": "object", "properties": {"line": {"type": "integer"}}}
SCHEMA = {"type": "object", "properties": PROPERTIES, "$defs": {"Edit": EDIT}}


def tool(name):
    return {"type": "function", "function": {"name": name, "parameters": SCHEMA}}


def call(arguments="{}", name="write_file", id="a"):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": id, "type": "function", "function": {"name": name, "arguments": text}}


def calling(*calls, text="", tools=("write_file",), **fields):
    return Reading(text, calls=calls, finish="tool_calls", tools=list(map(tool, tools)), **fields)


def said(text, **fields):
    """Its reasoning and text, which must not depend on the split."""
    readings = [Reading(text, size=size, **fields) for size in SIZES]
    [result] = {each.flaw or (each.choice.reasoning, each.choice.text) for each in readings}
    return result


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("row", THINKING, ids=lambda row: row.family)
def test_each_familys_reasoning_leaves_the_text(row, stream):
    assert said(row.example, stream=stream) == ("They greet me, so I greet them.", "Hello.")
    assert said(row.example, question=f"Use {row.opener}, and {row.closer}.", stream=stream) == ("", row.example)


@pytest.mark.parametrize("row", TURN_ENDS, ids=lambda row: row.token)
def test_each_familys_token_ends_the_turn(row):
    assert said(row.example) == said(f"{row.example}\nuser\nAnd then?", finish="length") == ("", "Hello.")
    assert said(row.example, question=f"What is {row.token}?") == ("", row.example)


@pytest.mark.parametrize(
    ("text", "fields", "result"),
    [
        ("\n<think>\nUse `</think>` here.\n</think>\n\n    indented", {}, ("\nUse `</think>` here.\n", "    indented")),
        ("<think>\n\n</think>\n\nHi", {}, ("\n\n", "Hi")),
        ('<think>Say "Hi."</think>Hi.', {}, ('Say "Hi."', "Hi.")),
        ("[THINK]Use `ls`[/THINK]Run it.", {}, ("Use `ls`", "Run it.")),
        ('<think>\nsplit("</think>")</think>Hi', {}, ('\nsplit("</think>")', "Hi")),
        ("<think>Cut sho", {"finish": "length"}, ("Cut sho", "")),
        ("</think>\n\nHi", {}, ("", "Hi")),
        ("<|channel|>final<|message|>Hi<|return|>", {}, ("", "Hi")),
        ("A thought.\n</think>\n\nHi", {"stream": False}, ("A thought.\n", "Hi")),
        ("A thought.\n</think>\n\nyes", {"stream": False}, ("A thought.\n", "yes")),
        ("</think>\n\nimport os", {}, ("", "import os")),
        ("I will look.\n\n<|im_end|>", {"calls": [call()]}, ("", "I will look.\n\n")),
        ("It is 42.\n<|im_end|>", {}, ("", "It is 42.\n")),
        ("It is Lisbon. </s>", {}, ("", "It is Lisbon. ")),
        ('Perhaps {"a": 2}?\n</think>\n{"a": 1}', ANY_JSON, ('Perhaps {"a": 2}?\n', '{"a": 1}')),
        ('Here it is:\n{"a": [1]}\nAnything else?', ANY_JSON, ("", '{"a": [1]}')),
        ('See [this]:\n```json\n{"a": 1}\n```\nDone.', ANY_JSON, ("", '{"a": 1}')),
        ('{"a": "}\\""}\n\nI hope that helps.', ANY_JSON, ("", '{"a": "}\\""}')),
        ('{"a": 1}' + " " * 5000, ANY_JSON | {"finish": "length"}, ("", '{"a": 1}')),
        ('{"a": 1' + " \n" * 2000, ANY_JSON, Fault.LOOP),
        ("I cannot say, see note [1].", ANY_JSON, Fault.BAD_JSON),
        ("I will not fill in the {} template.", ANY_JSON, Fault.BAD_JSON),
        ("Nothing was found: {}", ANY_JSON, ("", "{}")),
        ('Either {"a": 1} or {"a": 2}', ANY_JSON, Fault.BAD_JSON),
        ('{"a": 1}\n{"a": 2}', ANY_JSON, Fault.BAD_JSON),
        ('Here: {"a": {"b": 1}, oops', ANY_JSON, Fault.BAD_JSON),
    ],
)
def test_what_has_one_meaning_is_mended(text, fields, result):
    assert said(text, **fields) == result


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    "text",
    [
        "<think> and </think> are the tags.",
        "<think></think> is how it marks reasoning.",
        "<think>...</think> is how it marks reasoning.",
        "<think>",
        "</think> closes it.",
        "The closing tag is:\n</think>\nThat is all.",
        "It ends with </think>\nThen it answers.",
        "```\nA thought.\n</think>\nHi\n```",
        "<|im_end|>",
        "The token is <|im_end|>",
        "Tokens:\n- <|im_end|>\n- <|eot_id|>",
        "1. <|im_end|>\n2. <|eot_id|>",
        "Like so:\n\n<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant",
        "Hello<|im_end|> is a whole message.",
        'stop = ["<eos>"]',
        '{"text": "He said \\"no.<eos>\\n"}',
        '<s class="a">Old.</s>',
        "a < b, and [x] <y",
        "The closing tag is:\n\n</think>\n\nThat is all.",
        "The closing tag is **</think>**.",
        "Use <code></think></code> there.",
        "|Tag|</think>|\n|a|b|",
        "It ends with\n</think>\n\nand then it answers.",
        "Use <code><eos></code> there.",
        "It is this one.\n\n<|im_end|>\n\nIt marks the end.",
        "Gemma has:\n<pad>\n<eos>\n<bos>",
        "Roles:\n<|assistant|>\n<|user|>\n<|system|>",
    ],
)
def test_talk_of_markers_stays(text, stream):
    assert said(text, stream=stream) == ("", text)


@pytest.mark.parametrize(
    ("role", "begun", "text"),
    [("assistant", "```\n", "Hi.<|im_end|>\nMore\n```"), ("user", "Finish this: <s>Old", "Old price</s>\nNew price")],
)
def test_a_token_stays_in_what_the_prompt_has_opened(role, begun, text):
    assert said(text, messages=[{"role": "user", "content": "Go on."}, {"role": role, "content": begun}]) == ("", text)


def test_what_the_clients_own_stop_cut_is_no_fault():
    readings = [Reading("", stop="\n"), Reading('{"a": 1', stop="}", **ANY_JSON)]
    assert [(each.flaw, each.borne) for each in readings] == [(None, None)] * 2


def test_white_space_inside_a_string_is_not_endless():
    text = json.dumps({"a": " " * 1400 + "x"})
    assert said(text, **ANY_JSON) == ("", text)


@pytest.mark.parametrize(
    ("written", "mended"),
    [
        ({"line": "130", "force": "False", "ratio": "2"}, {"line": 130, "force": False, "ratio": 2}),
        ({"edits": '[{"line": "7"}]', "limit": "null"}, {"edits": [{"line": 7}], "limit": None}),
        ('{"path": 1.10}', {"path": "1.10"}),
        ({"line": "1", "ratio": 0.5}, {"line": 1, "ratio": 0.5}),
        ({"path": {"a": 1}, "unit": "Kelvin"}, {"path": '{"a": 1}', "unit": "kelvin"}),
        ({"line": None, "limit": None, "any": None}, {"limit": None, "any": None}),
        ({"line": "1", "key": "42", "any": "7", "path": "8"}, {"line": 1, "key": "42", "any": "7", "path": "8"}),
        ('{"path": "a\n\tb"}', {"path": "a\n\tb"}),
        ('{"line": 1}{"line": 1}', {"line": 1}),
        ('{}{"line": 1}', {"line": 1}),
        (json.dumps('{"line": 1}'), {"line": 1}),
        ({"path": '<|"|>a<|"|>'}, {"path": "a"}),
    ],
)
def test_arguments_get_their_one_meaning(written, mended):
    reading = calling(call(written))
    arguments = reading.choice.tool_calls[0]["function"]["arguments"]
    assert (arguments, reading.borne, reading.mended) == (json.dumps(mended), None, ("arguments",))


@pytest.mark.parametrize(
    "written", [{"line": "007"}, {"line": "1.5"}, {"force": "yes"}, {"path": ["a"]}, {"edits": "a"}]
)
def test_arguments_that_would_take_a_guess_go_as_they_came(written):
    reading = calling(call(written))
    assert (reading.choice.tool_calls, reading.borne) == ([call(written)], Fault.BAD_CALL)


@pytest.mark.parametrize("sound", [{"optional": "null"}, {"pair": ["7", 1]}, {"map": {"s": "7"}}])
def test_a_sound_value_stays_beside_one_that_is_mended(sound):
    assert calling(call(sound | {"line": "1"})).choice.tool_calls == [call(sound | {"line": 1})]


@pytest.mark.parametrize("written", ['{"any": 1}{"any": true}', '{"any": NaN}', "{}[]"])
def test_arguments_with_no_one_meaning_are_refused(written):
    assert calling(call(written)).flaw is Fault.BAD_CALL


@pytest.mark.parametrize(
    "name", ["WriteFile", "write-file", "tools.write_file", "default_api:write_file", "write_file()"]
)
def test_a_name_is_mended_only_where_it_can_mean_one_tool(name):
    assert calling(call(name=name)).choice.tool_calls == [call()]
    assert calling(call(name=name), tools=("write_file", "writeFile")).borne is Fault.BAD_CALL


def test_tool_choice_holds():
    named = {"type": "function", "function": {"name": "other"}}
    both = {"tools": ("write_file", "other")}
    assert calling(call(), call(name="other", id="b"), tool_choice=named, **both).choice.tool_calls[0]["id"] == "b"
    assert calling(call(), tool_choice=named, **both).flaw is Fault.BAD_CALL
    assert calling(call(), text="Hello.", tool_choice="none").choice.tool_calls == []
    assert calling(call(), call(id="b"), parallel_tool_calls=False).choice.tool_calls == [call()]
    only = calling(call(), call(name="other", id="b"), tool_choice=named, parallel_tool_calls=False, **both)
    assert only.choice.tool_calls == [call(name="other", id="b")]
    prose = Reading("Hello there.", tools=[tool("a")], tool_choice="required")
    assert (prose.early, prose.borne, prose.sent) == ("", Fault.BAD_CALL, "Hello there.")
    assert Reading("Hello th", finish="length", tools=[tool("a")], tool_choice="required").borne is Fault.BAD_CALL
    assert Reading("Hello there.", tools=[tool("a")], tool_choice="auto").borne is None


COAT = "A warm coat for the cold evenings by the lake"


@pytest.mark.parametrize("item", ["{n}. {coat}\n", "**Step {n}:** {coat}\n", "### Day {n} - {coat}\nAnd a hat.\n\n"])
def test_a_loop_that_counts_is_held_and_stopped_unless_so_many_were_asked_for(item):
    text = "".join(item.format(n=n, coat=COAT) for n in range(1, 400))
    reading = Reading(text)
    assert (reading.flaw, len(reading.early) < 600, reading.read < 9000) == (Fault.LOOP, True, True)
    assert Reading(text, question="Give me 400 of them.").sent == text


@pytest.mark.parametrize(
    "item",
    [
        "{n}. The square is {square}\n",
        "INSERT INTO users VALUES ({n}, 'guest', 'active');\n",
        "{n} green bottles hanging on the wall,\nAnd if one green bottle should accidentally fall\n",
        "{n}. Name: __________\n",
        "{n}.\n",
    ],
)
def test_honest_counting_stays(item):
    text = "".join(item.format(n=n, square=n * n) for n in range(1, 500))
    assert Reading(text, finish="length").sent == text


PIECES = [*(row.opener for row in THINKING[:4]), *(row.closer for row in THINKING[:4]), THINKING[1].lead]
PIECES += ["<|im_end|>", "</s>", "<", "[", "\n", " ", "Hi", "and", ".", "`", "```", '"', '{"a": 1}', "{", "}", "\\"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=9).map("".join)
SETTINGS = st.fixed_dictionaries({"stream": st.booleans(), "finish": st.sampled_from(["stop", "length"])})
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(-9, 9)
    | st.sampled_from(["7", "true", "null", "[]", "Kelvin", "kelvin", "a"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("line"), inner),
    max_leaves=4,
)


@settings(max_examples=600)
@given(TEXTS, SETTINGS, st.sampled_from([{}, ANY_JSON]))
def test_any_split_gives_the_same_and_nothing_is_made_up(text, how, fields):
    result = said(text, **how, **fields)
    if isinstance(result, tuple):
        assert all(part in text for part in result)


@settings(max_examples=300)
@given(TEXTS, SETTINGS)
def test_text_in_a_fence_is_never_changed(text, how):
    fenced = f"~~~~\n{text}\n~~~~"
    assert said(fenced, **how) == ("", fenced)


@given(st.sampled_from(THINKING), st.sampled_from(TURN_ENDS), st.sampled_from([{}, ANY_JSON]))
def test_mending_text_twice_changes_nothing(thinking, end, fields):
    _, once = said(f'{thinking.opener}\nHm.{thinking.closer}{thinking.lead}Sure! {{"a": 1}}{end.token}', **fields)
    assert said(once, **fields) == ("", once)


@settings(max_examples=300)
@given(st.dictionaries(st.sampled_from(list(PROPERTIES)), VALUES, max_size=4))
def test_a_valid_call_is_never_changed_and_mending_twice_changes_nothing(arguments):
    once = calling(call(arguments)).choice.tool_calls
    assert calling(*once).choice.tool_calls == once
    assert once == [call(arguments)] or not Draft202012Validator(SCHEMA).is_valid(arguments)
