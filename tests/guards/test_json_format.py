import pytest

from app.output.guards.json_format import JsonGuard
from app.output.mending.json_value import JsonValue
from app.output.stage import InvalidAnswer, StageContext
from engines.chat.answer import Choice, Delivered, Delta, joined
from engines.chat.request import Endpoint, Request

SCHEMA = {"type": "object", "properties": {"secret": {"type": "string"}}, "required": ["secret"]}
GOOD, WRONG = '{"secret": "a ``` b"}', '{"secret": 1}'
OBJECT = {"response_format": {"type": "json_object"}}
LOOSE = {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}}
STRICT = {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA, "strict": True}}}


def context(fields, prefill="", delivered=""):
    messages = [{"role": "user", "content": "Hi"}, *[{"role": "assistant", "content": prefill}] * bool(prefill)]
    return StageContext(
        Request(Endpoint.CHAT, {"messages": messages, **fields}, 1, guards=True), delivered=Delivered(text=delivered)
    )


def read(text, fields=STRICT, prefill="", delivered="", finish_reason="stop", **choice):
    """What streamed, what came at the end, and the flaw. They must be the same at every split."""
    results = set()
    for size in range(1, min(len(text), 40) + 2):
        stages = context(fields, prefill, delivered)
        mending = JsonValue(stages)
        sent = "".join(joined(mending.feed([Delta(text[i : i + size])])) for i in range(0, len(text), size))
        rest = joined(mending.finish(Choice(finish_reason=finish_reason, **choice)).deltas)
        whole = Choice(text=delivered + sent + rest, finish_reason=finish_reason, **choice)
        invalid = JsonGuard(stages).finish(whole).invalid
        if invalid and not invalid.is_usable:
            raise invalid
        results.add((sent, rest, invalid is not None))
    [result] = results
    return result


@pytest.mark.parametrize("fields", [{}, {"response_format": {"type": "text"}}, {"response_format": "json"}])
def test_other_requests_are_left_alone(fields):
    assert not JsonGuard.applies_to(context(fields))


@pytest.mark.parametrize("text", [GOOD, f"\n {GOOD}\n", '{"secret": "\\ud83d", "n": 1e999}'])
def test_json_streams_as_it_comes(text):
    assert read(text) == (text.rstrip(), text[len(text.rstrip()) :], False)


def test_reasoning_is_not_held_and_opens_nothing():
    thought = Delta("Let me see", "reasoning_content")
    assert JsonValue(context(STRICT)).feed([thought, Delta("{")]) == [thought, Delta("{")]


@pytest.mark.parametrize("form", ["```json\n%s\n```", "\n```\n%s\n```\n", "````JSON\r\n%s\r\n````", "```json%s"])
def test_a_fence_is_taken_off(form):
    assert read(form % GOOD) == ("", GOOD, False)


@pytest.mark.parametrize(
    ("text", "kept"), [('```json\n{"secret": "a `', '{"secret": "a `'), (f"```\n{GOOD}\n`", GOOD), ("Sure", "Sure")]
)
def test_a_cut_answer_loses_only_its_fence(text, kept):
    assert read(text, finish_reason="length") == ("", kept, False)


@pytest.mark.parametrize("fields", [OBJECT, LOOSE, STRICT])
@pytest.mark.parametrize(
    "text", [f"Sure! {GOOD} {GOOD}", f"{GOOD} {GOOD}", GOOD[:-1], '{"secret": NaN}', "```\nsecret\n```"]
)
def test_what_does_not_parse_is_an_error(text, fields):
    with pytest.raises(InvalidAnswer) as caught:
        read(text, fields)
    assert caught.value.spoils_text and "secret" not in caught.value.failure.body


@pytest.mark.parametrize(
    "fields", [LOOSE, {"json_schema": SCHEMA}, {"response_format": {"type": "json_object", "schema": SCHEMA}}]
)
def test_a_breach_of_a_schema_that_is_not_strict_is_tolerable(fields):
    assert JsonGuard.applies_to(context(fields))
    assert read(f"```\n{WRONG}\n```", fields) == ("", WRONG, True)


def test_a_breach_of_a_strict_schema_is_an_error():
    with pytest.raises(InvalidAnswer) as caught:
        read(WRONG)
    assert caught.value.failure.body == "The answer's JSON breaks a 'type' rule of its format"


def test_json_mode_asks_for_an_object():
    assert [read(text, OBJECT)[2] for text in ("{}", "[1]", "1")] == [False, True, True]


@pytest.mark.parametrize("why", [{"tool_calls": [{}]}, {"message_extra": {"refusal": "No"}}])
def test_a_call_or_a_refusal_frees_the_text(why):
    assert read("I will look.", **why) == ("", "I will look.", False)


def test_an_empty_text_is_not_its_finding():
    assert read(" \n") == ("", " \n", False)


def test_a_continuation_is_judged_with_what_was_delivered():
    assert read(GOOD[14:], delivered=GOOD[:14]) == (GOOD[14:], "", False)
    with pytest.raises(InvalidAnswer):
        read(GOOD, delivered=GOOD[:14])


@pytest.mark.parametrize("echoes", [False, True])
@pytest.mark.parametrize(("prefill", "rest"), [(GOOD[:4], GOOD[4:]), ("Here: ", GOOD), ("```json\n", f"{GOOD}\n```")])
def test_a_prefill_is_part_of_the_answer(prefill, rest, echoes):
    text = prefill * echoes + rest
    sent, held, has_flaw = read(text, prefill=prefill)
    assert (sent + held, has_flaw) == (text, False)
    with pytest.raises(InvalidAnswer):
        read(text.replace("}", ""), prefill=prefill)


def test_json_too_deep_to_read_passes():
    assert not read("[" * 5000 + "]" * 5000)[2]
