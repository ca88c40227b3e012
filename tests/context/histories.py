"""Generated histories, and a strict template's rules written apart from the product's own check."""

import json
import re
from itertools import count

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from engines.context.contract import Job

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=120, suppress_health_check=[*HealthCheck]
)

FILLERS = ["lorem ipsum ", "记忆不足不是上下文太长。", "память кончилась ", 'a "quoted"\\ line\n', "🙂 "]
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def job(budget=0, token_ratio=1.0):
    async def no_model(key, messages):
        raise AssertionError("trim called a model")

    return Job(budget, token_ratio, no_model)


def say(role, content, **fields):
    return {"role": role, "content": content, **fields}


def call(call_id, name="read", arguments="{}"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def calling(*calls):
    return say("assistant", None, tool_calls=list(calls))


def result(call_id, content):
    return say("tool", content, tool_call_id=call_id)


def spelled(messages):
    return json.dumps(messages, ensure_ascii=False)


SYSTEM, FIRST, QUESTION = say("system", "Be brief."), say("user", "Fix the bug."), say("user", "And now?")
PROSE = "lorem ipsum " * 200


def facts(messages):
    return set(re.findall(r"FACT-\d+", spelled(messages)))


def turns(numbers, filler=PROSE[:400]):
    return [m for i in numbers for m in (say("user", f"{filler} FACT-{i}."), say("assistant", filler))]


def rounds(numbers):
    return [m for i in numbers for m in (calling(call("a")), result("a", f"{PROSE}FACT-{i} {PROSE}"))]


@st.composite
def histories(draw, tidy=False, images=True, first_fact=100):
    """Every text has a FACT of its own. Unless `tidy`, messages are also dropped, and instructions come late."""
    facts = count(first_fact)

    def text():
        return f"FACT-{next(facts)} " + draw(st.sampled_from(FILLERS)) * draw(st.sampled_from([0, 2, 15, 60, 400]))

    def content():
        shape = draw(st.sampled_from(["text", "text", "parts", "image" if images else "text"]))
        if shape == "text":
            return text()
        return [{"type": "text", "text": text()}, IMAGE if shape == "image" else {"type": "text", "text": text()}]

    def tool_round():
        ids = draw(st.lists(st.sampled_from(["a", "b", "c"]), min_size=1, max_size=3))
        calls = [call(i, arguments=json.dumps({"body": text()}, ensure_ascii=draw(st.booleans()))) for i in ids]
        reply = calling(*calls) | ({"reasoning_content": "hmm " * 80} if draw(st.booleans()) else {})
        return [reply, *(result(i, content()) for i in (ids if tidy else draw(st.permutations(ids))))]

    opening = st.lists(st.just("system"), max_size=1) if tidy else st.lists(st.sampled_from(["system", "developer"]))
    messages = [say(role, text()) for role in draw(opening)[:2]]
    for _ in range(draw(st.integers(1, 6))):
        messages.append(say("user", content()))
        if not tidy and draw(st.integers(0, 4)) == 1:
            messages.append(say(draw(st.sampled_from(["developer", "system"])), content()))
        for _ in range(draw(st.integers(0, 3))):
            messages += tool_round()
        messages.append(say("assistant", text()))
    if draw(st.integers(0, 3)) != 1:
        messages.pop()
    if tidy:
        return messages
    dropped = draw(st.sets(st.integers(1, len(messages)), max_size=4))
    return [m for i, m in enumerate(messages) if i not in dropped][draw(st.integers(0, 1)) :] or messages


_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=8) | st.just("word " * 200),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "text"]), inner),
    max_leaves=3,
)
_functions = st.fixed_dictionaries({}, optional={"name": _values, "arguments": _values | _values.map(json.dumps)})
_calls = st.fixed_dictionaries({}, optional={"id": _values, "function": _functions})
_fields = {
    "content": st.none() | st.text() | st.just("word " * 200) | st.lists(_values, max_size=3),
    "tool_calls": st.none() | st.lists(_calls, max_size=2),
    "tool_call_id": _values,
    "reasoning": _values,
}
_roles = st.sampled_from(["system", "developer", "user", "assistant", "tool", "function", "narrator"])
barely_valid = st.lists(st.fixed_dictionaries({"role": _roles}, optional=_fields), min_size=1, max_size=8)


def assert_strict(messages):
    turns = messages[1:] if messages[0]["role"] == "system" else messages
    assert turns[0]["role"] == "user"
    due, previous = [], None
    for message in turns:
        if due:
            assert (message["role"], message["tool_call_id"]) == ("tool", due.pop(0))
        else:
            assert message["role"] in {"user", "assistant"} - {previous}
            for each in message.get("tool_calls") or []:
                json.loads(each["function"]["arguments"])
                due.append(each["id"])
        previous = message["role"]
    assert not due
