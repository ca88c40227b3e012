"""Each wording gets its verdict, whichever envelope it comes in."""

import json
from pathlib import Path

import pytest

from classifier import Failure, classify

HERE = Path(__file__).parent


def wordings():
    for line in (HERE / "wordings.txt").read_text(encoding="utf-8").splitlines():
        if line.startswith("["):
            expected = line.strip("[]")
        elif line and not line.startswith("#"):
            status, message = line.split(" ", 1)
            yield pytest.param(None if status == "-" else int(status), message, expected, id=message[:60])


def openai(message):
    return json.dumps({"error": {"message": message, "type": "invalid_request_error", "code": None}})


ENVELOPES = {
    "bare": lambda message: message,
    "openai": openai,
    "detail": lambda message: json.dumps({"detail": message}, ensure_ascii=False),
    "nested": lambda message: openai(openai(message)),
    "repr": lambda message: openai(f"litellm.BadRequestError: OpenAIException - { {'error': {'message': message}}!r}"),
    "raw": lambda message: json.dumps({"error": {"message": "Provider error", "metadata": {"raw": openai(message)}}}),
    "cut off": lambda message: json.dumps({"error": {"message": message}})[:-3],
    "sse": lambda message: f"event: error\ndata: {openai(message)}\n\ndata: [DONE]\n\n",
    "sse error field": lambda message: f"error: {json.dumps({'message': message})}\n\n",
}


def label(verdict):
    return f"{verdict.reason} {verdict.cause or ''}".strip()


@pytest.mark.parametrize(("status", "message", "expected"), list(wordings()))
def test_wording_in_every_envelope(status, message, expected):
    for name, wrap in ENVELOPES.items():
        verdict = classify(Failure(status, body=wrap(message).encode()))
        assert (label(verdict), verdict.message) == (expected, message), f"{name}: {verdict.rule}"
