"""`--try`: a tiny chat with a model, and then the rest of an answer that was broken, with and without thinking.

Requests go through `attempt`, and an answer is cut where `Holdback` cuts it, so this tries what `serve` would send.
"""

import contextlib
import time
from dataclasses import dataclass, replace

from app.commands.doctor.backends import told
from app.commands.doctor.findings import Finding, note, ok, problem, warning
from app.config import TimeoutsConfig
from app.core.masking import Mask
from app.diagnostics.cures import cure_for
from app.fleet.backend import Backend
from app.output.continuation import OPENING_LENGTH
from app.output.holdback import Holdback
from app.output.stage import StageContext
from app.rewrite.edits import Continue, render
from app.upstream.attempt import Attempt, AttemptFailed
from classifier import Reason
from engines.chat.answer import Delivered, Delta
from engines.chat.request import Endpoint, Request, chat_size

QUESTION = {"role": "user", "content": "Describe the sea in one long sentence."}
MAX_TOKENS = 24
MAX_THINKING_TOKENS = 1024
NO_CHAT = (Reason.UNSUPPORTED, Reason.FORMAT_ERROR)


@dataclass(frozen=True, slots=True)
class Trial:
    backend: Backend
    model: str
    mask: Mask
    timeouts: TimeoutsConfig

    async def run(self) -> list[Finding]:
        model = self.model
        started = time.monotonic()
        begun = await self._send(MAX_TOKENS, thinks=False)
        if isinstance(begun, AttemptFailed):
            return [self._no_answer(begun)]
        findings = [ok(f"{model} answered in {time.monotonic() - started:.1f} s")]
        if not self.backend.describe(model).continues:
            return findings
        if _can_be_continued(begun):
            findings.append(await self._continue(begun, thinks=False))
        else:
            text = f"{model} wrote too little text to try a continuation"
            findings.append(warning(text, "none; it may be a thinking model"))
        return [*findings, await self._try_thinking()]

    def _no_answer(self, broken: AttemptFailed) -> Finding:
        verdict = self.backend.classify(broken.failure)
        if verdict.reason in NO_CHAT:
            text = f"{self.model} takes no chat ({told(verdict, self.mask)})"
            return warning(text, "none, if it is not a chat model")
        why = "the key is refused" if verdict.reason is Reason.AUTH else told(verdict, self.mask)
        return problem(f"{self.model} did not answer ({why})", cure_for(verdict))

    async def _try_thinking(self) -> Finding:
        window = self.backend.window(self.model)
        limit = min(MAX_THINKING_TOKENS, window // 2) if window else MAX_THINKING_TOKENS
        begun = await self._send(limit, thinks=True, hangs_up=True)
        if isinstance(begun, AttemptFailed):
            verdict = self.backend.classify(begun.failure)
            text = f"{self.model} did not answer when free to think ({told(verdict, self.mask)})"
            return warning(text, cure_for(verdict))
        if not begun.reasoning.strip():
            return note(f"{self.model} did not think, so no thinking answer was tried")
        if not _can_be_continued(begun):
            return note(f"{self.model} wrote too little after its thinking, in {limit:,} tokens, to try a continuation")
        return await self._continue(begun, thinks=True)

    async def _continue(self, begun: Delivered, *, thinks: bool) -> Finding:
        rest = await self._send(MAX_TOKENS, thinks=thinks, delivered=begun)
        what = "a thinking answer" if thinks else "an answer"
        if not isinstance(rest, AttemptFailed):
            return ok(f"{self.model} continued {what} from its middle")
        verdict = self.backend.classify(rest.failure)
        if rest.cannot_continue:
            cure = "update the server, or add a target for the same model that can continue"
            return warning(f"{self.model}{', after thinking' if thinks else ''}: {verdict.message}", cure)
        return warning(f"{self.model} did not continue {what} ({told(verdict, self.mask)})", cure_for(verdict))

    async def _send(
        self, limit: int, *, thinks: bool, delivered: Delivered | None = None, hangs_up: bool = False
    ) -> Delivered | AttemptFailed:
        """What a client would have, had the stream broken at the first place that it can be continued from."""
        backend = self.backend
        model = self.model
        info = self.backend.describe(self.model)
        limit += delivered.tokens if delivered else 0  # which `Continue` takes off again
        body = {"model": model, "messages": [QUESTION], "max_tokens": limit, "temperature": 0, "stream": True}
        request = Request(Endpoint.CHAT, body, chat_size(body), streams=True, thinks=thinks)
        stages = StageContext(request, wire=backend.engine.wire_for(info), continues=info.continues)
        holdback = Holdback(replace(stages, resumes=True, continuable=True))
        sent = render(request, [Continue(delivered)] if delivered else []).request
        attempt = Attempt(backend, model, sent, replace(stages, delivered=delivered or Delivered()), self.timeouts)
        async with contextlib.aclosing(attempt.outputs()) as outputs:
            async for deltas in outputs:
                _take_up_to_cut(holdback, deltas)
                if hangs_up and _can_be_continued(holdback.delivered()):
                    break
        if isinstance(attempt.result, AttemptFailed):
            return attempt.result
        _take_up_to_cut(holdback, attempt.result.unsent if attempt.result else [])
        return holdback.delivered()


def _take_up_to_cut(holdback: Holdback, deltas: list[Delta]) -> None:
    for delta in deltas:
        if not _can_be_continued(holdback.delivered()):
            holdback.feed([delta])


def _can_be_continued(begun: Delivered) -> bool:
    """It must also be long enough that a fresh start can be told from a continuation."""
    return begun.is_exact and len(begun.text.lstrip()) >= OPENING_LENGTH
