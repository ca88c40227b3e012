# ruff: noqa: E501
import json

import pytest

from classifier import Failure, classify

GIB = 2**30


def verdict_of(message, status=400, headers=None, **fields):
    return classify(Failure(status, headers or {}, json.dumps({"error": {"message": message, **fields}})))


@pytest.mark.parametrize(
    ("message", "prompt", "window", "output_limit"),
    [
        ("Prompt too long: 9,031 tokens exceeds max context window of 8,192 tokens", 9031, 8192, None),
        ("prompt is too long: 217388 tokens > 200000 maximum", 217388, 200000, None),
        ("length of prompt_tokens (163280) must be less than max_seq_len (32768).", 163280, 32768, None),
        ("prompt token count of 93854 exceeds the limit of 90000", 93854, 90000, None),
        ("The input token count (1196265) exceeds the maximum number of tokens allowed (1048575).", 1196265, 1048575, None),
        ("Requested tokens (5000) exceed context window of 4096", 5000, 4096, None),
        ("The input (9000 tokens) is longer than the model's context length (8192 tokens).", 9000, 8192, None),
        ("input length and `max_tokens` exceed context limit: 178959 + 64000 > 200000", 178959, 200000, None),
        ("maximum context length is 8192 tokens. You requested 9100 tokens (7000 in the messages, 2000 in the functions, 100 in the completion)", 9000, 8192, None),
        ("max_tokens=8192 exceeds available_tokens=2768 for input_tokens=30000 and context_limit=32768", 30000, 32768, 2768),
        ("max_tokens: 128000 > 64000, which is the maximum allowed number of output tokens", None, None, 64000),
        ("max_tokens is too large: 32000. This model supports at most 16384 completion tokens", None, None, 16384),
        ("The maximum tokens you requested exceeds the model limit of 4096", None, None, 4096),
        ("`max_tokens` must be less than or equal to `8192`, which is less than the `context_window`", None, None, 8192),
        ("Request needs 36000 context tokens (4000 prompt + 32000 max generation), but MAX_KV_SIZE is 16384.", 4000, 16384, None),
        ("field MaxTokens invalid, should be in [1, 65536]", None, None, 65536),
        ("Range of input length should be [1, 30720]", None, 30720, None),
        ("This model's maximum context length is 8192 tokens; reduce the length of the messages.", None, 8192, None),
        ("invalid params, context window exceeds limit (2013)", None, None, None),
        ("the input length exceeds the context length", None, None, None),
        ("The prompt exceeds the context window (request 1234)", None, None, None),
        ("Too many tokens per minute: limit 6000, requested 10338", None, None, None),
    ],
)  # fmt: skip
def test_token_counts_are_only_those_stated(message, prompt, window, output_limit):
    verdict = verdict_of(message)
    assert (verdict.prompt_tokens, verdict.window, verdict.output_limit) == (prompt, window, output_limit)


def test_counts_in_fields_serve_without_words():
    verdict = verdict_of("no", type="exceed_context_size_error", n_prompt_tokens=1407, n_ctx=256)
    assert (verdict.should_compress, verdict.prompt_tokens, verdict.window) == (True, 1407, 256)


@pytest.mark.parametrize(
    ("message", "needed", "limit"),
    [
        ("Prefill would require ~25.00 GB peak (current 21.00 GB) but dynamic ceiling is 24.00 GB.", 25, 24),
        ("model requires more system memory (180 GiB) than is available (22 GiB)", 180, 22),
        ("model requires 20 GiB but only 11 GiB are available (after 512.0 MiB overhead)", 20, 11),
        ("Model 'x' (40.00GB) does not fit under the memory ceiling (1024.00MB).", 40, 1),
    ],
)
def test_sizes(message, needed, limit):
    verdict = verdict_of(message)
    assert (verdict.needed_bytes, verdict.limit_bytes) == (needed * GIB, limit * GIB)


@pytest.mark.parametrize(
    ("headers", "message", "wait"),
    [
        ({"Retry-After": "7"}, "try again in 3s", 7),
        ({"RETRY-AFTER-MS": "250", "retry-after": "1"}, "", 0.25),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:30 GMT", "Date": "Wed, 21 Oct 2015 07:28:00 GMT"}, "", 30),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:30 GMT"}, "", 0),
        ({}, "Please try again in 1m30.5s.", 90.5),
        ({}, "Please try again in 20ms", 0.02),
        ({}, "Retry after 6 seconds.", 6),
        ({}, "Try again in 3 months", None),
        *(({"retry-after": junk}, "", None) for junk in ("nan", "inf", "-5", "1e999", "soon", "", "9" * 5000)),
    ],
)
def test_wait(headers, message, wait):
    assert verdict_of(message, 429, headers).wait == wait
