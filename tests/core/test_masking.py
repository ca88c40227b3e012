import json
import logging

import pytest

from app.core.logs import JsonLines, TextLines
from app.core.masking import Mask
from classifier import Reason, Verdict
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
    assert len(masked) <= 400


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
