"""Holding back and continuing, against a model that says one fixed text in an engine's own way."""

import contextlib
import itertools
import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.output.continuation import CannotContinue
from app.output.markers import THINKING, TURN_ENDS
from app.output.pipeline import Pipeline
from app.output.stage import InvalidAnswer, StageContext
from classifier import Failure, UpstreamError
from engines.chat.answer import Answer, Choice, Delivered, Delta, joined
from engines.inference.registry import ENGINES
from engines.inference.wire.stream import StreamDecoder
from tests.support.chat import chat_request
from tests.support.wire import ABORT_EVENT, ABORT_TEXT, STOP, said

OMLX, LLAMA = ENGINES["omlx"], ENGINES["llamacpp"]


def output_for(delivered, engine, holds=True, stops=(), is_json=False, guards=False):
    request = chat_request(stream=True, stop=list(stops), response_format={"type": "json_object"} if is_json else None)
    request = replace(request, guards=guards)
    return Pipeline(StageContext(request, wire=engine.wire, delivered=delivered, resumes=True, continuable=holds))


def delivered_by(pipeline):
    return pipeline.delivered_after(UpstreamError(Failure()))


def stream(engine, tokens, is_continuation, breaks_after, shares_delta):
    deltas = list(tokens)
    if engine is OMLX and is_continuation:
        deltas = list(itertools.dropwhile(str.isspace, deltas))
        deltas[:1] = [first.lstrip() for first in deltas[:1]]
    if breaks_after is None:
        return said(*deltas) + STOP
    deltas = deltas[:breaks_after]
    if engine is LLAMA:
        return said(*deltas)
    return said(*deltas[:-1], "".join(deltas[-1:]) + ABORT_TEXT) if shares_delta else said(*deltas, ABORT_TEXT)


def client_reads(tokens, attempts):
    """Each attempt is (engine, deltas before the break or None, whether the abort shares a delta)."""
    delivered, read = Delivered(), ""
    ends = ["", *itertools.accumulate(tokens)]
    for engine, breaks_after, shares_delta in attempts:
        output = output_for(delivered, engine)
        assert delivered.text == read
        assert read in ends, "the cut is inside a token"
        data = stream(engine, tokens[ends.index(read) :], bool(read), breaks_after, shares_delta)
        reader = StreamDecoder(errors_as_text=engine.wire.writes_errors_as_text)
        read += joined(output.feed(reader.feed(data + (b"" if breaks_after is None else ABORT_EVENT))))
        try:
            answer = reader.answer()
        except UpstreamError:
            delivered = delivered_by(output)
            continue
        return read + joined(output.finish([], answer).unsent)
    raise AssertionError("no attempt finished")


words = st.sampled_from(["a", " the", "ing", " ", "  ", "\n", "\n\n", "\t", "):\n", ",", "想", "🙂", "[", "]", " ab"])
tokens = st.lists(st.lists(words | st.text(min_size=1, max_size=3), min_size=1, max_size=3).map("".join), max_size=40)
engines = st.sampled_from([OMLX, LLAMA])
breaks = st.lists(st.tuples(engines, st.integers(0, 20), st.booleans()), min_size=1, max_size=4)


@settings(max_examples=600)
@given(tokens, breaks, engines)
def test_the_client_reads_exactly_the_uncut_text_or_gets_an_error(tokens, breaks, last):
    text = "".join(tokens)
    try:
        assert client_reads(tokens, [*breaks, (last, None, False)]) == text
    except CannotContinue:
        assert text.lstrip()[:24] in text.lstrip()[1:], "an error is in order only where the opening is repeated"


CODE = ["def", " f", "(x", "):\n", "   ", " if", " x", ":", "\n", "\t\t", "return", " ", "1", "\n"]


@pytest.mark.parametrize("tokens", [CODE, list("记忆不足不是上下文太长。"), ["no", *[" no"] * 6], ["x"] * 23])
@pytest.mark.parametrize(("first", "second"), list(itertools.product([OMLX, LLAMA], repeat=2)))
def test_every_cut_joins_exactly(tokens, first, second):
    for cut in range(len(tokens) + 1):
        assert client_reads(tokens, [(first, cut, False), (second, None, False)]) == "".join(tokens)


def pieces(*texts):
    return [Delta(text) for text in texts]


def broken_after(*texts, then=LLAMA, **options):
    first = output_for(Delivered(), LLAMA, **options)
    first.feed(pieces(*texts))
    return output_for(delivered_by(first), then, **options)


def finished(output, *texts, reason="stop", usage=None):
    early = output.feed(pieces(*texts))
    whole = output.finish([], Answer([Choice(finish_reason=reason)], usage))
    return joined(early + whole.unsent), whole.answer


OPENING = ["The", " lighthouse", " keeper", " climbed", " the", " stairs"]


def test_only_the_last_word_is_held_back():
    output = output_for(Delivered(), OMLX)
    assert joined(output.feed(pieces("One", " light", "house", " kee", "per"))) == "One lighthouse"
    assert joined(output.feed(pieces("守", "塔", "人"))) == " keeper守塔"


def test_nothing_is_held_where_no_target_could_continue():
    output = output_for(Delivered(), ENGINES["ollama"], holds=False)
    assert (joined(output.feed(pieces("One", " two"))), delivered_by(output).is_exact) == ("One two", False)


def test_a_fresh_start_is_noticed_before_any_of_it_is_sent():
    output = broken_after(*OPENING)
    assert output.feed(pieces(*OPENING[:3])) == []
    with pytest.raises(CannotContinue):
        output.feed(pieces(OPENING[3]))


def test_a_shorter_repeat_is_the_models_own():
    assert finished(broken_after(*OPENING), " The", " lighthouse", " fell")[0] == " The lighthouse fell"


def test_fresh_thinking_is_a_fresh_start():
    with pytest.raises(CannotContinue):
        broken_after(*OPENING).feed([Delta("Let me see", "reasoning_content")])


@pytest.mark.parametrize(
    "text", [*(each.example for each in THINKING), "<think>\n\nHm.", "<|START_TEXT|>Hi", "</think>Hi"]
)
def test_a_marker_that_opens_an_answer_is_a_fresh_start(text):
    output = broken_after(*OPENING)
    with pytest.raises(CannotContinue):
        for letter in text:
            assert output.feed(pieces(letter)) == []


def test_an_answer_that_was_about_to_name_a_marker_goes_on():
    assert finished(broken_after("Qwen", " writes", " <think>"), " <think>", " first")[0] == " <think> first"


def test_a_continuation_that_adds_nothing_is_not_a_whole_answer():
    with pytest.raises(CannotContinue):
        finished(broken_after(*OPENING))


@pytest.mark.parametrize("engine", [LLAMA, OMLX])
@pytest.mark.parametrize("text", [*(each.token for each in TURN_ENDS), "<think>\n\n</think>", "<think>\n"])
def test_a_continuation_of_only_markup_adds_nothing(engine, text):
    with pytest.raises(CannotContinue) as refusal:
        finished(broken_after(*OPENING, then=engine, guards=True), *text)
    assert refusal.value.by_chance


@pytest.mark.parametrize(
    "thought", ["<think>\n\n</think>\n\n", "\n<think>\n\n</think>\n\n", "<think></think>", "[THINK]\n[/THINK]\n"]
)
def test_an_empty_thought_is_dropped(thought):
    assert finished(broken_after(*OPENING), *thought, " stairs")[0] == " stairs"
    assert finished(broken_after(*OPENING), *thought[:9], reason="length")[0] == " stairs"
    with pytest.raises(CannotContinue):
        finished(broken_after(*OPENING), *thought, *OPENING)


def test_an_answer_that_comes_again_after_a_closing_marker_is_not_whole():
    output = broken_after(*OPENING, guards=True)
    assert joined(output.feed(pieces(" stairs", " at", " dusk.", "\n</think>", "\n\n")))
    with pytest.raises(InvalidAnswer) as refusal:
        output.feed(pieces(*OPENING))
    assert not output.delivered_after(refusal.value).is_exact


def test_reasoning_that_was_sent_as_text_goes_on_to_its_answer():
    rest = " stairs.\n</think>\n\nShe went up."
    assert finished(broken_after(*OPENING, guards=True), *rest)[0] == rest


def test_an_answer_about_tokens_is_still_so_after_a_break():
    rest = " so:\nHello there.<|im_end|>\nThe server strips it."
    output = broken_after("A turn ends with ", "<|im_end|>", " and", " looks", " so", guards=True)
    assert finished(output, *rest)[0] == rest


@pytest.mark.parametrize("tail", ["<|im_end|>", "\nHope this helps."])
def test_json_that_is_continued_is_mended_too(tail):
    assert finished(broken_after('{"a":', ' "one', " two", is_json=True, guards=True), ' two"}', tail)[0] == ' two"}'


def test_no_space_is_restored_before_a_comma_that_the_model_now_prefers():
    assert finished(broken_after(*OPENING, then=OMLX), ",", " then")[0] == ", then"


def test_whitespace_that_a_template_trimmed_is_not_doubled():
    assert finished(broken_after("def a_long_name_for_a_small_function():\n", "    x"), "\n    ", "x")[0] == "    x"


def test_no_stop_string_can_lie_across_the_cut():
    assert delivered_by(broken_after("One", " THE", " ENd", stops=[" THE END"])).text == "One"


def test_usage_covers_both_halves():
    _, answer = finished(broken_after(*OPENING), " stairs", usage={"prompt_tokens": 105, "completion_tokens": 1})
    assert answer.usage == {"prompt_tokens": 100, "completion_tokens": 6, "total_tokens": 106}
    assert answer.choices[0].text == "".join(OPENING)


def test_json_is_held_until_it_proves_valid():
    output = broken_after('{"a":', ' "one', " two", is_json=True)
    assert output.feed(pieces(" two", " three")) == []
    assert json.loads('{"a": "one' + finished(output, '"}')[0]) == {"a": "one two three"}
    with pytest.raises(CannotContinue):
        finished(broken_after('{"a":', ' "one', " two", is_json=True), '{"a": "one two"}')


@pytest.mark.parametrize(("rest", "is_valid"), [(' two", "b', True), ('"{"a": "one', False)])
def test_json_that_runs_out_of_tokens_must_be_the_start_of_a_value(rest, is_valid):
    output = broken_after("```json\n", '{"a":', ' "one', " two", is_json=True)
    with contextlib.nullcontext() if is_valid else pytest.raises(CannotContinue):
        assert finished(output, rest, reason="length")[0] == rest


def test_other_words_get_the_space_in_prose_but_are_refused_in_code():
    assert finished(broken_after(*OPENING, then=OMLX), "ladder")[0] == " ladder"
    with pytest.raises(CannotContinue) as refusal:
        finished(broken_after("x", " =", " 1", " +", then=OMLX), "print(x)")
    assert refusal.value.by_chance


@pytest.mark.parametrize(
    "texts", [["It", " is", " Paris.", " It"], ["It", " is", " so", "—", "or"], ["It", " is", " 날", "씨"]]
)
def test_no_cut_falls_after_a_sentence_or_inside_a_word(texts):
    assert delivered_by(broken_after(*texts)).text == "It is"


def test_the_last_word_before_a_tool_call_is_not_lost():
    output, answer = (
        broken_after("I", " will", " delete", " nothing."),
        Answer([Choice(tool_calls=[{"function": {"arguments": "{}"}}])]),
    )
    assert output.finish([], answer).answer.choices[0].text == "I will delete nothing."


def test_no_more_tokens_are_cached_than_the_prompt_has():
    usage = {"prompt_tokens": 105, "prompt_tokens_details": {"cached_tokens": 104}}
    assert (
        finished(broken_after(*OPENING), " stairs", usage=usage)[1].usage["prompt_tokens_details"]["cached_tokens"]
        == 100
    )
