"""What happened so far, and the targets in order of preference -> the next step. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from app.config import RetryConfig
from app.recovery.state import TOO_LARGE, Attempt, Candidate, RecoveryState, Standing
from classifier import Cause, Fault, Reason, Verdict

MAX_COMPRESSIONS = 3
MAX_EVICTIONS = 8
MIN_BACKOFF, MAX_BACKOFF = 0.02, 8.0
BAD_REQUEST = (Reason.FORMAT_ERROR, Reason.UNSUPPORTED)
WORTH_WAITING = (Reason.OVERLOADED, Reason.RATE_LIMIT)
# Which failure the client hears of: first those that say what the client can do about it.
MOST_TELLING_FIRST = (
    *WORTH_WAITING,
    *BAD_REQUEST,
    Reason.CONTEXT_OVERFLOW,
    Reason.PAYLOAD_TOO_LARGE,
    Reason.TIMEOUT,
    Reason.SERVER_ERROR,
    Reason.UNKNOWN,
    Reason.CONNECTION,
    Reason.BILLING,
    Reason.AUTH,
    Reason.MODEL_NOT_FOUND,
)


@dataclass(frozen=True, slots=True)
class Wait:
    """Sleep, then start the next round."""

    seconds: float


@dataclass(frozen=True, slots=True)
class Compress:
    candidate: Candidate
    window: int
    scale: float


@dataclass(frozen=True, slots=True)
class Evict:
    """Unload an idle model from this target's backend, if there is one."""

    candidate: Candidate


@dataclass(frozen=True, slots=True)
class Reorder:
    """Put the roles in order."""


@dataclass(frozen=True, slots=True)
class GiveUp:
    verdict: Verdict


Step = Attempt | Wait | Compress | Evict | Reorder | GiveUp


@dataclass(frozen=True, slots=True)
class Policy:
    """One decision. It reads the story, and leaves it to the runner to write down what comes of the step."""

    story: RecoveryState
    candidates: Sequence[Candidate]
    retry: RetryConfig
    overflow_to_fallback: bool
    now: float
    jitter: float  # from 0 to 1

    def next_step(self) -> Step:
        story = self.story
        if story.latest and not story.latest.should_fallback:
            return GiveUp(story.latest)
        if story.latest and story.latest.cause is Cause.ROLE_ORDER and not story.reordered:
            return Reorder()
        if story.short_of_memory and story.short_of_memory.may_evict and story.evictions < MAX_EVICTIONS:
            return Evict(story.short_of_memory)
        own = [candidate for candidate in self.candidates if not candidate.fallback]
        offers, compress = self._plan(own)
        step = compress or self._attempt_or_wait(offers)
        if len(own) < len(self.candidates) and self._fallbacks_have_their_turn(own, step):
            wider, wider_compress = self._plan(self.candidates)
            offers = sorted(dict.fromkeys(offers + wider), key=lambda offer: not offer.candidate.up)
            if compress and any(candidate.up for candidate in own):
                return compress
            step = wider_compress or self._attempt_or_wait(offers) or compress
        return step or GiveUp(self._final_verdict())

    def _fallbacks_have_their_turn(self, own: Sequence[Candidate], step: Step | None) -> bool:
        rounds_done = self.story.round + isinstance(step, Wait)
        return step is None or rounds_done >= self.retry.rounds or not any(candidate.up for candidate in own)

    def _plan(self, pool: Sequence[Candidate]) -> tuple[list[Attempt], Compress | None]:
        """What may be sent where. A tier that loses more opens only when no target in those before gives hope."""
        pool = [candidate for candidate in pool if not self.story.standing(candidate).barred]
        offers: list[Attempt] = []
        for tier in self._tiers(pool):
            if any(self._gives_hope(offer.candidate) for offer in tier):
                return tier + offers, None
            offers += tier
        offered = {offer.candidate.target for offer in offers}
        cramped = [c for c in pool if c.target not in offered and (c.up or not offers)]
        if not cramped or not self.story.may_compress or self.story.compressions >= MAX_COMPRESSIONS:
            return offers, None
        best = max(cramped, key=lambda c: (c.up, not c.fallback, self._room(c)))
        return offers, Compress(best, self._room(best), self.story.scale(best))

    def _tiers(self, pool: Sequence[Candidate]) -> Iterator[list[Attempt]]:
        whole = self._offers(pool, short=False)
        yield [offer for offer in whole if offer.max_tokens is None]
        yield [offer for offer in whole if offer.max_tokens is not None]
        cramped = [candidate for candidate in pool if not self._fits(candidate, short=False)]
        if cramped and self.overflow_to_fallback:
            others = [c for c in self.candidates if c.fallback and c not in pool and not self.story.standing(c).barred]
            yield self._offers(others, short=False)
        if self.story.short_size is not None:
            yield self._offers(cramped, short=True)

    def _offers(self, pool: Sequence[Candidate], short: bool) -> list[Attempt]:
        return [Attempt(c, short, self.story.standing(c).output_room.get(short)) for c in pool if self._fits(c, short)]

    def _fits(self, candidate: Candidate, short: bool) -> bool:
        """An estimate alone rules a target out only where the backend cannot be left to judge."""
        story = self.story
        if story.size_of(short) >= story.standing(candidate).refused_size:
            return False
        if candidate.window and (candidate.enforced or candidate.route in story.scales):
            return story.tokens(candidate, short) < candidate.window
        return short or candidate.route != story.outgrown

    def _room(self, candidate: Candidate) -> int:
        """Its window, or a guess from what it refused."""
        refused = self.story.standing(candidate).refused_size * self.story.scale(candidate)
        return int(min(candidate.window, refused) if candidate.window else 0.75 * refused)

    def _gives_hope(self, candidate: Candidate) -> bool:
        """It is neither down nor broken, as far as this request has seen."""
        standing = self.story.standing(candidate)
        if not standing.tries or not standing.verdict:
            # Before any loss even a box that seems down or broken is tried, as we may be behind.
            return (candidate.up and not candidate.aside) or self.story.short_size is None
        if standing.verdict.reason in WORTH_WAITING:
            return True
        return candidate.up and not candidate.aside and standing.tries < self.retry.rounds and self._time_left() > 0

    def _attempt_or_wait(self, offers: Sequence[Attempt]) -> Attempt | Wait | None:
        story = self.story
        live = [(offer, story.standing(offer.candidate)) for offer in offers if self._may_retry(offer.candidate)]
        for offer, standing in live:
            if standing.round < story.round and standing.not_before <= self.now:
                return offer
        left = self._time_left()
        soonest = min((standing.not_before - self.now for _, standing in live), default=None)
        if soonest is None or left <= 0 or soonest > left:
            return None
        first = max(self.retry.backoff, MIN_BACKOFF)
        backoff = min(first * 2 ** min(story.round, 20), max(first, MAX_BACKOFF)) * (0.75 + self.jitter / 2)
        return Wait(max(soonest, min(backoff, left)))

    def _may_retry(self, candidate: Candidate) -> bool:
        standing = self.story.standing(candidate)
        if not standing.tries or not standing.verdict:
            return True
        # A request that one box refused as bad waits neither for another to wake, nor, if malformed, for a fallback.
        if candidate.fallback and self._was_refused(Reason.FORMAT_ERROR):
            return False
        if standing.verdict.rule == Fault.UNREACHABLE:
            return not self._was_refused(*BAD_REQUEST)
        if standing.verdict.reason in WORTH_WAITING:
            return True
        return standing.tries < self.retry.rounds or standing.verdict.reason is Reason.CONTEXT_OVERFLOW

    def _was_refused(self, *reasons: Reason) -> bool:
        return any(s.verdict and s.verdict.reason in reasons and not s.fallback for s in self.story.standings.values())

    def _time_left(self) -> float:
        since = self.story.troubled_since
        return self.retry.deadline - (0 if since is None else self.now - since)

    def _final_verdict(self) -> Verdict:
        told = [(standing, standing.verdict) for standing in self.story.standings.values() if standing.verdict]
        if self._was_refused(Reason.FORMAT_ERROR):
            told = [(standing, verdict) for standing, verdict in told if not standing.fallback]
        cramped = [candidate for candidate in self.candidates if not self._fits(candidate, short=False)]
        if cramped:
            largest = max(cramped, key=lambda c: (not c.fallback, c.window or 0))
            # It leads, since it speaks of the whole history, where an error may speak of a shortened one.
            told.insert(0, (self.story.standing(largest), self._overflow(largest)))
        return min(told, key=_how_telling)[1] if told else Verdict(Reason.CONNECTION, rule=Fault.UNREACHABLE)

    def _overflow(self, candidate: Candidate) -> Verdict:
        is_a_guess = self.story.standing(candidate).least_scale and candidate.route not in self.story.scales
        tokens = self.story.tokens(candidate) if candidate.window and not is_a_guess else None
        verdict = Verdict(Reason.CONTEXT_OVERFLOW, rule=TOO_LARGE)
        return replace(verdict, prompt_tokens=tokens, window=candidate.window)


def _how_telling(told: tuple[Standing, Verdict]) -> tuple[bool, bool, int, float]:
    standing, verdict = told
    place = MOST_TELLING_FIRST.index(verdict.reason)
    return verdict.reason is not Reason.OVERLOADED, standing.fallback, place, verdict.wait or 0
