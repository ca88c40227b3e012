import json

import pytest

from app.output.continuation import lost_space
from tests.support.chat import QUESTION
from tests.support.simulator import TEXT


@pytest.mark.parametrize("engine", ["omlx", "llamacpp"])
async def test_a_prefill_is_continued_with_the_space_at_its_join(box, serve, engine):
    messages = [*QUESTION, {"role": "assistant", "content": "The lighthouse"}]
    body, rest = {"model": "m", "max_tokens": 99, "messages": messages}, TEXT.removeprefix("The lighthouse")
    proxy = await serve(await box(engine))
    assert (await proxy.http.post("/v1/messages", json=body)).json()["content"][0]["text"] == rest
    lines = (await proxy.http.post("/v1/messages", json=body | {"stream": True})).text.splitlines()
    events = [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: ")]
    assert "".join(event.get("delta", {}).get("text", "") for event in events) == rest


@pytest.mark.parametrize(
    ("prefill", "text", "whole"),
    [
        ("One, two,", "three", "One, two, three"),
        ("The answer is", "42", "The answer is 42"),
        ("Это", "маяк", "Это маяк"),
        ("Yes", ", it is", "Yes, it is"),
        ("It is ", "so", "It is so"),
        ("It is", " so", "It is so"),
        ("The answer is (", "B)", "The answer is (B)"),
        ("Pi is 3.", "14", "Pi is 3.14"),
        ('{"name": "Al', "ice", '{"name": "Alice'),
        ("```\nos.", "path", "```\nos.path"),
        ("答案是", "灯塔", "答案是灯塔"),
    ],
)
def test_a_space_is_put_back_only_between_words_of_prose(prefill, text, whole):
    assert prefill + lost_space(prefill, text) + text == whole
