"""When a reply of llama-server's own routes is whole."""

import pytest

from app.api.dialects.base import data_event
from classifier import UpstreamError
from engines.chat.request import Endpoint, Request
from engines.inference.wire.llamacpp import OwnReplyDecoder, OwnStreamDecoder


def piece(index=0, stop=False):
    return {"index": index, "content": "a", "stop": stop}


@pytest.mark.parametrize(
    ("body", "events", "is_whole"),
    [
        ({"prompt": "a"}, [piece(), piece(stop=True)], True),
        ({"prompt": "a"}, [piece(), {"content": ""}], False),
        ({"prompt": ["a", 7, "b"]}, [piece(), piece(stop=True)], True),
        ({"prompt": ["a", "b"]}, [piece(), piece(stop=True)], False),
        ({"prompt": ["a", [7]]}, [piece(stop=True), piece(1, stop=True)], True),
        ({"prompt": "a", "n": 2}, [piece(stop=True), piece(1)], False),
        ({"prompt": "a", "response_fields": ["content"]}, [piece(), {"content": ""}], True),
        ({"prompt": "a", "response_fields": ["content"]}, [piece()], False),
    ],
)
def test_a_stream_is_whole_once_every_prompt_has_ended(body, events, is_whole):
    decoder = OwnStreamDecoder(Request(Endpoint.COMPLETION, body, 1, streams=True))
    assert [delta.extra for delta in decoder.feed(b"".join(map(data_event, events)))] == events
    decoder.feed(None)
    assert decoder.finished == is_whole


@pytest.mark.parametrize("body", [b'{"error":{"message":"No"}}', b'{\n "error": "No"}', b'{"id":1,"error":"No"}'])
def test_an_error_inside_a_200_is_a_failure_however_it_is_spelled(body):
    decoder = OwnReplyDecoder()
    decoder.feed(body)
    with pytest.raises(UpstreamError):
        decoder.answer()
