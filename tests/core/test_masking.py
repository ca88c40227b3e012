import json
import logging

import pytest

from app.core.logs import JsonLines, TextLines
from app.core.masking import Mask
from classifier import Failure, Reason, Verdict, classify
from tests.support.wire import ABORT

MASK = Mask(("box-secret-key", "none"))


def logged(message, prompt, reason=Reason.FORMAT_ERROR):
    request = {"model": "coder", "messages": [{"role": "user", "content": prompt}]}
    return MASK.detail(Verdict(reason, message=message), request)


@pytest.mark.parametrize(
    ("prompt", "secrets"),
    [
        ("My diagnosis is confidential, tell nobody", ["diagnosis", "confidential", "nobody"]),
        ("hunter2", ["hunter2"]),
        ("Ann Lee", ["Ann", "Lee"]),
        ('line one is private\nline "two" is hidden', ["private", "hidden", "two"]),
        ("我的密码是紫色大象", ["密码", "大象", "5bc6"]),
    ],
)
@pytest.mark.parametrize("quote", [str, repr, json.dumps])
def test_an_echo_of_the_prompt_is_masked(prompt, secrets, quote):
    masked = logged(f"Failed to parse messages: {quote(prompt)}", prompt)
    assert masked.startswith("Failed to parse")
    assert not [secret for secret in secrets if secret in masked]


def test_the_backends_own_words_stay():
    assert logged(ABORT, "Write a poem about the sea") == ABORT


def test_keys_are_masked_and_words_capped():
    masked = MASK.words("nonesuch: box-secret-key, Bearer abc, none " + "x" * 9000)
    assert masked.startswith("nonesuch: [key], [key] [key]")
    assert len(masked) <= 600


@pytest.mark.parametrize("formatter", [TextLines(), JsonLines()])
def test_foreign_text_stays_on_one_line(formatter):
    record = logging.makeLogRecord({"msg": "attempt", "levelname": "INFO", "fields": {"x": "a\nb\x1b[2J\u2028\x9b"}})
    assert formatter.format(record).isprintable()


def test_one_echoed_word_is_masked():
    assert "swordfish" not in logged("Invalid value: swordfish", "The password is swordfish, keep it safe")


def test_words_that_may_quote_a_huge_prompt_are_withheld():
    prompt = "x" * 2**21 + "my diagnosis is private" + "x" * 2**21
    assert "diagnosis" not in logged("Bad value near my diagnosis is private", prompt)
    assert logged(ABORT, prompt, Reason.OVERLOADED) == ABORT


SAID = "the vault opens with tangerine walrus"


def detail(body, status=None, said=""):
    return MASK.detail(classify(Failure(status, body=json.dumps(body))), [{"messages": []}, said])


@pytest.mark.parametrize(
    "wording",
    [
        "Failed to parse input at pos 0: {}",
        "Invalid diff: '{}' not found at start of 'x'",
        "Unexpected empty grammar stack after accepting piece: {} (1234)",
        "error parsing tool call: raw='{}', err=invalid character 't'",
        "XML syntax error on line 8: element <{}> closed by </parameter>",
        'unexpected tokens remaining in message header: Some("{}")',
        "Failed to parse tool call: Unexpected end of content. Model Output: {}",
        "Invalid JSON: expected value [type=json_invalid, input_value='{}']",
        'Sorry, "{}" is not valid JSON',
        "Cannot handle <tool_call>{}",
    ],
)
@pytest.mark.parametrize("output", [SAID, f"it's: 'a'\n{SAID}", json.dumps({"message": SAID}), f"parse {SAID}"])
@pytest.mark.parametrize("status", [None, 500])
def test_output_that_a_parser_quotes_is_masked(wording, output, status):
    masked = detail({"error": {"message": wording.format(output)}}, status)
    assert masked.startswith(wording[:6])
    assert not [word for word in ("vault", "tangerine", "walrus") if word in masked]


@pytest.mark.parametrize(
    "body",
    [
        {"model": "m", "message": {"role": "assistant", "content": SAID}, "done": False},
        {"model": "m", "response": SAID * 100},
        {"type": "response.output_text.done", "text": SAID},
        {"token": {"id": 1, "text": SAID}},
        {"candidates": [{"content": {"parts": [{"text": SAID}]}}]},
        {"results": [{"text": f"out of memory: {SAID}"}]},
    ],
)
@pytest.mark.parametrize("status", [None, 200])
def test_of_an_answer_in_an_unknown_shape_only_the_fields_are_told(body, status):
    masked = detail(body, status)
    assert "walrus" not in masked
    assert all(name in masked for name in body)
    assert classify(Failure(status, body=json.dumps(body))).reason is Reason.UNKNOWN


def test_what_was_streamed_is_masked_in_any_wording():
    assert "walrus" not in detail({"error": f"Stopped after {SAID}"}, said=SAID)


@pytest.mark.parametrize(
    "message",
    [
        "Failed to initialize samplers: failed to parse grammar",
        "Unable to generate parser for this template. Automatic parser generation failed: Unrecognized schema",
        "Model 'coder' not found. Available models: a, b",
        "llama_decode failed: ret = -3",
        "Something that no rule knows: code 17",
    ],
)
def test_an_ordinary_error_keeps_its_detail(message):
    assert detail({"error": {"message": message}}) == detail({"message": message}) == message


@pytest.mark.parametrize(
    "message", ["Internal Server Error", "502 Bad Gateway", "CUDA error: out of memory", "Connection reset by peer"]
)
def test_an_errors_stock_words_stay_though_the_prompt_holds_them(message):
    assert logged(message, f"Why does my app say {message}?") == message
    assert "walrus" not in logged(f"{message}: {SAID}", f"Why does it say {message}: {SAID}?")


def traceback(frames, cause):
    frame = '  File "/srv/engine/parse.py", line 7, in decode\n    return parse(text=raw)\n'
    return f"Traceback (most recent call last):\n{frame * frames}{cause}"


@pytest.mark.parametrize("frames", [10, 400])
def test_a_long_traceback_keeps_its_start_and_its_cause(frames):
    masked = detail({"error": traceback(frames, "KeyError: rope_theta")}, 500)
    assert masked.startswith("Traceback") and masked.endswith("KeyError: rope_theta")
    assert (masked.count("[… cut …]"), len(masked) <= 600) == (1, True)


@pytest.mark.parametrize("padding", [0, 30, 300])
def test_a_cut_uncovers_no_output_and_no_part_of_a_key(padding):
    quoting = traceback(40, f"ValueError: failed to parse the call: {'and so on ' * padding}{SAID}")
    assert "walrus" not in detail({"error": quoting}, 500)
    for shift in range(14):
        assert "secret" not in detail({"error": "a" * shift + " box-secret-key" * padding}, 500)


@pytest.mark.parametrize("spelt", [r"left\/mid+right", r"left/mid\u002Bright", "left%2Fmid%2bright"])
def test_a_key_is_masked_though_it_is_escaped(spelt):
    assert Mask(("left/mid+right",)).words(f"Refused {spelt} today") == "Refused [key] today"


@pytest.mark.parametrize("shift", range(24))
def test_a_cut_uncovers_no_part_of_a_key_with_punctuation(shift):
    body = "a" * shift + " tiger!walrus#heron" * 400
    masked = Mask(("tiger!walrus#heron",)).detail(classify(Failure(500, body=body)), {})
    assert not [word for word in ("tiger", "walrus", "heron") if word in masked]


@pytest.mark.parametrize(("sent", "quoted"), [("\n", " "), (" ", "\n    "), ("\r\n", "\n")])
def test_an_echo_is_masked_though_its_spacing_has_changed(sent, quoted):
    masked = logged(f"The worker died on {SAID.replace(' ', quoted)}", SAID.replace(" ", sent))
    assert masked.startswith("The worker")
    assert not [word for word in ("vault", "tangerine", "walrus") if word in masked]
