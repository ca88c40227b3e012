"""What a plain client gets for one request."""

import json
from dataclasses import dataclass, field

import httpx

from engines.chat.json import Json


@dataclass(slots=True)
class Heard:
    status: int | None = None
    text: str = ""
    finish_reason: str = ""
    error: str = ""
    was_shortened: bool = False
    reasoning: str = ""
    calls: list[str] = field(default_factory=list)  # the tools' names
    arguments: str = ""

    @property
    def is_whole(self) -> bool:
        return self.status == 200 and bool(self.finish_reason) and not self.error

    def take(self, reply: Json) -> None:
        if error := reply.get("error"):
            self.error = error["message"]
        for choice in reply.get("choices", ()):
            self._take_output(choice.get("delta") or choice.get("message") or {})
            self.finish_reason = choice.get("finish_reason") or self.finish_reason

    def _take_output(self, output: Json) -> None:
        self.text += output.get("content") or ""
        self.reasoning += output.get("reasoning_content") or ""
        for function in (call["function"] for call in output.get("tool_calls") or ()):
            self.calls += filter(None, [function.get("name")])
            self.arguments += function.get("arguments") or ""


async def ask(client: httpx.AsyncClient, url: str, body: Json) -> Heard:
    heard = Heard()
    try:
        async with client.stream("POST", f"{url}/v1/chat/completions", json=body) as response:
            heard.status, heard.was_shortened = response.status_code, "x-failwise-compressed" in response.headers
            await _read(response, heard)
    except httpx.TransportError as error:
        heard.error = "no answer in time" if isinstance(error, httpx.TimeoutException) else "the connection broke"
    return heard


async def _read(response: httpx.Response, heard: Heard) -> None:
    if "event-stream" not in response.headers.get("content-type", ""):
        heard.take(json.loads(await response.aread()))
        return
    async for line in response.aiter_lines():
        if line.startswith("data: {"):
            heard.take(json.loads(line.removeprefix("data: ")))
