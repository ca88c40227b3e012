"""What the model writes in place of its answer when a fault is the model's own."""

import json
from dataclasses import replace
from itertools import chain, cycle, islice

from tests.support.simulator.answer import Generation, ToolCall, tokenize
from tests.support.simulator.faults import BadAnswer, CutCall, EmptyTurn, LeakedCall, Loop, OneToken


def spoil(good: Generation, fault: BadAnswer, budget: int) -> Generation:
    """`budget` is the tokens that `max_tokens` and the window leave."""
    match fault:
        case Loop(where="text"):
            reasoning = good.reasoning[:budget]
            return Generation(reasoning, _repeat(fault.unit, budget - len(reasoning)), (), "length")
        case Loop(where="reasoning"):
            return Generation(_repeat(fault.unit, budget), [], (), "length")
        case Loop(where="arguments") if good.tool_calls:
            room = budget - len(good.reasoning) - len(good.content)
            arguments = "".join(_repeat(fault.unit, room, opening='{"text": "'))
            return replace(good, tool_calls=[replace(good.tool_calls[0], arguments=arguments)], finish_reason="length")
        case OneToken():
            return Generation([], [fault.token] * budget, (), "length")
        case EmptyTurn():
            return Generation(tokenize(fault.reasoning)[:budget], [], (), "stop")
        case LeakedCall() if good.tool_calls:
            leaked = tokenize("".join(map(_as_text, good.tool_calls)))
            return Generation(good.reasoning, good.content + leaked, (), "stop")
        case CutCall() if good.tool_calls:
            *whole, last = good.tool_calls
            cut = replace(last, arguments=last.arguments[: len(last.arguments) // 2])
            return replace(good, tool_calls=[*whole, cut])
    return good


def _repeat(unit: str, tokens: int, opening: str = "") -> list[str]:
    return list(islice(chain(tokenize(opening), cycle(tokenize(unit))), tokens))


def _as_text(call: ToolCall) -> str:
    return f'\n<tool_call>\n{{"name": {json.dumps(call.name)}, "arguments": {call.arguments}}}\n</tool_call>'
