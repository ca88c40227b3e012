"""Requests whose replies are passed on as they came, once they have come whole."""

import httpx
import msgspec

from app.fleet.backend import JSON, Backend
from app.recovery.exchange import Exchange, read_whole
from app.recovery.story import Attempt
from app.recovery.watchdog import Watchdog
from classifier import Failure, Fault
from engines.inference import Broken, Json

MAX_REPLY = 256 * 2**20

_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode  # vectors stay unparsed


class JsonRelay(Exchange):
    """`results` are the fields of which a whole reply has at least one."""

    def __init__(self, path: str, body: Json, size: float, results: tuple[str, ...]) -> None:
        super().__init__(path, body, size)
        self.reply, self.reply_type = b"", JSON
        self._results = results
        self._model = ""

    def payload(self, attempt: Attempt, backend: Backend) -> bytes:
        self._model = attempt.candidate.target.model
        return msgspec.json.encode({**self.body, "model": self._model})

    async def read(self, response: httpx.Response, watchdog: Watchdog) -> None:
        data = await read_whole(response, watchdog, MAX_REPLY)
        try:
            fields = _decode_fields(data)
        except (ValueError, RecursionError):
            raise Broken.by(Fault.GARBLED, "the reply is not a JSON object") from None
        if not any(_is_filled_list(fields.get(name)) for name in self._results):
            raise Broken(Failure(200, body=data))
        self.reply = msgspec.json.encode({**fields, "model": self._model})


def _is_filled_list(value: msgspec.Raw | None) -> bool:
    opening = bytes(memoryview(value)[:64]) if value is not None else b""
    return opening.startswith(b"[") and not opening[1:].lstrip().startswith(b"]")
