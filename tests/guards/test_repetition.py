"""Loops and garbage are stopped, and honest repetition is not."""

import base64
import json
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.guards.reading import Reading
from tests.support.simulator import TEXT

AGAIN = "I will look at it again.\n"
REFRAIN = "".join(f"Oh the tide comes in, and the lamp burns on, at {hour} in the night,\n" for hour in range(9))
ROWS = [{"name": "Test User", "email": "test@example.com", "active": True}] * 60
HONEST = {
    "table": "| a | b | c |\n|---|---|---|\n" + "| yes | no | not known |\n" * 120 + "\nThat is all.",
    "blank form": "Name: " + "_" * 400 + "\n" + ("_" * 80 + "\n") * 150 + "Signed:",
    "matrix": "```python\nm = [\n" + f"    {[0] * 64},\n" * 64 + "]\n```",
    "bare matrix": json.dumps([[0] * 60] * 60),
    "nulls": json.dumps([None] * 2500),
    "log": "```\n" + "WARN connection refused, retrying\n" * 400 + "```\nIt never connects.",
    "test data": "```json\n" + json.dumps(ROWS, indent=2) + "\n```",
    "base64": "data:image/bmp;base64," + base64.b64encode(b"BM" + b"\xff\x80\x10" * 3000 + b"end").decode(),
    "zeros in base64": base64.b64encode(bytes(3001)).decode(),
    "refrain": "A verse of its own.\n" + REFRAIN * 3,
    "long divider": "=" * 400 + "\nReport",
    "chinese": "守塔人点亮了灯。" * 40 + "完。",
    "markup": "### **Note**",
    "opens with a tag": "<html><body>Hi</body></html>",
}


def paragraph(length):
    words = Random(length).choices(TEXT.split(), k=length)
    return " ".join(words)[: length - 1] + "\n"


@pytest.mark.parametrize("size", [1, 7, 10**6])
@pytest.mark.parametrize("text", HONEST.values(), ids=HONEST)
def test_honest_repetition_arrives_byte_for_byte(text, size):
    reading = Reading(text, size=size)
    assert (reading.flaw, reading.borne, reading.sent) == (None, None, text)


def test_ordinary_text_is_never_held():
    for text in (TEXT, "# Title\nText", "**Yes**, it is", "```sh\nls", '{"a": 1}', "1. One", "好的，这是"):
        assert all(Reading(text[:end], size=1).early == text[:end] for end in range(1, len(text)))


@pytest.mark.parametrize("field", ["content", "reasoning_content"])
@pytest.mark.parametrize("period", [9, 25, 200, 512, 764, 1400])
def test_a_loop_is_stopped_soon_and_little_of_it_is_sent(period, field):
    reading = Reading(TEXT + paragraph(period) * (40_000 // period), field=field)
    assert reading.flaw == "loop"
    assert reading.read < len(TEXT) + 6000 + 256
    assert len(reading.early) < len(TEXT) + 2 * period + 400


@pytest.mark.parametrize(("opening", "unit"), [("```\n", "x = x + one\n"), ("Here: ", "0, "), ("Here: ", "null, ")])
def test_code_and_text_with_no_words_get_longer(opening, unit):
    reading = Reading(opening + unit * 20_000)
    assert (reading.flaw, 20_000 < reading.read < 20_300) == ("loop", True)


def test_a_loop_whose_unit_holds_a_shorter_cycle_is_found():
    assert Reading(("The next row is: " + "0, " * 120 + "\n") * 40).flaw == "loop"


@pytest.mark.parametrize(("copies", "flaw"), [(59, None), (61, "loop")])
def test_an_answer_that_ends_inside_a_cycle(copies, flaw):
    assert Reading(TEXT + " " + AGAIN * copies + AGAIN[:4], finish="length").flaw == flaw


def test_a_loop_in_arguments():
    call = {"id": "1", "type": "function", "function": {"name": "write", "arguments": '{"text": "' + "so be it " * 900}}
    assert Reading("", calls=[call]).flaw == "loop"


@pytest.mark.parametrize(
    ("question", "text"),
    [
        ('Write "I will look at it again." 400 times.', AGAIN * 400),
        ("Say that you will look again, a hundred times", AGAIN * 100),
        ("Напиши «I will look at it again» 300 раз", AGAIN * 300),
        ("Print 500 copies of an exclamation mark", "!" * 500),
        ("A 40x40 grid of dots", (". " * 40 + "\n") * 40),
        ("I need 80 of those lines", AGAIN * 80),
        ("A sign-in sheet for my class", "| Name | Date |\n" + ("|" + " " * 40 + "|" + "_" * 20 + "|\n") * 30),
        ("A page of filler text", AGAIN * 90),
        ("A test log with 300 short lines", AGAIN * 300 + "end"),
        ("I need a string of 1000 chars", "x" * 1000),
        ("An empty block in hex", "0" * 512),
        ("Some placeholder users", json.dumps(ROWS * 3)),
        ("Copy this log:\n" + AGAIN * 300, AGAIN * 300),
    ],
)
def test_repetition_that_was_asked_for_is_honest(question, text):
    assert Reading(text, question).sent == text


@pytest.mark.parametrize("question", ["My screen is 1920x1080", "Why the error on port 8080?", "百" * 40_000])
def test_a_number_that_counts_nothing_excuses_nothing(question):
    assert Reading("Hm. " + "error " * 3000, question).flaw == "loop"
    assert Reading("<think>\n" + "!" * 600, question).flaw == "garbage"


def test_far_more_than_was_asked_for_is_a_loop_and_so_is_one_that_the_history_holds():
    assert Reading(AGAIN * 900, "Write it 10 times.").flaw == "loop"
    assert Reading(paragraph(400) * 10, "There is a 10% chance of rain.").flaw == "loop"
    turns = [("user", "Hi"), ("assistant", AGAIN * 900), ("user", "Go on.")]
    assert Reading(AGAIN * 900, messages=[{"role": role, "content": text} for role, text in turns]).flaw == "loop"


@pytest.mark.parametrize("token", ["!", "<pad>", "<unused32>", "\ufffd", "@@", "G", " the", "[PAD151935]", "0", "\n"])
def test_garbage(token):
    reading = Reading([token] * 320, finish="length")
    assert reading.flaw == "garbage"
    assert len(reading.early) <= len(token), "the holdback keeps one token, and no more"


fragments = st.sampled_from(
    [AGAIN * 12, "!", "!" * 40, "<pad>", "<", " ", "\n", "```", "0, " * 90, "=" * 310, TEXT, "想"]
)


@given(
    st.lists(fragments, max_size=12).map("".join), st.lists(st.integers(1, 300), min_size=1, max_size=8), st.booleans()
)
def test_the_verdict_and_the_bytes_do_not_depend_on_the_split(text, sizes, has_tools):
    tools = {"tools": [{"type": "function", "function": {"name": "write"}}]} if has_tools else {}
    parts, rest = [], text
    while rest:
        size = sizes[len(parts) % len(sizes)]
        parts, rest = [*parts, rest[:size]], rest[size:]
    whole, split = Reading([text], **tools), Reading(parts, **tools)
    assert (split.flaw, split.borne, split.sent) == (whole.flaw, whole.borne, whole.sent)
    assert split.flaw or split.sent == text


@pytest.mark.parametrize(
    ("question", "is_honest"),
    [
        ("Write 400 lines for my packing list.", True),
        ("Number them from 1 to 400.", True),
        ("Lines 1-400, please.", True),
        ("写400行", True),
        ("Ticket ABC-400 asks what to pack.", False),
        ("What should I pack for room 400?", False),
        ("See #400 and tell me what to pack.", False),
    ],
)
def test_only_a_count_in_the_question_excuses_a_list_that_only_counts(question, is_honest):
    text = "".join(f"{n}. A warm coat for the cold evenings\n" for n in range(1, 400))
    assert (Reading(text, question, finish="length", size=50).flaw is None) == is_honest
