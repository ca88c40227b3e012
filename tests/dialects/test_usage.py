import json

import pytest

from app.api.dialects.chat import CompletionsDialect
from engines.chat.answer import Answer, Choice


def usage(prompt, choices=1):
    dialect = CompletionsDialect({"prompt": prompt, "stream_options": {"include_usage": True}})
    ending = dialect.ending(
        Answer([Choice(index=index, text="word " * 50, finish_reason="stop") for index in range(choices)])
    )
    return json.loads(ending.split(b"data: ")[-2])["usage"]


def test_a_completions_estimate_counts_every_prompt_and_choice():
    assert usage([1, 2, 3])["prompt_tokens"] == 3
    assert usage([[1, 2, 3], [4, 5]], 2)["prompt_tokens"] == 5
    one, two = usage("word " * 90), usage(["word " * 90] * 2, 2)
    assert 90 <= one["prompt_tokens"] <= 180
    assert two == pytest.approx({name: 2 * tokens for name, tokens in one.items()}, abs=2)
