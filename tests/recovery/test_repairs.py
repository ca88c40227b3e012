import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.rewrite.edits import render
from app.rewrite.repairs import fields, schemas
from app.rewrite.repairs.table import REPAIR_RULES, Repair, repairs_for
from classifier import Failure, classify
from classifier.refusals import Refusal, plain
from engines.chat.messages import text_of
from engines.chat.request import OUTPUT_LIMITS
from tests.recovery.refusals import CASES, FORCED, IMAGE, PDF, after_a_call, after_showing, tool
from tests.support.chat import QUESTION, chat_request


def cure(wording, body):
    failure = Failure(400, body=json.dumps({"error": {"message": wording}}))
    repairs, impossible = repairs_for(Refusal(classify(failure), failure), chat_request(**body))
    return render(chat_request(**body), (*repairs, *impossible))


@pytest.mark.parametrize(("case", "wording"), [(case, wording) for case in CASES for wording in case.wordings])
def test_each_refusal_gets_its_repair(case, wording):
    before = copy.deepcopy(case.body)
    found = cure(wording, case.body)
    sent = json.dumps(found.request.body)
    assert {fix.name for fix in found.applied} == {case.name}
    assert case.there in sent and not (case.gone and case.gone in sent), sent
    assert render(chat_request(**case.body), found.applied).request.body == found.request.body
    assert not cure(wording, {"messages": QUESTION}).applied
    assert case.body == before


def test_every_row_has_a_case():
    changing = {rule.name for rule in REPAIR_RULES if rule.name != "tools"}
    assert {case.name for case in CASES} | {"batch"} == changing


@pytest.mark.parametrize(
    ("wording", "body"),
    [
        ("registry.ollama.ai/library/smol:latest does not support tools", {"tools": [tool()]}),
        ('"auto" tool choice requires --enable-auto-tool-choice to be set', {"tools": [tool()], "tool_choice": "auto"}),
        ("this model does not support image input", {"messages": [{"role": "user", "content": [IMAGE]}]}),
        (
            "this model does not support image input",
            {"messages": [{"role": "user", "content": [IMAGE]}, *after_a_call()[1:]]},
        ),
    ],
)
def test_what_no_change_can_cure(wording, body):
    found = cure(wording, body)
    assert found.impossible and not found.applied


@pytest.mark.parametrize(
    ("wording", "body"),
    [
        (
            "Unsupported parameter: 'response_format' is not supported with this model.",
            {"response_format": {"type": "json_object"}},
        ),
        ("Unsupported parameter: 'stop' is not supported with this model.", {"stop": "END"}),
        ("unknown field `documents`", {"documents": [{"text": "The tide was high."}]}),
        ("top_p must be strictly positive", {"tools": [tool(more={"strict": True})]}),
        ("Unsupported value: 'max_tokens' must be at most 100", {"max_tokens": 200}),
        ("temperature must be between 0 and 2", {"temperature": 7}),
        ("tool_choice is not supported", {"tools": [tool()], "tool_choice": "none"}),
    ],
)
def test_what_must_not_be_dropped_is_left_to_the_client(wording, body):
    assert not cure(wording, body).applied


NAMES = st.sampled_from(["pattern", "format", "title", "description", "not", "path"])
LEAVES = st.sampled_from(
    [True, {}, {"type": ["string", "null"], "pattern": "a+"}, {"const": 3}, {"$ref": "#/$defs/D"}, {"type": "array"}]
)
SCHEMAS = st.recursive(
    LEAVES,
    lambda inner: st.one_of(
        st.builds(lambda each: {"type": "object", "properties": each}, st.dictionaries(NAMES, inner, max_size=3)),
        st.builds(lambda key, each: {key: each}, st.sampled_from(["items", "additionalProperties", "not"]), inner),
        st.builds(lambda each: {"anyOf": each}, st.lists(inner, min_size=1, max_size=2)),
    ),
    max_leaves=6,
)
HISTORIES = [case.body["messages"] for case in CASES] + [after_showing(PDF), after_a_call(refusal="No", name="a b")]
FIELDS = [
    "content",
    "tools",
    "tool_choice",
    "response_format",
    "stop",
    "parameters",
    "text",
    "name",
    "refusal",
    "function",
]
ARGUMENTS = {
    "field": list(map(plain, [*FIELDS, *OUTPUT_LIMITS])),
    "value": ['stop="END"', "max_tokens=9"],
    "limit_name": OUTPUT_LIMITS,
    "media": ["image", "file"],
    "schema_keyword": sorted(schemas.CONSTRAINTS | schemas.ANNOTATIONS),
}
FIXES = st.sampled_from(REPAIR_RULES).flatmap(
    lambda rule: st.builds(Repair, st.just(rule.name), st.sampled_from(ARGUMENTS.get(rule.name, [""])))
)


def parameter_names(value):
    if isinstance(value, list):
        return {name for each in value for name in parameter_names(each)}
    if not isinstance(value, dict):
        return set()
    inner = [each for key, each in value.items() if key != "$defs"]
    return set(value.get("properties", ())) | parameter_names(inner)


@settings(max_examples=400)
@given(
    st.sampled_from(HISTORIES),
    SCHEMAS,
    st.sampled_from([None, "none", "required", FORCED]),
    st.lists(FIXES, max_size=8),
)
def test_no_repair_loses_what_is_never_dropped(messages, schema, choice, fixes):
    tools = [tool(definitions={"D": {"type": "string"}}, value=schema), tool("other", value=schema)]
    wanted = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"properties": {"value": schema}}}}
    request = chat_request(messages, tools=tools, tool_choice=choice, response_format=wanted, max_tokens=9, stop="END")
    digests = dict.fromkeys(("schema", "strict"), schemas.schemas_digest(request))
    digests["tool_choice"] = fields.choice_and_thinking(request)
    fixes = [Repair(name, digests.get(name, argument)) for name, argument, _ in fixes]
    after = render(request, fixes).request

    assert (after.asked_output, after.body["stop"], after.wants_json) == (9, "END", True)
    assert parameter_names(after.body["response_format"]) >= parameter_names(wanted)
    assert list(after.tools) == ["find", "other"] or (choice == FORCED and list(after.tools) == ["find"])
    assert all(parameter_names(after.tools[name]) >= parameter_names(request.tools[name]) for name in after.tools)
    assert choice != "none" or after.body["tool_choice"] == "none"
    said = "\n".join(map(text_of, after.messages))
    assert all(line in said for message in messages for line in text_of(message).splitlines())
    assert ('"No"' in json.dumps(messages)) == ('"No"' in json.dumps(after.messages))
    if messages[-1]["content"] == [IMAGE]:
        assert IMAGE in after.messages[-1]["content"]
