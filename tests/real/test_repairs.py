"""What a real llama-server refuses ends in an answer, and is paid for once."""

import pytest

from tests.recovery.refusals import IMAGE, after_a_call, after_showing, tool

# The small model's own template has no tools.
WITH_TOOLS = """{% for m in messages %}<|im_start|>{{ m.role }}
{% if loop.first and tools %}{{ tools | tojson }}
{% endif %}{{ m.content or '' }}{% for c in m.tool_calls or [] %}<tool_call>
{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
LOOSE = [tool(word={"type": "string", "pattern": "[a-z]+"})]
REFUSED = {
    "arguments": {"messages": after_a_call('{"path": "a.t')},
    "patterns": {"messages": after_a_call()[:1], "tools": LOOSE},
    "media": {"messages": after_showing(IMAGE)},
}


@pytest.mark.parametrize("repair", REFUSED)
async def test_a_refusal_is_cured(llama, serve, tmp_path, repair):
    (template := tmp_path / "tools.jinja").write_text(WITH_TOOLS, encoding="utf-8")
    server = await llama("--chat-template-file", template)
    body = {"model": "smol", "max_tokens": 8, "temperature": 0, **REFUSED[repair]}
    assert (await server.http.post("/v1/chat/completions", json=body)).status_code >= 400
    proxy = await serve(server)
    first, second = await proxy.chat(**body), await proxy.chat(**body)
    assert (first.status_code, first.headers.get("x-failwise-repaired")) == (200, repair), first.text
    assert (second.headers["x-failwise-repaired"], second.headers["x-failwise-attempts"]) == (repair, "1")


async def test_a_template_with_no_tools_is_not_sent_any(llama, serve):
    reply = await (await serve(await llama())).chat(model="smol", tools=LOOSE)
    assert (reply.status_code, reply.headers["x-failwise-attempts"]) == (400, "0")
