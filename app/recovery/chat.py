"""Chat completions: the one kind of request that is compressed, and whose broken stream is continued."""

from collections.abc import Callable

from app.core.answer import Answer, Piece
from app.core.route import Target
from app.fleet.backend import Backend
from app.recovery.generation import Emit, Generation, limit_output
from app.recovery.state import Attempt
from app.upstream.continuation import CannotContinue
from app.upstream.holdback import Holdback
from engines.context.contract import Message
from engines.context.messages import text_of
from engines.context.roles import in_order
from engines.context.size import history_tokens, sample_of, text_tokens, value_tokens
from engines.inference import Json

CHAT = "/v1/chat/completions"
MAX_STOPS = 64
# Output under these follows rules that we cannot check a continuation against.
CONSTRAINTS = ("grammar", "structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar")


class Chat(Generation):
    thinks = True
    prefills = False

    def __init__(self, body: Json, emit: Emit | None = None, resume: bool = False) -> None:
        self.messages: list[Message] = body["messages"]
        self._whole_history: list[Message] = self.messages  # as it goes upstream
        self.short: list[Message] | None = None  # the compressed history
        self.tools_size = value_tokens(body.get("tools"))
        super().__init__(CHAT, body, self.size_with(self.messages), emit)
        self.check: Callable[[Answer], None] = lambda answer: None  # may raise Broken
        self._seam: Holdback | None = None
        self._attempt: Attempt | None = None
        self._would_not_continue: set[Target] = set()
        if emit and resume and body.get("n") in (None, 1):
            last = self.messages[-1]
            self._seam = Holdback(_stops(body), text_of(last) if last["role"] == "assistant" else "", _wants_json(body))

    def size_with(self, messages: list[Message]) -> float:
        return self.tools_size + history_tokens(messages)

    def sample(self, size: int) -> str:
        said = [part for message in self.messages for part in (text_of(message), message.get("tool_calls"))]
        return sample_of([self.body.get("tools"), *said], size)

    def reorder(self) -> bool:
        self._whole_history = in_order(self.messages)
        return self._whole_history != self.messages

    def continued_size(self) -> float:
        seam = self._seam
        return text_tokens(seam.text) + text_tokens(seam.reasoning) if seam and seam.has_text else 0

    def accepts(self, route: str, backend: Backend, model: str) -> bool:
        seam = self._seam
        if seam is None or not self.has_sent:
            return super().accepts(route, backend, model)
        if not seam.is_exact or not seam.has_text:
            return seam.is_exact  # with only reasoning sent, any target may start again
        assert self._attempt
        return (
            route == self._attempt.candidate.route
            and backend.describe(model).continues
            and Target(backend.name, model) not in self._would_not_continue
            and (backend.engine.continues_json or not _wants_json(self.body))
            and not any(self.body.get(name) for name in CONSTRAINTS)
            and not self.messages[-1].get("tool_calls")
        )

    def _request(self, attempt: Attempt, backend: Backend) -> Json:
        body = super()._request(attempt, backend)
        body["messages"] = self.short if attempt.short else self._whole_history
        if backend.engine.always_streams:
            body["stream"] = True
        if not self.thinks:
            backend.engine.ask_not_to_think(body)
        if self.prefills and backend.describe(attempt.candidate.target.model).continues:
            backend.engine.ask_to_continue(body)
        self._attempt = attempt
        if seam := self._seam:
            seam.begin(backend.engine, holds=attempt.candidate.continuable)
            if seam.has_text:
                body["messages"] = _with_answer_begun(body["messages"], seam)
                backend.engine.ask_to_continue(body)
                if self.asked_output:
                    left = max(1, self.asked_output - seam.tokens)
                    limit_output(body, min(left, attempt.max_tokens or left))
        return body

    def _ready(self, pieces: list[Piece]) -> list[Piece]:
        try:
            return self._seam.take(pieces) if self._seam else pieces
        except CannotContinue as refusal:
            self._note(refusal)
            raise

    def _whole(self, answer: Answer) -> Answer:
        self.check(answer)
        try:
            if self._seam:
                self._seam.finish(answer)
        except CannotContinue as refusal:
            self._note(refusal)
            raise
        if self._seam and self._seam.was_continued and self.asked_output:  # the first half is only an estimate
            answer.add_tokens(completion=min(0, self.asked_output - (answer.tokens("completion_tokens") or 0)))
        return answer

    def _note(self, refusal: CannotContinue) -> None:
        assert self._attempt
        self._discard_attempt()
        if not refusal.by_chance:
            self._would_not_continue.add(self._attempt.candidate.target)


def _with_answer_begun(messages: list[Message], seam: Holdback) -> list[Message]:
    """Where the client began the answer itself, its message is extended."""
    *earlier, last = messages if messages[-1]["role"] == "assistant" else [*messages, {"role": "assistant"}]
    begun = {**last, "content": text_of(last) + seam.text}
    if seam.reasoning:
        begun["reasoning_content"] = str(last.get("reasoning_content") or "") + seam.reasoning
    return [*earlier, begun]


def _stops(body: Json) -> list[str]:
    stop = body.get("stop")
    return [each for each in (stop if isinstance(stop, list) else [stop])[:MAX_STOPS] if isinstance(each, str)]


def _wants_json(body: Json) -> bool:
    wanted = body.get("response_format")
    return bool(body.get("json_schema")) or (isinstance(wanted, dict) and wanted.get("type") not in (None, "text"))
