"""A Responses request becomes a chat request, or a 400 that names the field."""

import json
import re
from functools import reduce
from operator import getitem

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.api.dialects.responses import ResponsesDialect
from app.api.errors import ApiError
from engines.chat.answer import Answer, Choice
from engines.chat.messages import text_of
from engines.chat.roles import disorder
from tests.support.simulator import template_complaint

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
READ = {"type": "function", "name": "read", "description": "Reads.", "parameters": SCHEMA, "strict": False}
PATCH = {"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "lark", "definition": "start: X"}}
SEARCH = {"type": "tool_search", "execution": "client", "parameters": SCHEMA}
IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AAAA", "detail": "high"}


def said(role, *texts):
    kind = "output_text" if role == "assistant" else "input_text"
    return {"type": "message", "id": "msg_1", "role": role, "content": [{"type": kind, "text": t} for t in texts]}


def space(name, *tools):
    return {"type": "namespace", "name": name, "description": "A group.", "tools": list(tools)}


def translated(**body):
    return ResponsesDialect({"model": "m", "input": "Hi", **body}).request


def tool_names(request):
    return [tool["function"]["name"] for tool in request["tools"]]


TURNS = [
    [
        {"type": "additional_tools", "role": "developer", "tools": [space("functions", PATCH)]},
        said("developer", "Rules.", "More rules."),
        said("user", "Setting."),
        {"role": "user", "content": "Task."},
    ],
    [
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}], "content": None},
        said("assistant", "Looking."),
        {"type": "function_call", "call_id": "c1", "name": "read", "namespace": "files", "arguments": "{}"},
        {"type": "custom_tool_call", "call_id": "c2", "name": "patch", "input": "+é\n"},
        {"type": "custom_tool_call_output", "call_id": "c2", "output": "Patched."},
        {"type": "function_call_output", "call_id": "c1", "output": [IMAGE]},
    ],
    [
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Search."}]},
        {"type": "web_search_call", "id": "ws_1"},
        {"type": "tool_search_call", "call_id": "c3", "execution": "client", "arguments": {"path": "x"}},
        {"type": "tool_search_output", "call_id": "c3", "tools": [{**READ, "name": "files__read"}]},
    ],
    [said("assistant", "Done."), said("developer", "New sandbox."), said("user", "Again.")],
]
FULL = {
    "instructions": "Be brief.",
    "input": [item for turn in TURNS for item in turn],
    "tools": [READ, space("files", READ), SEARCH, {"type": "web_search"}],
    "tool_choice": "auto",
    "parallel_tool_calls": False,
    "text": {"format": {"type": "json_schema", "name": "out", "schema": SCHEMA, "strict": True}},
    "reasoning": {"effort": "low", "summary": "auto"},
    "max_output_tokens": 50,
    "temperature": 0,
    "stream": True,
    "client_metadata": {"turn": "1"},
}


def test_every_kind_of_item_finds_its_place():
    messages = translated(**FULL)["messages"]
    assert template_complaint(messages) is None
    system, question, reply, image_note, patched, image, search, found, _, last = messages
    assert system == {"role": "system", "content": "Be brief.\n\nRules.\n\nMore rules."}
    assert question == {"role": "user", "content": "Setting.\n\nTask."}
    assert (reply["content"], reply["reasoning_content"]) == ("Looking.", "Hm.")
    assert [call["function"] for call in reply["tool_calls"] + search["tool_calls"]] == [
        {"name": "files__read", "arguments": "{}"},
        {"name": "patch", "arguments": '{"input":"+é\\n"}'},
        {"name": "tool_search", "arguments": '{"path":"x"}'},
    ]
    assert (image_note["tool_call_id"], patched["content"], search["reasoning_content"]) == (
        "c1",
        "Patched.",
        "Search.",
    )
    assert image["content"][-1] == {"type": "image_url", "image_url": {"url": IMAGE["image_url"], "detail": "high"}}
    assert found["content"].endswith(tool_names(translated(**FULL))[-1])
    assert text_of(last).endswith("New sandbox.\nAgain.")


def test_settings_are_respelled_and_unknown_ones_stay_behind():
    request = translated(**FULL)
    assert tool_names(request)[:4] == ["read", "files__read", "tool_search", "patch"]
    assert request["tools"][3]["function"]["description"].endswith("lark grammar:\nstart: X")
    assert {name: value for name, value in request.items() if name not in ("messages", "tools")} == {
        "max_tokens": 50,
        "temperature": 0,
        "response_format": {"type": "json_schema", "json_schema": {"name": "out", "schema": SCHEMA, "strict": True}},
        "tool_choice": "auto",
        "parallel_tool_calls": False,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    assert translated(tools=[], tool_choice="auto", parallel_tool_calls=True).keys() == {"messages"}


def test_each_turn_starts_with_the_bytes_of_the_one_before():
    items, before = [], {"messages": [], "tools": []}
    for number, turn in enumerate(TURNS):
        items = [{**item, "id": f"fresh_{number}", "status": "completed"} for item in items] + turn
        request = translated(**FULL | {"input": items})
        assert len(request["messages"]) > len(before["messages"])
        for name in ("messages", "tools"):
            assert json.dumps(request[name]).startswith(json.dumps(before[name])[:-1])
        before = request


def test_a_reply_that_broke_while_thinking_is_no_prefill():
    retried = ResponsesDialect({"input": [said("user", "Task."), TURNS[1][0], TURNS[2][0]]})
    assert (retried.as_request(streams=False).prefills, retried.request["messages"]) == (
        False,
        [{"role": "user", "content": "Task."}],
    )
    begun = ResponsesDialect({"input": [said("user", "Count."), said("assistant", "One,")]})
    assert (begun.as_request(streams=False).prefills, begun.request["stream"]) == (True, True)


@pytest.mark.parametrize(("sent", "parsed"), [("", {}), ('{"a', {"arguments": '{"a'}), ('{"a": 1}', {"a": 1})])
def test_an_earlier_calls_arguments_are_always_an_object(sent, parsed):
    items = [said("user", "Task."), TURNS[1][2] | {"arguments": sent}, TURNS[1][5]]
    [call] = translated(input=items)["messages"][1]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == parsed


NAMES = st.sampled_from(["a", "b", "a__b", "a.b", "a_b", "é", "ü", "x" * 64, "x" * 70, "y" + "x" * 70])


@given(st.lists(st.tuples(st.just("") | NAMES, NAMES), min_size=2, unique=True))
def test_flat_names_are_valid_unique_stable_and_mapped_back(pairs):
    tools = [space(group, {**READ, "name": name}) if group else {**READ, "name": name} for group, name in pairs]
    dialect = ResponsesDialect({"input": "Hi", "tools": tools})
    names = tool_names(dialect.request)
    assert len(set(names)) == len(pairs)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names)
    assert tool_names(translated(tools=tools[:-1])) == names[:-1]
    calls = [{"function": {"name": name, "arguments": "{}"}} for name in names]
    output = dialect.whole(Answer([Choice(tool_calls=calls)]))["output"]
    assert [(item.get("namespace", ""), item["name"]) for item in output] == pairs


def test_a_choice_of_tools_uses_their_flat_names():
    tools = [PATCH, space("files", READ)]
    forced = translated(tools=tools, tool_choice={"type": "function", "name": "read"})
    assert (tool_names(forced), forced["tool_choice"]) == (["files__read"], "required")
    some = {"type": "allowed_tools", "mode": "required", "tools": [{"type": "custom", "name": "patch"}]}
    narrowed = translated(tools=tools, tool_choice=some)
    assert (tool_names(narrowed), narrowed["tool_choice"]) == (["patch"], "required")


@pytest.mark.parametrize(("effort", "thinks"), [("none", False), ("low", True), (None, True)])
def test_only_an_effort_of_none_turns_thinking_off(effort, thinks):
    assert ResponsesDialect({"input": "Hi", "reasoning": {"effort": effort}}).as_request(streams=False).thinks is thinks


@pytest.mark.parametrize(
    ("body", "param", "words"),
    [
        ({"conversation": {"id": "c"}}, "conversation", "previous_response_id"),
        ({"background": True}, "background", "stream it"),
        ({"prompt": {"id": "p"}}, "prompt", "instructions"),
        ({"input": [{"type": "shell_call"}]}, "input[0].type", "shell_call"),
        ({"input": [{"type": "compaction", "encrypted_content": "gAAA"}]}, "input[0].encrypted_content", "wrote it"),
        ({"input": [{"role": "user", "content": [{"type": "input_audio"}]}]}, "input[0].content[0].type", "audio"),
        ({"input": [{"role": "tool", "content": "x"}]}, "input[0].role", "one of"),
        ({"input": []}, "input", "a message"),
        ({"input": [{}] * 50_001}, "input", "more than 50000"),
        ({"tools": [{"type": "web_search"}]}, "tools[0].type", "web_search"),
        ({"tools": [READ, {"type": "local_shell"}]}, "tools[1].type", "local_shell"),
        ({"tools": [READ], "tool_choice": {"type": "file_search"}}, "tool_choice.type", "file_search"),
        ({"tools": [READ], "tool_choice": {"type": "function", "name": "x"}}, "tool_choice.name", "not among"),
        ({"tool_choice": "required"}, "tool_choice", "no tool"),
        ({"max_output_tokens": 0}, "max_output_tokens", "at least 1"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(body, param, words):
    with pytest.raises(ApiError) as refusal:
        translated(**body)
    assert (refusal.value.status, refusal.value.param) == (400, param)
    assert param in refusal.value.message
    assert words in refusal.value.message


def paths_in(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield (*path, key)
        yield from paths_in(child, (*path, key))


VALID = [
    FULL,
    FULL | {"tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [READ, space("files")]}},
    FULL | {"tool_choice": {"type": "function", "name": "read", "namespace": "files"}},
    {"input": [{"type": "compaction", "encrypted_content": "failwise-summary:x"}, {"type": "compaction_trigger"}]},
]
PLACES = [(body, path) for body in VALID for path in paths_in(body)]
REMOVED = object()
WRONG = [
    REMOVED,
    None,
    True,
    -1,
    1.5,
    10**30,
    "",
    "x",
    "namespace",
    "message",
    [],
    [None],
    [[]],
    [{}],
    {},
    {"type": []},
]


@settings(max_examples=1000)
@given(st.sampled_from(PLACES), st.sampled_from(WRONG))
def test_any_wrong_shape_is_a_400_that_names_a_field(place, wrong):
    valid, (*parents, key) = place
    body = json.loads(json.dumps(valid))  # a deep copy would still share a tool between its places
    holder = reduce(getitem, parents, body)
    if wrong is REMOVED:
        del holder[key]
    else:
        holder[key] = wrong
    refusal = None
    try:
        dialect = ResponsesDialect(body)
    except ApiError as error:
        refusal = error
    if refusal:
        assert refusal.status == 400
        assert refusal.param in refusal.message
        assert refusal.param.startswith(([*parents, key][0], "tool_choice"))  # a choice depends on the tools
    else:
        assert disorder(dialect.request["messages"]) is None
        assert b"response.completed" in dialect.opening() + dialect.ending(Answer([Choice(text="Fine.")]))


def test_a_configuration_update_holds_from_there_on():
    wanted = {"type": "json_schema", "name": "a", "schema": SCHEMA}
    tools = {"add": [PATCH], "remove": [{"type": "function", "name": "read"}]}
    update = {
        "type": "configuration_update",
        "reasoning": {"effort": "none"},
        "text": {"format": wanted},
        "tools": tools,
    }
    sent = ResponsesDialect({"input": [said("user", "Hi"), update], "tools": [READ]}).as_request(streams=False)
    assert (sent.thinks, sent.wants_json, list(sent.tools), len(sent.messages)) == (False, True, ["patch"], 1)
