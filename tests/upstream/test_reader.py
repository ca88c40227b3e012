import pytest

from classifier import Cause, Reason, UpstreamError, classify
from engines.chat.answer import joined
from engines.inference.wire.stream import StreamDecoder
from tests.support.wire import ABORT_EVENT, ABORT_TEXT, DONE, STOP, delta, event, said


def read(*parts, **options):
    reader = StreamDecoder(**options)
    pieces = [piece for part in (*parts, None) for piece in reader.feed(part)]
    try:
        return pieces, reader.answer()
    except UpstreamError as broken:
        return pieces, classify(broken.failure)


def call(**fields):
    return delta(tool_calls=[fields])


WHOLE = (
    b"\xef\xbb\xbf: ping\n\nevent: message\nid: 1\n"
    + delta(role="assistant", content=None)
    + delta(reasoning_content="想\u2028🙂")
    + b'data: {"choices":\ndata: [{"delta":{"content":"one\xc2\x85"}}]}\n\ndata:\n\n'
    + said(" two\r\n")
    + call(index=0, id="c1", function={"name": "write", "arguments": '{"a"'})
    + call(index=0, function={"arguments": ": 1}"})
    + delta("tool_calls")
    + event({"choices": [], "usage": {"prompt_tokens": 7}, "timings": {"cache_n": 3}})
    + DONE
)


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_a_stream_reads_the_same_however_it_is_split(newline):
    stream = WHOLE.replace(b"\n", newline)
    _, answer = expected = read(stream)
    [choice] = answer.choices
    assert (choice.reasoning, choice.text) == ("想\u2028🙂", "one\x85 two\r\n")
    assert choice.tool_calls[0]["function"] == {"name": "write", "arguments": '{"a": 1}'}
    assert (answer.usage, answer.extra) == ({"prompt_tokens": 7}, {"timings": {"cache_n": 3}})
    assert read(*(stream[i : i + 1] for i in range(len(stream)))) == expected
    for i in range(len(stream)):
        assert read(stream[:i], stream[i:]) == expected


def test_a_stream_cut_at_any_byte_before_its_finish_reason_is_a_failure():
    for end in range(WHOLE.index(b'"finish_reason": "tool_calls"')):
        assert read(WHOLE[:end])[1].retryable


@pytest.mark.parametrize(
    "tail",
    [
        DONE,
        b"data: {nope\n\n" + STOP,
        b"data: null\n\n" + STOP,
        b'data: {"choices": 3}\n\n' + STOP,
        b'data: {"choices": [{"delta": {"content": 3}}]}\n\n' + STOP,
        b'data: {"choices": [{"delta": {"content": "\xff"}}]}\n\n' + STOP,
        b'data: {"choices": [{"delta": {"tool_calls": [3]}}]}\n\n' + STOP,
        b"proxy error: Failed to read connection",
        delta("error") + DONE,
        delta("abort") + STOP,
    ],
)
def test_any_other_end_is_a_failure(tail):
    pieces, verdict = read(said("one") + tail)
    assert (joined(pieces), verdict.retryable) == ("one", True)


@pytest.mark.parametrize("framing", [b'data: {"error":%b}\n\n', b"error: %b\n\n", b"event: error\ndata: %b\n\n", b"%b"])
def test_an_error_keeps_its_words_in_any_framing(framing):
    error = b'{"code":500,"message":"Context size has been exceeded.","type":"server_error"}'
    assert read(framing % error)[1].cause is Cause.MEMORY_CEILING


def test_a_finish_reason_is_enough():
    assert read(said("one") + delta("stop") + b"data: {cut")[1].choices[0].text == "one"


def test_every_choice_must_finish():
    both = said("a") + delta(index=1, content="b") + delta("stop")
    assert read(both + DONE)[1].reason is Reason.CONNECTION
    assert [choice.text for choice in read(both + delta("stop", index=1))[1].choices] == ["a", "b"]


def test_calls_that_share_an_index_are_told_apart_by_id():
    calls = [call(index=0, id=name, function={"name": name, "arguments": {"x": 1}}) for name in "ab"]
    whole = read(*calls, STOP)[1].choices[0].tool_calls
    assert [(c["id"], c["function"]["arguments"]) for c in whole] == [("a", '{"x":1}'), ("b", '{"x":1}')]


@pytest.mark.parametrize("field", ["content", "reasoning_content"])
@pytest.mark.parametrize("abort", [ABORT_TEXT, ABORT_TEXT.lstrip(), "\n\n[Error: [metal::malloc] failed]"])
def test_an_abort_dressed_as_text_is_dropped_however_it_is_split(field, abort):
    text = f" two{abort}"
    for cut in range(len(text)):
        deltas = [delta(**{field: part}) for part in ("one", text[:cut], text[cut:])]
        pieces, verdict = read(*deltas, ABORT_EVENT, errors_as_text=True)
        assert "one two".startswith(joined(pieces))
        assert verdict.cause is Cause.MEMORY_CEILING


def test_a_model_that_writes_such_words_keeps_them():
    texts = ["It said", "\n\n[Error: no such file]", " and then", "\n\n[Error: ", "again]"]
    assert joined(read(said(*texts), STOP, errors_as_text=True)[0]) == "".join(texts)
    pieces, _ = read(said(*texts, ABORT_TEXT), ABORT_EVENT, errors_as_text=True)
    assert joined(pieces) == "".join(texts)


def test_choices_that_come_one_after_another_are_all_awaited():
    first = said("a") + delta("stop")
    assert read(first, choices=2)[1].reason is Reason.CONNECTION
    assert len(read(first + DONE, choices=2)[1].choices) == 1


def test_an_error_after_the_finish_reason_is_still_an_error():
    assert read(said("a") + delta("stop") + ABORT_EVENT)[1].cause is Cause.MEMORY_CEILING
    assert read(said("a") + delta("stop") + event({"cost": 1}))[1].choices[0].text == "a"
