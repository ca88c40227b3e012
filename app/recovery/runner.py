"""Awaits the policy's steps until the request is answered or given up."""

import asyncio
import random
from dataclasses import replace

from app.compression.compressor import Compressor
from app.core.masking import Mask
from app.core.records import Action, Observer, Trace
from app.core.route import Route
from app.fleet.backend import Backend
from app.fleet.fleet import Fleet
from app.fleet.queue import QUEUE_IS_FULL, Slot
from app.recovery.choices import Choices
from app.recovery.exchange import Exchange
from app.recovery.learning import Learner
from app.recovery.policy import Compress, Evict, GiveUp, Policy, Reorder, Step, Wait
from app.recovery.reporter import Reporter
from app.recovery.state import QUEUE_FULL, Attempt, Candidate, RecoveryState
from app.upstream.attempt import try_once
from app.upstream.watchdog import Watchdog
from classifier import Cause, Failure, Reason, Verdict, classify
from engines.inference import Broken

SUSPECT_COUNT = 0.5  # of the estimate
RECONSIDER_EVERY = 0.5  # seconds, while queued
ANSWER_ROOM = 256  # tokens that a running request is reckoned to need beyond its prompt


class Failed(Exception):
    """No target answered. `failure` is the last one, as it came."""

    def __init__(self, verdict: Verdict, failure: Failure | None) -> None:
        super().__init__(verdict.reason)
        self.verdict, self.failure = verdict, failure


class Run:
    def __init__(
        self,
        fleet: Fleet,
        observer: Observer,
        route: Route,
        exchange: Exchange,
        trace: Trace,
        shortener: Compressor | None,
    ) -> None:
        self._fleet, self._config, self._clock = fleet, fleet.config, fleet.clock
        self._route, self._exchange, self._shortener = route, exchange, shortener
        self._story = RecoveryState(exchange.size, exchange.asked_output, may_compress=shortener is not None)
        self._choices = Choices(fleet, route, exchange, self._story)
        self._learner = Learner(self._choices.observations, exchange.keeps_to_window)
        self._reporter = Reporter(observer, trace)
        self._failure: Failure | None = None

    async def until_answered(self) -> None:
        """Raises Failed."""
        with self._fleet.serving(self._reporter.trace):
            await self._follow_the_policy()

    async def _follow_the_policy(self) -> None:
        await self._choices.new_round()
        if self._shortener and (made := await self._shortener.recall(self._choices.best_window())):
            self._story.recalled(self._shortener.size, made.route, made.scale, made.window_is_guessed)
        while True:
            step = self._next_step()
            self._reporter.decided(step, self._exchange.has_sent)
            match step:
                case Attempt():
                    if await self._attempt(step):
                        return
                case Wait(seconds):
                    await asyncio.sleep(seconds + 0.002)  # timers are coarser than the clock
                    self._story.round += 1
                    self._choices.follow_edits()
                    await self._choices.new_round()
                case Compress():
                    await self._compress(step)
                case Evict():
                    await self._evict(step)
                case Reorder():
                    if changed := self._exchange.reorder():
                        self._reporter.repaired(Action.REORDER)
                    self._story.roles_reordered(changed)
                case GiveUp(verdict):
                    raise Failed(verdict, self._failure)

    def _next_step(self) -> Step:
        candidates, to_fallback = self._choices.in_order(), self._route.overflow_to_fallback
        policy = Policy(self._story, candidates, self._config.retry, to_fallback, self._clock(), random.random())
        return policy.next_step()

    async def _attempt(self, attempt: Attempt) -> bool:
        """Returns whether the request is answered. If not, something has failed, or more is known than before."""
        target, began = attempt.candidate.target, self._clock()
        backend = self._choices.backend(target)
        watchdog = Watchdog(self._config.timeouts, backend.activity)
        tokens = self._story.tokens(attempt.candidate, attempt.short) + ANSWER_ROOM
        slot = Slot(target.model, tokens, self._reporter.trace.began, watchdog.trip)
        try:
            if not await self._get_ready(attempt.candidate, backend, slot, watchdog):
                return False
        except Broken as broken:
            self._starting(attempt, backend)
            failure: Failure | None = broken.failure
        else:
            failure = await self._send(attempt, backend, watchdog)
        finally:
            backend.queue.leave(slot)
        if failure is None:
            self._answered(attempt, backend, self._clock() - began)
            return True
        verdict = self._failed(attempt, backend, _verdict_on(failure), slot, watchdog.has_output)
        masked = replace(verdict, message=Mask.of(self._config).detail(verdict, self._exchange.body))
        self._reporter.failed(self._clock() - began, failure.status, masked)
        self._failure = failure
        return False

    async def _get_ready(self, candidate: Candidate, backend: Backend, slot: Slot, watchdog: Watchdog) -> bool:
        """Waits for its turn. False means that the choice should be made again. Raises Broken."""
        queued = self._clock()
        try:
            backend.queue.join(slot)
            while not await backend.admits(slot, RECONSIDER_EVERY):
                if await self._can_do_better(candidate):
                    return False
        finally:
            self._story.excuse(self._clock() - queued)
        if self._choices.is_ready(candidate):
            return True
        async with watchdog:
            await self._choices.prepare(candidate)
        return False

    async def _can_do_better(self, candidate: Candidate) -> bool:
        """Another target has come free, or the one that we are queueing for has proved broken."""
        await self._choices.new_round()
        step, target = self._next_step(), candidate.target
        if not isinstance(step, Attempt) or step.candidate.target == target:
            return False
        return not step.candidate.full or not self._choices.is_working(target)

    async def _send(self, attempt: Attempt, backend: Backend, watchdog: Watchdog) -> Failure | None:
        self._starting(attempt, backend)
        began = self._clock()
        try:
            return await try_once(self._exchange, attempt, backend, watchdog)
        except BaseException:
            self._reporter.ended(self._clock() - began, "cancelled")
            raise

    def _starting(self, attempt: Attempt, backend: Backend) -> None:
        engine = self._shortener.engine if attempt.short and self._shortener else ""
        self._reporter.starting(attempt, self._exchange.has_sent, engine)
        self._learner.starting(backend, attempt.candidate.target)

    def _answered(self, attempt: Attempt, backend: Backend, seconds: float) -> None:
        story, candidate = self._story, attempt.candidate
        self._reporter.ended(seconds, "ok")
        size = story.size_of(attempt.short) - story.continued_size
        counted = self._exchange.prompt_tokens()
        if backend.engine.truncates_silently and (counted or 0) < SUSPECT_COUNT * story.tokens(
            candidate, attempt.short
        ):
            counted = None  # it may be the count of what was left, and would teach us that the whole fits
        self._learner.answered(backend, candidate.target, size, counted)
        if attempt.short and self._shortener and (answer := self._shortener.chat.answer):
            # Clients that compact by the usage they are told would otherwise never do so.
            answer.add_tokens(prompt=story.tokens(candidate) - story.tokens(candidate, short=True))

    def _failed(self, attempt: Attempt, backend: Backend, verdict: Verdict, slot: Slot, had_output: bool) -> Verdict:
        story, target, size = self._story, attempt.candidate.target, self._story.size_of(attempt.short)
        if had_output:
            story.made_output()
        verdict = story.failed(attempt, verdict, self._clock())
        self._learner.failed(backend, target, size, verdict)
        if verdict.cause is Cause.MEMORY_CEILING:
            was_the_crowd = self._learner.ran_out_of_memory(backend, target, size, slot, refused=not had_output)
            story.short_of_memory = None if was_the_crowd else attempt.candidate
        if continued := self._exchange.continued_size():
            story.must_continue(continued)
        return verdict

    async def _compress(self, step: Compress) -> None:
        shortener, trace, began = self._shortener, self._reporter.trace, self._clock()
        assert shortener
        trace.compressed = shortener.engine  # a heartbeat may send the headers meanwhile
        if is_shorter := await shortener.shorten(step):
            self._reporter.repaired(Action.COMPRESS)
        trace.compressed = ""
        self._story.compressed(shortener.size if is_shorter else None)
        self._story.excuse(self._clock() - began)
        await self._choices.new_round()

    async def _evict(self, step: Evict) -> None:
        target = step.candidate.target
        made_room = await self._choices.backend(target).evict_idle(lambda: self._fleet.models_wanted(target.backend))
        self._story.asked_for_room(step.candidate, made_room)
        if made_room:
            self._choices.observations.drop_wall(target)
            self._reporter.repaired(Action.EVICT)


def _verdict_on(failure: Failure) -> Verdict:
    if failure is QUEUE_IS_FULL:
        return Verdict(Reason.OVERLOADED, Cause.BUSY, QUEUE_FULL, "too many requests are waiting in failwise")
    return classify(failure)
