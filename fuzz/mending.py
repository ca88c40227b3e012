"""The stages that mend an answer. An input is a model's text, and is also tried as a call's arguments."""

from dataclasses import replace
from random import Random

from app.output.markers import THINKING, TURN_ENDS
from app.output.pipeline import Pipeline
from app.output.stage import InvalidAnswer, StageContext
from engines.chat.answer import Answer, Choice, Delta, joined
from engines.chat.json import arguments_of
from fuzz.mutation import TEXTS
from fuzz.text_calls import request_for, split

ARGUMENTS = ('{"path": 1.10, "n": "7"}', '{"path": "a\nb"}{"path": "a\nb"}', '{"path": "<|\\"|>a<|\\"|>", "n": null}')
AROUND_JSON = ('Here: {"a": [1]} Done.', '```json\n{"a": "}"}\n```', '{"a": 1}\n\nMore?', "Hm.\n</think>\nHi")
SEEDS = [text.encode() for text in (*(row.example for row in (*THINKING, *TURN_ENDS)), *ARGUMENTS, *AROUND_JSON)]
WORDS = (*TEXTS, *(part for row in THINKING for part in row[1:]), *(row.token for row in TURN_ENDS), *'`\n "\\{}[].:')
WORDS += ("```", " " * 300, "1e999", "NaN", "\\ud83d", "[" * 40, "null", " and")
REQUESTS = [
    replace(request_for(**fields), streams=streams)
    for fields in ({"tools": []}, {"tools": [], "response_format": {"type": "json_object"}})
    for streams in (True, False)
]


def mutate(data: bytes, rng: Random) -> bytes:
    at = rng.choice((0, len(data), *rng.choices(range(len(data) + 1), k=3)))
    return data[:at] + rng.choice(WORDS).encode(errors="ignore") + data[at + rng.choice((0, 0, 1, 5)) :]


def outcome(parts, request, calls=()):
    pipeline = Pipeline(StageContext(request))
    try:
        sent = [each for part in parts for each in pipeline.feed([Delta(part)])]
        finished = pipeline.finish([], Answer([Choice(tool_calls=list(calls), finish_reason="stop")]))
    except InvalidAnswer as invalid:
        return invalid.failure.fault
    choice = finished.answer.choices[0]
    assert not request.streams or joined(sent + finished.unsent) == choice.reasoning + choice.text
    return choice


def check(data: bytes) -> None:
    text = data.decode(errors="ignore")
    for request in REQUESTS:
        assert outcome(split(text, Random(data)), request) == outcome([text], request)
    call = {"id": "a", "type": "function", "function": {"name": "write", "arguments": text}}
    if isinstance(once := outcome([], request_for(), [call]), Choice):
        assert arguments_of(once.tool_calls[0]["function"]["arguments"]) is not None
        assert outcome([], request_for(), once.tool_calls) == once
