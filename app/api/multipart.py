"""Finds one field in a multipart body, so that all the other bytes can be relayed as they came."""

from email.message import Message
from email.parser import BytesHeaderParser

from app.api.errors import bad_request

MAX_PARTS = 256
MAX_PART_HEADERS = 8192


def with_field(body: bytes, content_type: str, name: str) -> tuple[bytes, slice]:
    """The body, and where the field's value is in it. A whole body that lacks the field is given an empty one."""
    try:
        return _find(body, content_type, name)
    except (TypeError, ValueError):  # how the email package meets a malformed RFC 2231 parameter
        raise bad_request("A Content-Type or Content-Disposition header has a malformed parameter.") from None


def _find(body: bytes, content_type: str, name: str) -> tuple[bytes, slice]:
    outer = Message()
    outer["content-type"] = content_type
    boundary = outer.get_boundary() if outer.get_content_type() == "multipart/form-data" else None
    if not boundary:
        raise bad_request("The body must be multipart/form-data, with a boundary.")
    delimiter = b"\r\n--" + boundary.encode(errors="replace")
    start = body.find(delimiter[2:]) - 2
    for _ in range(MAX_PARTS):
        headers = start + len(delimiter) + 2
        value = body.find(b"\r\n\r\n", headers, headers + MAX_PART_HEADERS) + 4
        end = body.find(delimiter, headers)
        if start < -2 or not headers < value <= end:
            break
        if BytesHeaderParser().parsebytes(body[headers:value]).get_param("name", header="content-disposition") == name:
            return body, slice(value, end)
        if body.startswith(delimiter + b"--", end):
            head = body[:end] + delimiter + b'\r\nContent-Disposition: form-data; name="%b"\r\n\r\n' % name.encode()
            return head + body[end:], slice(len(head), len(head))
        start = end
    raise bad_request(f"{name} is required, as a field of a whole multipart body.", name)
