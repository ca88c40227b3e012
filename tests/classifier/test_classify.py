import json
import math
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from classifier import MAX_BODY, Cause, Failure, Fault, Reason, Verdict, classify

HERE = Path(__file__).parent
BODIES = [json.loads(line) for line in (HERE / "bodies.jsonl").read_text().splitlines()]
GUARD = "Prefill would require ~14.88 GB peak but dynamic ceiling is 13.50 GB. Raise it, or reduce context length."
seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)


def error(message, **fields):
    return json.dumps({"error": {"message": message, **fields}})


@pytest.mark.parametrize("row", BODIES, ids=lambda row: row["id"])
def test_body_from_the_wire(row):
    verdict = classify(Failure(row["status"], row["headers"], row["body"]))
    assert (verdict.reason, verdict.cause) == (row["reason"], row["cause"])


@pytest.mark.parametrize(
    ("status", "control", "reason"),
    [
        (400, "Prompt too long: 9031 tokens exceeds max context window of 8192 tokens", Reason.CONTEXT_OVERFLOW),
        (402, "Insufficient credits", Reason.BILLING),
        (404, "Model 'x' not found", Reason.MODEL_NOT_FOUND),
        (409, "Duplicate request id.", Reason.FORMAT_ERROR),
        (413, "Request body exceeds the maximum allowed size of 512 MB", Reason.PAYLOAD_TOO_LARGE),
        (429, "Rate limit exceeded", Reason.RATE_LIMIT),
        (500, "Internal server error", Reason.SERVER_ERROR),
        (507, "Insufficient storage on device.", Reason.SERVER_ERROR),
        (200, "Internal server error", Reason.SERVER_ERROR),
        (None, "the request exceeds the available context size", Reason.CONTEXT_OVERFLOW),
    ],
)
def test_memory_on_each_route_beside_its_control(status, control, reason):
    for body in (
        error(GUARD),
        error("Refused. Try a smaller request.", code="prefill_memory_exceeded"),
        error(f"litellm.ContextWindowExceededError: {GUARD}", code="context_length_exceeded"),
        json.dumps({"error": "unknown error", "warnings": ["CUDA out of memory."]}),
        f"<html><body><h1>Error</h1><p>{GUARD}</p></body></html>",
    ):
        assert classify(Failure(status, body=body)).cause is Cause.MEMORY_CEILING, body
    assert classify(Failure(status, body=error(control))).reason is reason


ECHOES = {
    "pydantic input": lambda text: json.dumps({"detail": [{"loc": ["body"], "msg": "Field required", "input": text}]}),
    "quoted value": lambda text: error(f"Invalid value '{text}' for tool_choice"),
    "received": lambda text: error(f"arguments must be an object. Received: {text}"),
    "echoed error": lambda text: error(f"arguments must be an object. Received: {error(text)}"),
    "request piece": lambda text: error(f"bad entry {json.dumps({'type': 'text', 'text': text})}"),
    "tool name": lambda text: error(f"Invalid schema for function {text.replace(' ', '_')}"),
    "template source": lambda text: error(f"at line 3 in source:\n... raise_exception('{text}')\n   ^\nError: nope"),
    "link": lambda text: error(f"Bad field, see https://example.com/{text.replace(' ', '-')}"),
}


@pytest.mark.parametrize("echo", ECHOES)
@pytest.mark.parametrize("text", ["out of memory", "context length exceeded", "insufficient credits", "rate limit"])
def test_echoed_text_decides_nothing(echo, text):
    assert classify(Failure(400, body=error(text))).reason is not Reason.FORMAT_ERROR
    assert classify(Failure(400, body=ECHOES[echo](text))).reason is Reason.FORMAT_ERROR


@pytest.mark.parametrize("text", ["out of memory", "context length exceeded", "insufficient credits", "rate limit"])
def test_quoted_output_shows_only_that_the_engine_failed(text):
    for body in (
        error("Tool call failed", failed_generation=text),
        error(f"error parsing tool call: raw='{text}', err=invalid character"),
        error(f"Failed to parse tool call: Unexpected end of content. Model Output: {text}"),
    ):
        assert classify(Failure(400, body=body)).rule == "output-unparsed", body


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (Fault.UNREACHABLE, Reason.CONNECTION),
        (Fault.DROPPED, Reason.CONNECTION),
        (Fault.GARBLED, Reason.SERVER_ERROR),
        (Fault.NO_OUTPUT, Reason.TIMEOUT),
        (Fault.SILENCE, Reason.TIMEOUT),
    ],
)
def test_a_fault_decides_alone(fault, reason):
    assert classify(Failure(400, body=GUARD, fault=fault)) == Verdict(
        reason, rule=fault.value, fault=fault, message=GUARD
    )


def test_vague_means_that_nothing_was_recognised():
    assert classify(Failure(400, body=error("Nope", type="invalid_request_error"))).vague
    assert classify(Failure(None, body=error("Nope", type="server_error"))).vague
    assert not classify(Failure(400, body=error("Nope", code="context_length_exceeded"))).vague


def test_the_message_is_preferred_to_the_name_of_the_status():
    assert classify(Failure(400, body='{"error": "Bad Request", "message": "no such key"}')).message == "no such key"


def test_reading_is_bounded():
    assert classify(Failure(500, body=" " * MAX_BODY + GUARD)).reason is Reason.SERVER_ERROR
    assert 1500 < len(classify(Failure(500, body=error("x" * 9000))).message) <= 2000


@pytest.mark.parametrize("filler", ["step {} failed. ", "key 'k{}' is odd, ", "line {}\n"])
def test_the_cause_is_found_at_either_end_of_a_long_error(filler):
    middle = "".join(map(filler.format, range(2000)))
    for message in (f"Error: 'out of memory'. {middle}", f"{middle} Error: 'out of memory'"):
        assert classify(Failure(500, body=error(message))).cause is Cause.MEMORY_CEILING


def test_a_long_echo_does_not_hide_the_message():
    body = json.dumps({"input": list(range(2000)), "error": "out of memory"})
    assert classify(Failure(500, body=body)).cause is Cause.MEMORY_CEILING


@pytest.mark.parametrize(
    ("code", "reason", "cause"),
    [
        ("kv_budget_exceeded", Reason.OVERLOADED, Cause.MEMORY_CEILING),
        ("prefill_capacity_exceeded", Reason.OVERLOADED, Cause.MEMORY_CEILING),
        ("budget_exceeded", Reason.BILLING, None),
        ("context_too_large", Reason.CONTEXT_OVERFLOW, None),
        ("too_many_input_tokens", Reason.CONTEXT_OVERFLOW, None),
    ],
)
def test_a_code_alone(code, reason, cause):
    verdict = classify(Failure(400, body=error("Refused.", code=code)))
    assert (verdict.reason, verdict.cause) == (reason, cause)


def test_byte_fields_are_memory_unless_they_measure_the_body():
    sizes = {"needed_bytes": 3000, "available_bytes": 2000}
    verdict = classify(Failure(400, body=error("Prompt too long", **sizes)))
    assert (verdict.cause, verdict.needed_bytes, verdict.limit_bytes) == (Cause.MEMORY_CEILING, 3000, 2000)
    assert classify(Failure(400, body=error("Body too large", **sizes))).reason is Reason.PAYLOAD_TOO_LARGE


@pytest.mark.parametrize("unit", ['{"error":', '{"a":[', '{\\"', '{"error":1}', "<html><", "'", "\\", "9", "\ud800"])
def test_repeated_and_nested_junk(unit):
    assert classify(Failure(500, body=unit * MAX_BODY)).reason is Reason.SERVER_ERROR


PIECES = ['{"error":', '"message":', '"code":', '"n_ctx":', *"{}[]()'\"\\,: \n", "\\ud83d", "\\xff", "<html>", "&#0;"]
PIECES += ["data: ", "prompt ", "context ", "exceeds ", "max_tokens ", "try again in ", "1", "٣", "²", ".", "s", " GB"]
junk = st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=40).map("".join)
statuses = st.none() | st.integers(100, 599)


@seeded
@given(statuses, junk | st.binary(), junk)
def test_never_raises(status, body, header):
    verdict = classify(Failure(status, {"Retry-After": header}, body))
    assert verdict.rule
    assert verdict.wait is None or 0 <= verdict.wait < math.inf


@seeded
@given(
    statuses,
    st.sampled_from([GUARD, "CUDA out of memory.", "内存不足。"]),
    st.sampled_from([row["body"] for row in BODIES if row["reason"] == "context_overflow"]),
)
def test_memory_beside_any_overflow_never_compresses(status, memory, overflow):
    verdict = classify(Failure(status, body=error(f"{memory} {overflow}")))
    assert (verdict.cause, verdict.should_compress) == (Cause.MEMORY_CEILING, False)
