import re

from tests.support.chat import QUESTION
from tests.support.simulator import TEXT, Answer, ToolCall

REQUESTS = {
    "/v1/messages": {"max_tokens": 500, "messages": QUESTION, "tools": [{"name": "write", "input_schema": {}}]},
    "/v1/responses": {"input": QUESTION, "tools": [{"type": "function", "name": "write"}]},
}


async def test_a_call_that_the_client_could_not_run_is_asked_for_again(box, serve):
    garbling = await box("llamacpp", answer=Answer(tool_calls=[ToolCall("write", '{"line": "nor')]))
    sound = await box("llamacpp", answer=Answer(tool_calls=[ToolCall("write", '{"line": "north"}')]))
    proxy = await serve(garbling, sound)
    for stream, (path, fields) in zip((False, True), REQUESTS.items(), strict=True):
        headers = {"x-failwise-conversation-id": path}
        reply = await proxy.http.post(path, json={"model": "m", "stream": stream, **fields}, headers=headers)
        assert reply.status_code == 200
        assert TEXT in reply.text
        assert re.search(r'line[\\": ]+north', reply.text)
    assert (len(garbling.requests), len(sound.requests)) == (4, 2)
