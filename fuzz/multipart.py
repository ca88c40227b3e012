"""A transcription's form. An input is its Content-Type, a line feed, and its body."""

from random import Random

from app.api.errors import ApiError
from app.api.multipart import with_field

PART = b"--b\r\nContent-Disposition: form-data; %b\r\n\r\n%b\r\n"
FILE = PART % (b'name="file"; filename="model"', b"RIFF\xff\r\n\r\n")
SEEDS = [
    b"multipart/form-data; %b\n%b%b--b--\r\n" % (boundary, FILE, PART % (name, b"whisper"))
    for boundary in (b"boundary=b", b'boundary="b"', b"boundary*=utf-8''b")
    for name in (b'name="model"', b"name*0=mo; name*1=del")
]
WORDS = (
    b"",
    b"\r\n",
    b"--b",
    b"; ",
    b'"',
    b"\\",
    b"=",
    b"*",
    b"*0*",
    b"'",
    b"%ff",
    b"\xff",
    b"\0",
    b"9" * 30,
    b"model",
)
WORDS += (b"; name*=", b"; boundary*=", b"idna''", b"utf-16''", b"punycode", b"hex", b"=?utf-8?b?", b"undefined")


def mutate(data: bytes, rng: Random) -> bytes:
    at = rng.randrange(len(data) + 1)
    return data[:at] + rng.choice(WORDS) + data[at + rng.choice((0, 0, 1, 5)) :]


def check(data: bytes) -> None:
    header, _, body = data.partition(b"\n")
    content_type = header.decode("latin-1")
    try:
        body, span = with_field(body, content_type, "model")
    except ApiError as error:
        assert error.status == 400
        return
    assert 0 < span.start <= span.stop < len(body)
    assert body[: span.start].endswith(b"\r\n\r\n") and body[span.stop :].startswith(b"\r\n--")
