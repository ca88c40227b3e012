"""Headers as ASGI wants them."""

from collections.abc import Mapping
from urllib.parse import quote

HEADER_SAFE = "".join(map(chr, range(0x20, 0x7F)))


def encoded(headers: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
    """A value may be a backend's name for a model, so what is not printable ASCII is percent-encoded."""
    return [
        (name.encode(), (text if text.isascii() and text.isprintable() else quote(text, HEADER_SAFE)).strip().encode())
        for name, text in headers.items()
    ]
