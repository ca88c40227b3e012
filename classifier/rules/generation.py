"""The engine failed on what the model wrote. The request was sound, whatever the status says."""

from classifier import overflow
from classifier import words as w
from classifier.evidence import both, coded, either, names, never, opens, says, status
from classifier.rules.rule import CONSTRUCTED, Example, Rule
from classifier.verdict import Cause, Reason

UNPARSED = both(
    either(
        coded(w.OUTPUT_CODE),
        opens(w.GARBLED_ROLE),
        says(w.OUTPUT_SYNTAX, unless=f"{w.SENT}|{w.SAMPLER_SETUP}"),
        says(w.GENERATED, w.UNREADABLE, unless=f"{w.SENT}|{w.UNSUPPORTED}"),
        # llama-server says "arguments as JSON" of a call in the history.
        says(w.CALL_UNREAD, unless=f"{w.SENT}|arguments as json"),
        # Ollama answers 400 to a request's bad JSON, so under 500 Go's parser was reading the output.
        both(says(w.GO_JSON, unless=f"{w.SENT}|request"), status(None, 500)),
        # vLLM validates the calls that `tool_choice: required` forced as a list. A request is an object.
        both(says(r"validation errors? for list\["), says("invalid json")),
    ),
    never(overflow.PROVEN, coded("field validation")),
)

RULES = (
    Rule(
        "json-unparsed",
        Reason.SERVER_ERROR,
        Cause.BAD_JSON,
        why="The engine refused the JSON that the model wrote for a `response_format`, and another sample may pass.",
        holds=both(UNPARSED, names("json validate|(?:generate|validate) json|structured output|response format")),
        catches=Example(400, "Failed to generate JSON. Please adjust your prompt.", CONSTRUCTED),
        near_miss=Example(400, "response_format: invalid JSON schema", CONSTRUCTED),
    ),
    Rule(
        "output-unparsed",
        Reason.SERVER_ERROR,
        Cause.BAD_CALL,
        why="A parser of calls refused the model's own output, and another sample may pass.",
        holds=UNPARSED,
        catches=Example(
            500,
            "error parsing tool call: invalid character ']' after object key:value pair",
            "reported: https://github.com/ollama/ollama/issues/12064",
        ),
        near_miss=Example(
            500,
            "Failed to parse tool call arguments as JSON: [json.exception.parse_error.101] parse error at line 1,"
            " column 10: syntax error while parsing value - invalid string: missing closing quote; last read: "
            "'\"tr'",
            "captured: llama-server b9222",
        ),
    ),
    Rule(
        "not-a-number",
        Reason.SERVER_ERROR,
        why="A NaN that is in no field of the request was computed by the engine.",
        holds=both(says(w.NOT_A_NUMBER, unless=w.REQUEST_PART), never(overflow.FIRM, coded("field validation"))),
        catches=Example(
            500,
            "failed to encode response: json: unsupported value: NaN",
            "reported: https://github.com/hang-in/seCall/issues/5",
        ),
        near_miss=Example(400, "temperature must be a number, not NaN", CONSTRUCTED),
    ),
)
