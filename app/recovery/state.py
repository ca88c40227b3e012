"""What has happened to one request so far. Plain data: no I/O and no clock."""

import math
from dataclasses import dataclass, field, replace

from app.core.route import Target
from classifier import Cause, Fault, Reason, Verdict

MIN_OUTPUT = 1024
MAX_RESTARTS = 5
SEEMS_TO_FIT = 0.75  # of the window
SEEMS_TO_FIT_ITS_OWN_FIGURE = (
    0.33  # where the error names a window that is news to us, only a gross mismatch is doubted
)
SURELY_EXCEEDS = 1.5
DOUBTED = "overflow-doubted"
TOO_LARGE = "exceeds-known-window"
QUEUE_FULL = "queue-full"
NO_RETRY_RULES = (Fault.NO_OUTPUT, QUEUE_FULL)


@dataclass(frozen=True, slots=True)
class Candidate:
    """A target, as the fleet sees it at this moment."""

    target: Target
    route: str  # targets of one route serve the same model
    fallback: bool = False
    up: bool = True
    window: int | None = None
    enforced: bool = False  # the window is kept to before sending, not left to the backend
    scale: float = 1.0  # real tokens for each estimated one
    in_doubt: bool = False  # it would be enforced, but the estimate must be checked first
    continuable: bool = False  # some target of its route could continue its answer
    aside: bool = False  # as broken
    walled: bool = False  # it has lately had no memory for a prompt of this size
    holds_cache: bool = False  # of this conversation
    load: int = 0  # our requests on its backend, running or waiting
    full: bool = False  # this one would have to wait
    may_evict: bool = False


@dataclass(frozen=True, slots=True)
class Attempt:
    candidate: Candidate
    short: bool = False  # send the compressed history
    max_tokens: int | None = None  # lowered to this


@dataclass(slots=True)
class Standing:
    """How one target has treated this request."""

    fallback: bool
    verdict: Verdict | None = None  # the latest
    tries: int = 0  # transient failures
    round: int = -1  # of the latest one
    not_before: float = -math.inf
    barred: bool = False
    doubted: bool = False
    least_scale: float = 0  # guessed from an overflow that gave no counts
    refused_size: float = math.inf  # the smallest estimate that it called an overflow
    output_room: dict[bool, int] = field(default_factory=dict)  # for the whole (False) and the short history


@dataclass(slots=True)
class RecoveryState:
    size: float  # the whole prompt, in estimated tokens
    asked_output: int | None = None
    may_compress: bool = False
    short_size: float | None = None  # the compressed one, if there is one
    continued_size: float = 0  # the answer so far, which a continuation's prompt holds too
    outgrown: str = ""  # the route that an earlier turn of this history did not fit, and that gave no window
    compressions: int = 0
    scales: dict[str, float] = field(default_factory=dict)  # by route, where a backend has counted this very prompt
    standings: dict[Target, Standing] = field(default_factory=dict)
    latest: Verdict | None = None
    short_of_memory: Candidate | None = None  # where the latest failure was, until room has been asked for there
    evictions: int = 0
    reordered: bool = False
    round: int = 0
    troubled_since: float | None = None
    restarts: int = 0

    def standing(self, candidate: Candidate) -> Standing:
        if candidate.target not in self.standings:
            self.standings[candidate.target] = Standing(candidate.fallback)
        return self.standings[candidate.target]

    def size_of(self, short: bool) -> float:
        return self.continued_size + (self.short_size if short and self.short_size is not None else self.size)

    def scale(self, candidate: Candidate) -> float:
        return self.scales.get(candidate.route) or max(candidate.scale, self.standing(candidate).least_scale)

    def tokens(self, candidate: Candidate, short: bool = False) -> int:
        return round(self.size_of(short) * self.scale(candidate))

    def failed(self, attempt: Attempt, verdict: Verdict, now: float) -> Verdict:
        """Notes a failure. Returns the verdict as it stands against what is known."""
        standing, self.short_of_memory = self.standing(attempt.candidate), None
        self.latest = standing.verdict = verdict = self._weighed(attempt, verdict)
        if verdict.reason is Reason.CONTEXT_OVERFLOW:
            self._overflowed(attempt, verdict)
            return verdict
        standing.doubted |= verdict.rule == DOUBTED
        standing.barred = not verdict.retryable or verdict.rule in NO_RETRY_RULES
        standing.tries += 1
        standing.round = self.round
        standing.not_before = now + (verdict.wait or 0)
        if verdict.retryable and self.troubled_since is None:
            self.troubled_since = now
        return verdict

    def made_output(self) -> None:
        """New output starts the deadline and the rounds afresh, a few times."""
        if self.restarts < MAX_RESTARTS:
            self.restarts, self.round, self.troubled_since = self.restarts + 1, 0, None
            for standing in self.standings.values():
                standing.verdict, standing.tries, standing.round = None, 0, -1

    def asked_for_room(self, candidate: Candidate, got_it: bool) -> None:
        self.short_of_memory = None
        if got_it:
            self.evictions += 1
            self.standing(candidate).round = -1  # so it is tried again at once

    def roles_reordered(self, changed: bool) -> None:
        self.reordered = True
        for standing in self.standings.values() if changed else ():
            if standing.verdict and standing.verdict.cause is Cause.ROLE_ORDER:
                standing.verdict, standing.barred, standing.tries, standing.round = None, False, 0, -1

    def must_continue(self, size: float) -> None:
        """The client has its headers, so it could not be told of a compression now."""
        self.continued_size, self.may_compress = size, False

    def excuse(self, seconds: float) -> None:
        """Time spent queued or compressing does not count against the deadline."""
        if self.troubled_since is not None:
            self.troubled_since += seconds

    def recalled(self, size: float, route: str, scale: float, window_is_unknown: bool) -> None:
        """An earlier turn was shortened, and so this one can be."""
        self.short_size, self.scales[route] = size, scale
        self.outgrown = route if window_is_unknown else ""

    def compressed(self, size: float | None) -> None:
        self.compressions += 1
        if size is None:
            self.may_compress = False
            return
        self.short_size = size
        for standing in self.standings.values():
            standing.output_room.pop(True, None)

    def _weighed(self, attempt: Attempt, verdict: Verdict) -> Verdict:
        candidate = attempt.candidate
        tokens, window = self.tokens(candidate, attempt.short), verdict.window or candidate.window
        if verdict.should_compress and verdict.prompt_tokens is None:
            share = SEEMS_TO_FIT_ITS_OWN_FIGURE if window != candidate.window else SEEMS_TO_FIT
            believed = self.short_size is not None or self.standing(candidate).doubted
            if tokens < share * window if window else not believed:
                return replace(verdict, reason=Reason.OVERLOADED, rule=DOUBTED)
        refusals = (Reason.FORMAT_ERROR, Reason.UNKNOWN, Reason.SERVER_ERROR)
        if verdict.vague and verdict.reason in refusals and window and tokens > SURELY_EXCEEDS * window:
            return replace(verdict, reason=Reason.CONTEXT_OVERFLOW, cause=None, rule=TOO_LARGE)
        return verdict

    def _overflowed(self, attempt: Attempt, verdict: Verdict) -> None:
        candidate, size = attempt.candidate, max(1.0, self.size_of(attempt.short))
        standing, window = self.standing(candidate), verdict.window or candidate.window
        if verdict.cause is Cause.OUTPUT_BUDGET:
            self._lower_output(attempt, verdict, window)
            return
        standing.refused_size = self.size_of(attempt.short)
        if verdict.prompt_tokens:
            # "At least N tokens", one past the window, says only that counting stopped there.
            stopped = window is not None and verdict.prompt_tokens == window + 1
            self.scales[candidate.route] = max(verdict.prompt_tokens / size, self.scale(candidate) if stopped else 0)
        elif window:
            standing.least_scale = 1.1 * window / size

    def _lower_output(self, attempt: Attempt, verdict: Verdict, window: int | None) -> None:
        standing, sent = self.standing(attempt.candidate), attempt.max_tokens or self.asked_output
        floor = min(MIN_OUTPUT, self.asked_output or MIN_OUTPUT)
        prompt = verdict.prompt_tokens or self.tokens(attempt.candidate, attempt.short)
        room = verdict.output_limit or (window - prompt if window else None)
        if room is not None and room < floor and window and verdict.prompt_tokens and prompt + floor > window:
            standing.refused_size = self.size_of(attempt.short)  # the counts leave no room to answer in
            self.scales[attempt.candidate.route] = prompt / max(1.0, standing.refused_size)
        elif sent is not None and sent <= floor:
            standing.barred = True
        else:
            guess = room if room is not None else 4 * MIN_OUTPUT
            if sent is not None and (attempt.max_tokens or guess >= sent - 1):  # the figures have misled us
                guess = min(guess, sent // 2)
            standing.output_room[attempt.short] = max(floor, guess)
