import json
import random
import string
import uuid

import pytest

from classifier import Failure, Reason, classify


def judged(message, status=400, **fields):
    verdict = classify(Failure(status, body=json.dumps({"error": {"message": message, **fields}})))
    return verdict.reason, verdict.cause, verdict.rule


def random_ids():
    draw = random.Random(0)
    for _ in range(100):
        middle = draw.choice(["9Gb", "4GB", "7Mb", "Oom", "Kv", "Ram", "Busy"])
        ends = ["".join(draw.choices(string.ascii_letters + string.digits, k=5)) for _ in range(2)]
        yield draw.choice(["call_", "toolu_", "chatcmpl-"]) + middle.join(ends)
        yield str(uuid.UUID(int=draw.getrandbits(128)))
        yield f"{ends[0]}x7q{middle}"


@pytest.mark.parametrize("wording", ["No tool output found for function call {}.", "Request {} is a duplicate."])
def test_a_random_id_changes_no_verdict(wording):
    usual = judged(wording.format("x"))
    assert [name for name in random_ids() if judged(wording.format(name)) != usual] == []


@pytest.mark.parametrize(
    ("wording", "name"),
    [
        ("No tool output found for function call {}.", "get_memory_usage"),
        ("No tool output found for function call {}.", "xOomKvRam"),
        ("Duplicate entry (request id: {})", "aOomBcdef"),
        ("Duplicate entry, requestId={}", "1239Gb"),
        ("Cannot open {}.", "/srv/out-of-memory/a.bin"),
        ("Cannot open {}.", r"C:\vram\16GB\a.bin"),
        ("Bad reply from {}.", "studio-64gb.local"),
        ("dial tcp {}:8000: bad reply", "memory-box"),
    ],
)
def test_a_name_changes_no_verdict(wording, name):
    assert judged(wording.format(name)) == judged(wording.format("x"))


def test_a_field_that_holds_an_id_is_not_read():
    assert judged("Duplicate entry", error_id="aOomBcdef") == judged("Duplicate entry")


@pytest.mark.parametrize(
    "message", ["Request req_8f3Kd92x needs 40960MiB", "tool call failed: OutOfMemoryError", "id 7: CUDA0 OOM"]
)
def test_the_cause_beside_an_id_is_still_read(message):
    assert judged(message)[0] is Reason.OVERLOADED


def test_a_duration_is_no_id():
    assert classify(Failure(429, body="Rate limit reached. Try again in 1h12m30s.")).wait == 4350
