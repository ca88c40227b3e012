"""`--try`: a tiny chat with a model, and then a continuation of the answer that it gave."""

import asyncio
import contextlib
import re
import time

import msgspec

from app.commands.doctor.backends import cure_for, told
from app.commands.doctor.findings import Finding, ok, problem, warning
from app.core.answer import Choice
from app.core.masking import Mask
from app.fleet.backend import MAX_PAGE, Backend
from app.fleet.network import NETWORK_ERRORS, as_broken, read_up_to
from app.upstream.continuation import OPENING_LENGTH, CannotContinue, Continuation, Cut
from app.upstream.reader import StreamReader
from app.upstream.shapes import whole_reply
from classifier import Failure, Fault, Reason
from engines.inference import Broken, Json

QUESTION = {"role": "user", "content": "Describe the sea in one long sentence."}
MAX_TOKENS = 24
NO_CHAT = (Reason.UNSUPPORTED, Reason.FORMAT_ERROR)
# Long enough that a fresh start can be told from a continuation, and ending between two words.
OPENING = re.compile(rf"(?s)(\S.{{{OPENING_LENGTH},}}?\w)( \w+)")


async def try_model(backend: Backend, model: str, mask: Mask, timeout: float) -> list[Finding]:
    started = time.monotonic()
    try:
        answer = await _chat(backend, _request(backend, model, [QUESTION]), timeout)
    except Broken as broken:
        verdict = backend.classify(broken.failure)
        if verdict.reason in NO_CHAT:
            return [warning(f"{model} takes no chat ({told(verdict, mask)})", "none, if it is not a chat model")]
        why = "the key is refused" if verdict.reason is Reason.AUTH else told(verdict, mask)
        return [problem(f"{model} did not answer ({why})", cure_for(verdict))]
    findings = [ok(f"{model} answered in {time.monotonic() - started:.1f} s")]
    if backend.describe(model).continues:
        findings.append(await _try_continuing(backend, model, answer.text, mask, timeout))
    return findings


async def _try_continuing(backend: Backend, model: str, text: str, mask: Mask, timeout: float) -> Finding:
    if not (opening := OPENING.match(text.lstrip())):
        return warning(f"{model} wrote too little text to try a continuation", "none; it may be a thinking model")
    sent, held = opening.groups()
    body = _request(backend, model, [QUESTION, {"role": "assistant", "content": sent}])
    backend.engine.ask_to_continue(body)
    continuation = Continuation(Cut("", sent, held, is_json=False), backend.engine.drops_leading_space)
    try:
        rest = await _chat(backend, body, timeout)
        continuation.take(list(rest.pieces()))
        continuation.finish(rest)
    except CannotContinue as refusal:
        cure = "update the server, or add a target for the same model that can continue"
        return warning(f"{model}: {backend.classify(refusal.failure).message}", cure)
    except Broken as broken:
        verdict = backend.classify(broken.failure)
        return warning(f"{model} did not continue an answer ({told(verdict, mask)})", cure_for(verdict))
    return ok(f"{model} continued an answer from its middle")


def _request(backend: Backend, model: str, messages: list[Json]) -> Json:
    body = {"model": model, "messages": messages, "max_tokens": MAX_TOKENS, "temperature": 0, "stream": True}
    backend.engine.ask_not_to_think(body)
    return body


async def _chat(backend: Backend, body: Json, timeout: float) -> Choice:
    try:
        async with asyncio.timeout(timeout):
            response = await backend.send("/v1/chat/completions", msgspec.json.encode(body))
            async with contextlib.aclosing(response):
                data = await read_up_to(response, MAX_PAGE)
    except TimeoutError:
        raise Broken.by(Fault.SILENCE, "no answer within timeouts.output") from None
    except NETWORK_ERRORS as error:
        raise as_broken(error) from error
    if response.status_code != 200:
        raise Broken(Failure(response.status_code, response.headers, data))
    if "application/json" in response.headers.get("content-type", ""):
        return whole_reply(data, backend.engine.may_omit_finish_reason).choices[0]
    reader = StreamReader(errors_as_text=backend.engine.writes_errors_as_text)
    reader.feed(data)
    reader.feed(None)
    return reader.answer().choices[0]
