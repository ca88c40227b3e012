"""An agent whose history has outgrown the window goes on for several turns on one compaction."""

import itertools
import json

from tests.dialects.test_messages import sdk
from tests.support.simulator import Answer, ToolCall

LOG = "The wind turned north and three ships passed. " * 20
TASK = {"role": "user", "content": "Read every log."}
ROUNDS, TURNS = 40, 4


def scripted(asked):
    if asked.body.get("tools"):
        return Answer("Next log.", reasoning="One more.", tool_calls=[ToolCall("read", '{"page": 1}')])
    return Answer("The keeper read many logs, and the wind was north in all of them.")


async def messages_agent(proxy):
    def result(call_id, text):
        return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": text}]}

    history = [TASK, {"role": "system", "content": "Plan first."}]
    for number in range(ROUNDS):
        call = {"type": "tool_use", "id": f"t{number}", "name": "read", "input": {"page": number}}
        history += [{"role": "assistant", "content": [{"type": "text", "text": LOG}, call]}]
        history += [result(call["id"], f"{number} {LOG}")]
    tools = [{"name": "read", "input_schema": {"type": "object"}}]
    async with sdk(proxy) as client:
        for turn in range(TURNS):
            system = f"x-anthropic-billing-header: {turn}\nYou keep records."
            async with client.messages.stream(
                model="claude-any", max_tokens=32000, system=system, messages=history, tools=tools
            ) as stream:
                content = (await stream.get_final_message()).content
            history += [{"role": "assistant", "content": content}, result(content[-1].id, "Calm.")]
            history += [{"role": "system", "content": "Be brief."}] * (turn % 2)


async def responses_agent(proxy):
    history = [{"role": "developer", "content": "You keep the books."}, TASK]
    for number in range(ROUNDS):
        call = {"type": "function_call", "call_id": f"c{number}", "name": "read", "arguments": "{}"}
        history += [{"role": "assistant", "content": LOG}]
        history += [call, {"type": "function_call_output", "call_id": f"c{number}", "output": f"{LOG} {number}"}]
    tools = [{"type": "function", "name": "read", "parameters": {"type": "object"}}]
    for turn in range(TURNS):
        async with proxy.client.responses.stream(model="gpt-any", input=history, tools=tools) as stream:
            output = (await stream.get_final_response()).output
        history += [item.to_dict(warnings=False) for item in output]
        history.append({"type": "function_call_output", "call_id": output[-1].call_id, "output": "Calm."})
        history += [{"role": "developer", "content": "New sandbox."}] * (turn % 2)


async def test_later_turns_extend_the_one_compaction(box, serve):
    a = await box("llamacpp", {"m": 8192}, answer=scripted)
    proxy = await serve(a, models={"coder": {"targets": ["a/m"], "aliases": ["claude-*", "gpt-*"]}})
    for agent in (messages_agent, responses_agent):
        a.requests.clear()
        await agent(proxy)
        assert any(not request.body.get("tools") for request in a.requests[:-TURNS])  # the summary
        for earlier, later in itertools.pairwise(json.dumps(request.messages) for request in a.requests[-TURNS:]):
            assert later.startswith(earlier[:-1])
