"""Calls written as text. An input is a model's answer."""

import json
from random import Random

from app.output.call_formats.formats import FORMATS
from app.output.guards.text_calls import TextCallGuard
from app.output.stage import InvalidAnswer, StageContext
from engines.chat.answer import CONTENT, Choice, Delivered, Delta, joined
from engines.chat.request import Endpoint, Request
from fuzz.mutation import TEXTS

ARGUMENTS = '{"path": "a", "n": 1}'
ENVELOPE = f'{{"name": "write", "arguments": {ARGUMENTS}}}'
FUNCTION = "<function=write>\n<parameter=path>\na\n</parameter>\n<parameter=n>\n1\n</parameter>\n</function>"
GLM = (
    "<tool_call>write\n<arg_key>path</arg_key>\n<arg_value>a</arg_value>\n<arg_key>n</arg_key><arg_value>1</arg_value>"
)
DSML = (
    '<｜DSML｜invoke name="write"><｜DSML｜parameter name="path" string="true">a</｜DSML｜parameter>\n'
    '<｜DSML｜parameter name="n" string="false">1</｜DSML｜parameter></｜DSML｜invoke>'
)
KIMI = f"<|tool_call_begin|>functions.write:0<|tool_call_argument_begin|>{ARGUMENTS}<|tool_call_end|>"
DEEPSEEK = "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>%s<｜tool▁call▁end｜><｜tool▁calls▁end｜>"
MESSAGE = f"<|message|>{ARGUMENTS}"
# Each is write(path="a", n=1).
CALLS = {
    "hermes": f"<tool_call>\n{ENVELOPE}\n</tool_call>",
    "qwen": f"<tool_call>\n{FUNCTION}\n</tool_call>",
    "qwen-unopened": f"{FUNCTION}\n</tool_call>",
    "qwen-unwrapped": FUNCTION,
    "glm": f"{GLM}\n</tool_call>",
    "glm-one-line": GLM.replace("\n", "") + "</tool_call>",
    "gpt-oss": f"<|start|>assistant<|channel|>commentary to=functions.write <|constrain|>json{MESSAGE}",
    "gpt-oss-channel": f"<|channel|>analysis to=functions.write{MESSAGE}<|call|>",
    "gpt-oss-role": f"<|start|>assistant to=functions.write<|channel|>commentary json{MESSAGE}",
    "gpt-oss-recipient": f"to=functions.write<|channel|>commentary json{MESSAGE}",
    "mistral-old": f"[TOOL_CALLS] [{ENVELOPE}]",
    "mistral": f"[TOOL_CALLS]write[ARGS]{ARGUMENTS}",
    "mistral-no-args": f"[TOOL_CALLS]write{ARGUMENTS}",
    "gemma": '<|tool_call>call:write{path:<|"|>a<|"|>,n:1}<tool_call|>',
    "gemma-stripped": "call:write{path:a,n:1}",
    "llama": f'<|python_tag|>{{"name": "write", "parameters": {ARGUMENTS}}}',
    "deepseek": DEEPSEEK % f"write<｜tool▁sep｜>{ARGUMENTS}",
    "deepseek-r1": DEEPSEEK % f"function<｜tool▁sep｜>write\n```json\n{ARGUMENTS}\n```",
    "dsml": DSML,
    "dsml-wrapped": f"<｜DSML｜function_calls>\n{DSML}\n</｜DSML｜function_calls>",
    "kimi": KIMI,
    "kimi-wrapped": f"<|tool_calls_section_begin|>{KIMI}<|tool_calls_section_end|>",
    "minimax": '<minimax:tool_call><invoke name="write"><parameter name="path">a</parameter>'
    '<parameter name="n">1</parameter></invoke></minimax:tool_call>',
    "lfm": "<|tool_call_start|>[write(path='a', n=1)]<|tool_call_end|>",
}
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}, "n": {"type": "integer"}}}
SEEDS = [
    text.encode()
    for text in (
        *CALLS.values(),
        ENVELOPE,
        f"<tools>{ENVELOPE}</tools>",
        f"<think>Hm.\n{FUNCTION}</think>",
        f"```\n{KIMI}\n```",
    )
]
WORDS = (*TEXTS, *(each.opener for each in FORMATS), *CALLS.values(), *"`'\n>,:}] ", "```", "~~~", "    ", "So ")
WORDS += ("<think>", "</think>", "\\ud83d", "\\x41", "&#", "1e999", "[" * 40, "null")


def request_for(said="Go on.", role="user", schema=SCHEMA, **fields):
    tools = [{"type": "function", "function": {"name": "write", "parameters": schema}}]
    return Request(
        Endpoint.CHAT, {"messages": [{"role": role, "content": said}], "tools": tools, **fields}, 0, guards=True
    )


def text_call_guard(request, delivered=""):
    return TextCallGuard(StageContext(request, delivered=Delivered(text=delivered)))


def outcome(parts, request, field=CONTENT, finish="stop", delivered=""):
    """The text that the client gets, its calls, and whether there is a flaw: "tolerable" or "fatal"."""
    guard, text = text_call_guard(request, delivered), "".join(parts)
    sent = joined(each for part in parts for each in guard.feed([Delta(part, field)]))
    try:
        deltas, choice, flaw = guard.finish(Choice(finish_reason=finish))
    except InvalidAnswer:
        return sent, [], "fatal"
    sent += joined(deltas)
    if flaw and not flaw.is_usable:
        return sent, [], "fatal"
    assert choice.finish_reason == ("tool_calls" if choice.tool_calls else finish)
    assert choice.tool_calls or sent == text
    assert len({call["id"] for call in choice.tool_calls}) == len(choice.tool_calls)
    functions = [call["function"] for call in choice.tool_calls]
    return sent, [(each["name"], json.loads(each["arguments"].encode())) for each in functions], flaw and "tolerable"


def split(text, rng):
    cuts = sorted(rng.randrange(len(text) + 1) for _ in range(rng.randrange(len(text) // 2 + 1)))
    return [text[start:stop] for start, stop in zip([0, *cuts], [*cuts, len(text)], strict=True)]


def mutate(data: bytes, rng: Random) -> bytes:
    at = rng.choice((0, len(data), *rng.choices(range(len(data) + 1), k=3)))
    return data[:at] + rng.choice(WORDS).encode(errors="ignore") + data[at + rng.choice((0, 0, 1, 5)) :]


def check(data: bytes) -> None:
    text, request = data.decode(errors="ignore"), request_for()
    for field in (CONTENT, "reasoning"):
        whole = outcome([text], request, field)
        assert outcome(split(text, Random(data)), request, field) == whole
        assert all(name == "write" for name, _ in whole[1])
    assert not outcome([text], request_for(text))[1]
    assert outcome([text], request, delivered="`" * 60 + "\n") == (text, [], None) or "`" * 60 in text
