"""Files, messages between agents, and what chat has no form for, in both translated dialects."""

import json

import pytest

from app.api.dialects.messages import MessagesDialect
from app.api.dialects.responses import ResponsesDialect
from app.api.errors import ApiError
from engines.chat.messages import text_of
from engines.chat.roles import disorder

DATA = "data:application/pdf;base64,JVBE"
URL = "https://files.test/a.pdf"
FILE = {"type": "file", "file": {"filename": "document.pdf", "file_data": DATA}}
ASK_FOR_A_SUMMARY, REPLY = {"role": "user", "content": "Go on"}, {"role": "assistant", "content": "Done"}


def messages(*turns, **fields):
    return MessagesDialect({"model": "m", "max_tokens": 9, "messages": list(turns), **fields}).request["messages"]


def responses(*items):
    return ResponsesDialect({"model": "m", "input": list(items)}).request["messages"]


def user(*parts):
    return {"role": "user", "content": list(parts)}


def returned(dialect, *parts):
    if dialect is messages:
        call = {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "read", "input": {}}]}
        return [call, user({"type": "tool_result", "tool_use_id": "c", "content": list(parts)})]
    call = {"type": "function_call", "call_id": "c", "name": "read", "arguments": "{}"}
    return [call, {"type": "function_call_output", "call_id": "c", "output": list(parts)}]


def document(**source):
    return {"type": "document", "source": source}


@pytest.mark.parametrize(
    ("dialect", "part"),
    [
        (messages, document(type="base64", media_type="application/pdf", data="JVBE")),
        (messages, document(type="url", url=DATA)),
        (responses, {"type": "input_file", "file_data": DATA}),
        (responses, {"type": "input_file", "file_data": "JVBE", "filename": "document.pdf"}),
        (responses, {"type": "input_file", "file_url": DATA}),
    ],
)
def test_a_pdf_becomes_a_file_part(dialect, part):
    assert dialect(user(part)) == [user(FILE)]
    *_, result, shown = dialect(ASK_FOR_A_SUMMARY, *returned(dialect, part))
    assert result["content"] == "[The file is in the next message.]"
    assert shown["content"][-1] == FILE


def test_an_image_from_a_tool_is_called_an_image():
    *_, result, _ = responses(ASK_FOR_A_SUMMARY, *returned(responses, {"type": "input_image", "image_url": URL}))
    assert result["content"] == "[The image is in the next message.]"


@pytest.mark.parametrize(
    ("dialect", "part", "named"),
    [
        (messages, document(type="url", url=URL), URL),
        (messages, document(type="file", file_id="f_1"), "f_1"),
        (messages, document(type="content", content=[{"type": "image", "source": {"type": "file"}}]), "An image"),
        (messages, {"type": "container_upload", "file_id": "f_1"}, "f_1"),
        (responses, {"type": "input_file", "file_url": URL}, URL),
        (responses, {"type": "input_file", "file_id": "f_1"}, "f_1"),
        (responses, {"type": "input_image", "file_id": "f_1"}, "f_1"),
        (responses, {"type": "input_audio"}, "input_audio"),
        (responses, {"type": "encrypted_content", "encrypted_content": "gAAAAABx"}, "encrypted"),
    ],
)
def test_what_cannot_be_carried_is_a_note_unless_the_user_just_sent_it(dialect, part, named):
    for holder in (
        dialect(user(part), REPLY, ASK_FOR_A_SUMMARY)[0],
        dialect(ASK_FOR_A_SUMMARY, *returned(dialect, part))[-1],
    ):
        assert named in holder["content"]
        assert "was left out" in holder["content"]
    for after in ([], [ASK_FOR_A_SUMMARY], [REPLY], returned(dialect)):
        with pytest.raises(ApiError, match=r"\[2\]\.content\[0\].*not supported"):
            dialect(ASK_FOR_A_SUMMARY, REPLY, user(part), *after)


def test_a_message_between_agents_is_the_users_text():
    parts = [{"type": "input_text", "text": "Task:"}, {"type": "encrypted_content", "encrypted_content": "List files"}]
    sent = responses({"type": "agent_message", "author": "/root", "recipient": "/root/a", "content": parts})
    assert sent == [{"role": "user", "content": "[From the agent /root.]\n\nTask:\n\nList files"}]


def test_an_unknown_item_is_refused_in_its_own_turn_and_quoted_afterwards():
    item = {"type": "novel_output", "id": "n_1", "output": "High tide", "image_url": DATA}
    with pytest.raises(ApiError, match="novel_output"):
        responses(ASK_FOR_A_SUMMARY, item)
    call, output = returned(responses, {"type": "input_text", "text": "Low tide"})
    sent = responses(ASK_FOR_A_SUMMARY, call, item, output, REPLY, ASK_FOR_A_SUMMARY)
    assert not disorder(sent)
    assert [each["content"] for each in sent if each["role"] == "tool"] == ["Low tide"]
    assert "High tide" in "".join(map(text_of, sent))
    assert not any(gone in json.dumps(sent) for gone in ("n_1", "JVBE"))


def test_a_thread_may_be_created_but_not_continued():
    assert messages(ASK_FOR_A_SUMMARY, thread={"type": "create"}) == [ASK_FOR_A_SUMMARY]
    with pytest.raises(ApiError, match="whole conversation") as refusal:
        messages(ASK_FOR_A_SUMMARY, thread={"type": "continue", "previous_message_id": "msg_1"})
    assert refusal.value.status == 400
    assert MessagesDialect.error_body(refusal.value)["error"]["details"] == {"error_code": "thread_unsupported_request"}
