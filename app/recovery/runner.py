"""Awaits the policy's steps until the request is answered or given up."""

import asyncio
import random
from dataclasses import replace

from app.fleet.backend import Backend
from app.fleet.fleet import Fleet
from app.fleet.routes import Route
from app.observe.masking import Mask
from app.observe.records import Action, AttemptRecord, Observer, Trace
from app.recovery.attempt import try_once
from app.recovery.choices import Choices
from app.recovery.exchange import Exchange
from app.recovery.policy import Compress, GiveUp, Policy, Step, Wait
from app.recovery.shorten import Shortener
from app.recovery.story import DOUBTED, Attempt, Story
from app.recovery.watchdog import Watchdog
from classifier import Failure, Fault, Reason, Verdict, classify
from engines.inference import Broken
from engines.inference.base import as_window

DOUBT = "it says overflow, but the request seems to fit; if the window is smaller than we think, set context_window"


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
        shortener: Shortener | None,
    ) -> None:
        self._fleet, self._observer, self._route, self._exchange, self._trace = fleet, observer, route, exchange, trace
        self._config, self._clock = fleet.config, fleet.clock
        self._story = Story(exchange.size, exchange.asked_output, may_compress=shortener is not None)
        self._shortener = shortener
        self._previous: Attempt | None = None
        self._failure: Failure | None = None
        self._unreported: AttemptRecord | None = None  # its line waits for what is done about it
        self._choices = Choices(fleet, route, exchange, self._story)

    async def until_answered(self) -> None:
        """Raises Failed."""
        if self._shortener and (found := await self._shortener.recall()):
            self._story.recalled(self._shortener.size, found.route, found.scale)
        while True:
            step = self._next_step()
            self._report(step)
            match step:
                case Attempt():
                    if await self._attempt(step):
                        return
                case Wait(seconds):
                    await asyncio.sleep(seconds + 0.002)  # timers are coarser than the clock
                    self._story.round += 1
                case Compress():
                    await self._compress(step)
                case GiveUp(verdict):
                    raise Failed(verdict, self._failure)

    def _next_step(self) -> Step:
        retry, to_fallback = self._config.retry, self._route.overflow_to_fallback
        return Policy(
            self._story, self._choices.in_order(), retry, to_fallback, self._clock(), random.random()
        ).next_step()

    async def _attempt(self, attempt: Attempt) -> bool:
        target, trace, began = attempt.candidate.target, self._trace, self._clock()
        backend = self._choices.backend(target)
        failure, watchdog = None, Watchdog(self._config.timeouts)
        if not self._choices.is_ready(attempt.candidate):
            try:
                await self._choices.prepare(attempt.candidate)
                return False  # decide again, now that more is known
            except Broken as broken:
                failure = broken.failure
        self._count(attempt)
        record = AttemptRecord(trace.attempt_count, target.backend, target.model, 0, "cancelled")
        try:
            failure = failure or await try_once(self._exchange, attempt, backend, watchdog)
        except BaseException:
            self._observer.attempt_ended(trace, replace(record, seconds=self._clock() - began))
            raise
        record = replace(record, seconds=self._clock() - began, result="failed" if failure else "ok")
        if failure is None:
            self._observer.attempt_ended(trace, record)
            self._answered(attempt, backend)
            return True
        if watchdog.has_output:
            self._story.made_output()
        self._failed(attempt, backend, failure, record)
        if size := self._exchange.continued_size():
            self._story.must_continue(size)
        return False

    def _answered(self, attempt: Attempt, backend: Backend) -> None:
        story, candidate = self._story, attempt.candidate
        if counted := self._exchange.prompt_tokens():
            backend.sizes.learn_scale(
                candidate.target.model, story.size_of(attempt.short) - story.continued_size, counted
            )
        if attempt.short and self._shortener and (answer := self._shortener.chat.answer):
            # Clients that compact by the usage they are told would otherwise never do so.
            answer.add_tokens(prompt=story.tokens(candidate) - story.tokens(candidate, short=True))

    def _failed(self, attempt: Attempt, backend: Backend, failure: Failure, record: AttemptRecord) -> None:
        model = attempt.candidate.target.model
        verdict = self._story.failed(attempt, classify(failure), self._clock())
        if verdict.rule == Fault.UNREACHABLE:
            backend.mark_down(verdict)
        if verdict.should_compress and (window := as_window(verdict.window)):
            backend.sizes.learn_window(model, window, backend.describe(model).window)
        if verdict.reason is Reason.CONTEXT_OVERFLOW and verdict.prompt_tokens and self._exchange.keeps_to_window:
            backend.sizes.learn_scale(model, self._story.size_of(attempt.short), verdict.prompt_tokens)
        masked = replace(verdict, message=Mask.of(self._config).detail(verdict, self._exchange.body))
        note = DOUBT if verdict.rule == DOUBTED else ""
        self._failure = failure
        self._unreported = replace(record, status=failure.status, verdict=masked, note=note)

    async def _compress(self, step: Compress) -> None:
        shortener, began = self._shortener, self._clock()
        assert shortener
        self._trace.compressed = shortener.engine  # a heartbeat may send the headers meanwhile
        if is_shorter := await shortener.shorten(step):
            self._trace.actions.append(Action.COMPRESS)
        self._trace.compressed = ""
        self._story.compressed(shortener.size if is_shorter else None)
        self._story.excuse(self._clock() - began)

    def _count(self, attempt: Attempt) -> None:
        trace = self._trace
        if action := self._action(attempt):
            trace.actions.append(action)
        trace.backend, trace.model = attempt.candidate.target
        trace.attempt_count += 1
        trace.compressed = self._shortener.engine if attempt.short and self._shortener else ""
        self._previous = attempt

    def _action(self, attempt: Attempt) -> Action | None:
        """What kind of recovery this attempt is, if any."""
        previous, candidate = self._previous, attempt.candidate
        if self._exchange.has_sent:
            return Action.RESUME
        if candidate.fallback and (previous is None or previous.candidate.route != candidate.route):
            return Action.FALLBACK
        if previous is None or (self._story.latest and self._story.latest.should_compress and attempt.short):
            return None
        if previous.candidate.target != candidate.target:
            return Action.NEXT_TARGET
        return Action.LOWER_MAX_TOKENS if attempt.max_tokens != previous.max_tokens else Action.RETRY

    def _report(self, step: Step) -> None:
        if self._unreported:
            names = {Wait: "wait", Compress: Action.COMPRESS, GiveUp: "give_up"}
            then = (self._action(step) or Action.COMPRESS) if isinstance(step, Attempt) else names[type(step)]
            self._observer.attempt_ended(self._trace, replace(self._unreported, then=then))
            self._unreported = None
