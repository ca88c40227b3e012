"""Server-sent events, split from bytes. Text is never split: U+2028 may stand unescaped in JSON."""

from msgspec import Struct

from classifier import Fault, UpstreamError

MAX_EVENT = 8 * 2**20
BOM = b"\xef\xbb\xbf"


class Event(Struct, frozen=True, gc=False):
    data: bytes
    is_error: bool


class EventSplitter:
    def __init__(self) -> None:
        self._line = bytearray()  # unfinished
        self._data: list[bytes] = []
        self._size = 0
        self._is_error = False
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[Event]:
        if not chunk:
            return []
        if not (self._line or self._size or self._is_error or self._after_cr) and (payloads := _plain_payloads(chunk)):
            return [Event(data, False) for data in payloads]
        after_cr = self._after_cr
        self._after_cr = chunk.endswith(b"\r")
        if after_cr:
            chunk = chunk.removeprefix(b"\n")
        lines = chunk.splitlines()
        rest = lines.pop() if lines and not chunk.endswith((b"\n", b"\r")) else b""
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        self._line += rest
        events = [event for line in lines if (event := self._take(line))]
        if self._size + len(self._line) > MAX_EVENT:
            raise UpstreamError.by(Fault.GARBLED, f"an event of more than {MAX_EVENT} bytes")
        return events

    def close(self) -> list[Event]:
        """What was left unfinished. It is often the error."""
        return self.feed(b"\n\n\n")

    def _take(self, line: bytes) -> Event | None:
        if not line:
            data = b"\n".join(self._data)
            is_error = self._is_error
            self._data = []
            self._size = 0
            self._is_error = False
            return Event(data, is_error) if is_error or data.strip() else None
        name, _, value = line.removeprefix(BOM).partition(b":")
        if name == b"event":
            self._is_error |= value.strip() == b"error"
        elif name not in (b"", b"id", b"retry"):
            # llama-server has sent errors in a field named `error`, and as a bare line. A standard parser drops both.
            self._is_error |= name != b"data"
            self._data.append(value.removeprefix(b" ") if name in (b"data", b"error") else line)
            self._size += len(line) + 8
        return None


def _plain_payloads(chunk: bytes) -> list[bytes]:
    """The quick way for nearly every chunk, which is whole events of one line with a JSON object each."""
    if not (chunk.startswith(b"data: {") and chunk.endswith(b"}\n\n")) or b"\r" in chunk or len(chunk) > MAX_EVENT:
        return []
    payloads = chunk[6:-2].split(b"\n\ndata: ")
    return payloads if chunk.count(b"\n") == 2 * len(payloads) and all(map(bytes.strip, payloads)) else []


class LineSplitter:
    """For a stream with one JSON value on each line."""

    def __init__(self) -> None:
        self._line = bytearray()  # unfinished

    def feed(self, chunk: bytes) -> list[Event]:
        *lines, rest = chunk.split(b"\n")
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        self._line += rest
        if len(self._line) > MAX_EVENT:
            raise UpstreamError.by(Fault.GARBLED, f"a line of more than {MAX_EVENT} bytes")
        return [Event(line, False) for line in lines if line.strip()]

    def close(self) -> list[Event]:
        return self.feed(b"\n")
