"""A Messages request becomes a chat request, or a 400 that names the field."""

import copy
import functools
import itertools
import operator

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.api.dialects.messages import MessagesDialect
from app.api.dialects.messages.history import TOOL_FAILED
from app.api.errors import ApiError
from engines.chat.messages import is_media, parts_of, text_of
from engines.chat.roles import disorder
from engines.context.units import protected
from tests.support.simulator import template_complaint

IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
READ = {"name": "read", "description": "Reads.", "input_schema": {"type": "object"}}
WRITE = {"name": "write", "input_schema": {"type": "object"}, "strict": True}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
NOTES = {"type": "document", "title": "Notes", "source": {"type": "text", "data": "High tide at six."}}
NO_WRITING = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "write"}}
QUESTION = "Which file shows the harbour?"


def text(words):
    return {"type": "text", "text": words}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def call(name):
    return {"type": "tool_use", "id": name, "name": "read", "input": {"path": f"{name}é"}}


def result(name, content, **fields):
    return {"type": "tool_result", "tool_use_id": name, "content": content, **fields}


def request(*turns, **fields):
    return {"model": "m", "max_tokens": 50, "messages": list(turns) or [user(text("Hello"))], **fields}


def chat(*turns, **fields):
    return MessagesDialect(request(*turns, **fields)).request


AGENT = [
    user(text(QUESTION)),
    {"role": "system", "content": [text("Plan first.")]},
    assistant({"type": "thinking", "thinking": "Hm.", "signature": ""}, text("Looking."), *map(call, "abc")),
    user(
        result("c", [{"type": "tool_reference", "tool_name": "write"}]),
        result("b", [text("No such file.")], is_error=True),
        result("a", [text("A chart."), IMAGE]),
    ),
    assistant(call("d")),
    user(result("d", [IMAGE]), text("And this one?"), IMAGE),
    {"role": "system", "content": [text("Be brief."), NO_WRITING]},
    assistant(),
    user(NOTES, {"type": "search_result", "title": "Tides", "source": "almanac", "content": [text("Twice a day.")]}),
]
EVERYTHING = request(
    *AGENT,
    system=[text("You keep records.")],
    tools=[READ, WRITE, SEARCH],
    tool_choice={"type": "tool", "name": "read", "disable_parallel_tool_use": True},
    thinking={"type": "adaptive"},
    output_config={"format": {"type": "json_schema", "schema": {"type": "object"}}},
    stop_sequences=["END"],
    temperature=0.5,
    top_p=1,
    top_k=4,
    stream=True,
)


def test_fields_are_translated_and_the_rest_is_dropped():
    translated = MessagesDialect(EVERYTHING | {"metadata": {"user_id": "u"}, "context_management": {}}).request
    function = {"name": "read", "description": "Reads.", "parameters": {"type": "object"}}
    assert {name: value for name, value in translated.items() if name != "messages"} == {
        "model": "m",
        "max_tokens": 50,
        "temperature": 0.5,
        "top_p": 1,
        "top_k": 4,
        "stop": ["END"],
        "response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": {"type": "object"}}},
        "tools": [{"type": "function", "function": function}],
        "tool_choice": "required",
        "parallel_tool_calls": False,
        "stream": True,
        "stream_options": {"include_usage": True},
    }


def test_an_agents_history_passes_a_strict_template():
    messages = chat(*AGENT)["messages"]
    assert template_complaint(messages) is None
    asked, reply, first, second, third, shown = messages[:6]
    assert text_of(asked) == f"{QUESTION}\n[Instructions]\nPlan first."
    assert (reply["reasoning_content"], reply["content"]) == ("Hm.", "Looking.")
    assert reply["tool_calls"][0]["function"] == {"name": "read", "arguments": '{"path":"aé"}'}
    assert [each["tool_call_id"] for each in (first, second, third)] == ["a", "b", "c"]
    assert second["content"] == f"{TOOL_FAILED}\n\nNo such file."
    assert "write" in third["content"]
    assert shown["content"][-1] == {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    assert text_of(messages[-3]).endswith("Be brief.\n\nThe tool write is no longer available.")
    assert messages[-1]["content"] == (
        "Title: Notes\n\nHigh tide at six.\n\nTitle: Tides\nSource: almanac\n\nTwice a day."
    )


def as_sent(turns, marked):
    """Claude Code marks its latest block for the cache, and later sends a lone text block as a string."""
    turns = copy.deepcopy(turns)
    for holder in [*turns[:-1], *(b for turn in turns[:-1] for b in turn["content"] if b["type"] == "tool_result")]:
        if [block["type"] for block in holder["content"]] == ["text"]:
            holder["content"] = holder["content"][0]["text"]
    turns[-1]["content"][-1]["cache_control"] = {"type": "ephemeral"}
    system = [text(f"x-anthropic-billing-header: cc_version={marked};"), text("You keep records.")]
    return [msgspec.json.encode(message) for message in chat(*turns, system=system)["messages"]]


def test_each_turn_is_a_prefix_of_the_next():
    turns = [as_sent(AGENT[:end], end) for end in (2, 4, 7, 9)]
    assert turns[0][0] == b'{"role":"system","content":"You keep records."}'
    for earlier, later in itertools.pairwise(turns):
        assert len(earlier) < len(later)
        assert later[: len(earlier)] == earlier


def test_a_tools_image_does_not_become_the_question():
    [kept] = protected(chat(*AGENT[:4])["messages"])
    assert QUESTION in text_of(kept)
    assert not any(map(is_media, parts_of(kept)))
    [kept] = protected(chat(*AGENT[:6])["messages"])[-1:]
    assert "And this one?" in text_of(kept)
    assert sum(map(is_media, parts_of(kept))) == 1


def test_a_trailing_reply_is_a_prefill():
    dialect = MessagesDialect(request(user(text("Count.")), assistant(text("One,"))))
    assert dialect.as_request(streams=False).prefills
    assert dialect.request["messages"][-1] == {"role": "assistant", "content": "One,"}
    assert not MessagesDialect(request(user(text("Count.")), assistant(text("")))).as_request(streams=False).prefills
    assert not MessagesDialect(request(user(text("Count.")), assistant(call("a")))).as_request(streams=False).prefills


def test_what_only_anthropic_can_do_is_dropped_beside_what_works():
    found = [{"type": kind} for kind in ("redacted_thinking", "server_tool_use", "web_search_tool_result")]
    translated = chat(user(text("Find it.")), assistant(*found, text("Found.")), user(text("Go")), tools=[SEARCH, READ])
    assert translated["messages"][1] == {"role": "assistant", "content": "Found."}
    assert [tool["function"]["name"] for tool in translated["tools"]] == ["read"]
    assert "tools" not in chat(tools=[SEARCH], tool_choice={"type": "none"})
    assert not {"tools", "tool_choice"} & chat(tools=[], tool_choice={"type": "auto"}).keys()


@pytest.mark.parametrize(("kind", "choice"), [("auto", "auto"), ("any", "required"), ("none", "none")])
def test_tool_choice(kind, choice):
    translated = chat(tools=[READ, WRITE], tool_choice={"type": kind})
    assert (translated["tool_choice"], len(translated["tools"])) == (choice, 2)


def test_only_disabled_turns_thinking_off():
    asked = [None, {"type": "adaptive"}, {"type": "enabled", "budget_tokens": 1024}, {"type": "disabled"}]
    assert [MessagesDialect(request(thinking=each)).as_request(streams=False).thinks for each in asked] == [
        True,
        True,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("body", "field", "named"),
    [
        (request(tools=[SEARCH]), "tools[0].type", "web_search_20250305"),
        (request(tools=[READ, {"type": "bash_20250124", "name": "bash"}]), "tools[1].type", "bash_20250124"),
        (request(tools=[READ, SEARCH], tool_choice={"type": "tool", "name": "web_search"}), "tool_choice.name", "web_"),
        (request(user({**NOTES, "source": {"type": "file"}})), "messages[0].content[0].source.type", "document"),
        (request(user({**IMAGE, "source": {"type": "file"}})), "messages[0].content[0].source.type", "file"),
        (request(user({"type": "container_upload"})), "messages[0].content[0].type", "container_upload"),
        (request(user(call("a"))), "messages[0].content[0].type", "tool_use"),
        (request({"role": "tool", "content": ""}), "messages[0].role", "user"),
        (request(system=[IMAGE]), "system[0].type", "image"),
        (request(max_tokens=None), "max_tokens", "required"),
        (request(max_tokens=-1), "max_tokens", "at least 1"),
        (request(tool_choice={"type": "any"}), "tool_choice", "no tool"),
        (request(temperature=True), "temperature", "number"),
        (request(messages=[]), "messages", "empty"),
    ],
)
def test_refusals_name_the_field_and_the_thing(body, field, named):
    with pytest.raises(ApiError) as refusal:
        MessagesDialect(body)
    assert (refusal.value.status, refusal.value.param) == (400, field)
    assert field in refusal.value.message
    assert named in refusal.value.message


def paths(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield (*path, key)
        yield from paths(child, (*path, key))


GONE = object()
WORDS = ["", "text", "image", "document", "content", "url", "tool_use", "tool_result", "system", "assistant", "user"]
ODD_VALUES = [GONE, None, True, -1, 1.5, [], {}, [None], [[]], [{}], {"type": []}, IMAGE, [IMAGE], call("a"), *WORDS]


@settings(max_examples=1500)
@given(st.sampled_from(list(paths(EVERYTHING))), st.sampled_from(ODD_VALUES))
def test_a_mutated_request_is_translated_or_refused_by_field(path, value):
    body = msgspec.json.decode(msgspec.json.encode(EVERYTHING))
    holder = functools.reduce(operator.getitem, path[:-1], body)
    if value is GONE:
        del holder[path[-1]]
    else:
        holder[path[-1]] = value
    try:
        translated = MessagesDialect(body).request
    except ApiError as error:
        assert error.status == 400
        assert error.param in error.message
        assert error.param.startswith((path[0], "tool_choice") if path[0] == "tools" else path[0])
    else:
        assert disorder(translated["messages"]) is None
