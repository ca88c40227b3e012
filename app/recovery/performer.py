"""Performs one step of a request, and says what came of it. All of recovery's I/O is here, and no decision.

A request has at most one slot, on the backend of its present step. While the policy keeps to that target, it lasts
from the queue, through any preparation, to the end of the attempt. Only `Queue` and `Wait` take a slot that may have to
wait: the policy gives the other steps only for a candidate that is not full.
"""

import contextlib
from collections.abc import AsyncGenerator
from dataclasses import replace

from app.accounts.spending import Reservation
from app.compression.compressor import Compressor
from app.compression.summariser import cache_of
from app.core.context import RequestContext
from app.core.records import Action, Tokens
from app.core.waiting import Interruptible, wait_for_any
from app.fleet.admission import Slot
from app.fleet.backend import Backend
from app.fleet.fleet import Fleet
from app.fleet.observations import Observations
from app.policy.overflow import reconcile_verdict
from app.policy.state import RecoveryState
from app.policy.steps import (
    Answered,
    AttemptPlan,
    Compress,
    Compressed,
    Evict,
    Evicted,
    Failed,
    Preparation,
    Prepare,
    Prepared,
    Queue,
    Queued,
    RepairNoted,
    RepairStep,
    StepResult,
    Wait,
    Waited,
)
from app.recovery.diagnosis import diagnose, for_the_client, with_counts
from app.recovery.explanation import shortening
from app.recovery.forms import Forms
from app.recovery.learning import Learner, is_crowded
from app.recovery.metering import tokens_billed, tokens_used
from app.recovery.reporter import Reporter
from app.rewrite import fingerprint
from app.scheduling.fair_queue import Claim
from app.upstream.attempt import AttemptFailed, attempt
from app.upstream.output import AttemptCompleted
from app.upstream.payload import UpstreamRequest
from app.upstream.watchdog import Watchdog
from classifier import Cause, Failure, Fault, UpstreamError
from engines.chat.answer import Answer, Delta
from engines.chat.request import largest_limit

SUSPECT_COUNT = 0.5  # of the estimate
TIMER_SLACK = 0.002  # seconds, as timers are coarser than the clock
QUEUE_IS_FULL = Failure(body="too many requests are waiting in failwise", fault=Fault.QUEUE_FULL)


class Performer:
    def __init__(
        self, fleet: Fleet, reporter: Reporter, context: RequestContext, compressor: Compressor | None
    ) -> None:
        """The runner replaces `context` and `compressor` after an edit of the config, and never during a step."""
        self.context, self.compressor = context, compressor
        conversation = context.conversation and fingerprint.digest(context.conversation, context.route.name)
        self.seen = Observations(fleet.store, fleet.backends, conversation)
        self.forms = Forms(context.request)
        self.slot: Slot | None = None
        self._fleet, self._reporter, self._clock = fleet, reporter, fleet.clock
        self._learner = Learner(context.request, self.seen)

    async def send(self, offer: AttemptPlan, state: RecoveryState) -> AsyncGenerator[list[Delta] | Answered | Failed]:
        """Gives the client's output as it comes, and last of all the outcome."""
        slot = self._take_slot(offer, state)
        assert slot.is_running
        self._starting(offer, state, self._clock())
        prompt = state.tokens(offer.candidate, offer.short)
        try:
            reservation = await self._reserve(offer, state)
        except UpstreamError as capped:
            self._leave()
            yield self._failed(offer, state, AttemptFailed(capped.failure, state.delivered), None)
            return
        if reservation and reservation.output_limit:
            offer = replace(offer, max_tokens=reservation.output_limit)
        slot.wait = watchdog = Watchdog(self.context.config.timeouts)
        watchdog.start()
        ending, streamed = None, 0
        try:
            async with contextlib.aclosing(attempt(self._backend(offer), self._dispatch(offer, state), watchdog)) as it:
                while isinstance(output := await anext(it), list):
                    streamed += len(output)
                    yield output
                ending = output
        finally:
            watchdog.stop()
            self._leave()
            self._account(ending, tokens_used(ending, prompt, streamed), reservation)
        if isinstance(output, AttemptCompleted):
            if isinstance(output.answer, Answer) and not state.delivered.text:
                times = watchdog.elapsed, watchdog.first_output
                self._learner.timed(offer.candidate, slot, output.answer, *times, self.forms.opening[0])
                self._learner.cached(
                    offer.candidate.target, output.answer, self.context, lambda: self.forms.of(offer, state)
                )
            yield await self._answered(offer, state, output)
        else:
            yield self._failed(offer, state, output, slot)

    async def perform(
        self, step: Prepare | Queue | Wait | Compress | RepairStep | Evict, state: RecoveryState
    ) -> StepResult:
        match step:
            case Prepare() | Queue():
                return await self._get_ready(step, state)
            case Wait():
                return await self._wait(step, state)
            case Compress():
                return await self._compress(step, state)
            case RepairStep():
                self._reporter.remedied()
                return RepairNoted(step)
            case Evict():
                return await self._evict(step)

    def close(self) -> None:
        self._leave()

    async def _reserve(self, offer: AttemptPlan, state: RecoveryState) -> Reservation | None:
        backend, request = self._backend(offer), self.forms.of(offer, state)
        if not backend.config.paid:
            return None
        prompt = round(max(request.total_size, state.size_of(offer.short)))
        answers = request.choices_asked if request.generates else 0
        limit = offer.max_tokens or largest_limit(request.body)
        return await self._fleet.spending.reserve(
            backend.name, backend.config.paid.daily_tokens, prompt, answers, limit
        )

    def _account(
        self, ending: AttemptCompleted | AttemptFailed | None, tokens: Tokens, reservation: Reservation | None
    ) -> None:
        self._reporter.used(tokens)
        if reservation:
            reservation.settle(tokens_billed(ending, tokens, reservation.tokens))

    def _leave(self) -> None:
        if self.slot:
            self.slot.queue.leave(self.slot)
            self.slot = None

    def _backend(self, offer: AttemptPlan) -> Backend:
        return self.seen.backends[offer.candidate.target.backend]

    def _take_slot(self, offer: AttemptPlan, state: RecoveryState) -> Slot:
        if not (self.slot and offer.candidate.has_place):
            self._leave()
            queue, candidate, context = self._backend(offer).queue, offer.candidate, self.context
            seconds = candidate.estimate.load + candidate.estimate.seconds
            claim = Claim(
                candidate.target.model,
                candidate.demand,
                state.arrived,
                seconds,
                context.caller.id,
                context.conversation,
                state.delivered.started,
                context.caller.weight,
            )
            self.slot = Slot(queue, claim)
            queue.enter(self.slot)
        return self.slot

    def _dispatch(self, offer: AttemptPlan, state: RecoveryState) -> UpstreamRequest:
        backend, model = self._backend(offer), offer.candidate.target.model
        return UpstreamRequest(
            self.forms.of(offer, state),
            model,
            backend.engine,
            backend.describe(model),
            offer.max_tokens,
            state.delivered,
            self.context.config.stream.resume,
            offer.candidate.continuable,
            holds_all=self.context.route.hold and not state.delivered.text,
            window=backend.window(model),
        )

    def _starting(self, offer: AttemptPlan, state: RecoveryState, began: float) -> None:
        self._reporter.starting(offer, state, began)
        if offer.short:
            record = self._reporter.record
            record.shortening = shortening(self.context, state, reused=Action.COMPRESS not in record.actions)
        self._learner.starting(offer.candidate.target, self._reporter.seconds_queued)

    async def _answered(self, offer: AttemptPlan, state: RecoveryState, whole: AttemptCompleted) -> Answered:
        self._reporter.answered()
        answer, candidate, short = whole.answer, offer.candidate, state.short if offer.short else None
        counted = answer.tokens("prompt_tokens") if isinstance(answer, Answer) else None
        may_be_cut = self._backend(offer).cuts_silently(candidate.target.model)
        if may_be_cut and (counted or 0) < SUSPECT_COUNT * state.tokens(candidate, offer.short):
            counted = None  # it may be the count of what was left, and would teach us that the whole fits
        self._learner.answered(candidate.target, short.size if short else state.size, counted)
        self._learner.repairs_worked(candidate.fixes, {target: its.fixes for target, its in state.targets.items()})
        if short and self.compressor:
            await self.compressor.confirm(short, state.token_ratio(candidate))
        if whole.has_rescued_call:
            self._reporter.remedied(Action.RESCUE_CALL)
        return for_the_client(offer, state, whole)

    def _failed(self, offer: AttemptPlan, state: RecoveryState, broke: AttemptFailed, slot: Slot | None) -> Failed:
        backend, target, size = self._backend(offer), offer.candidate.target, state.size_of(offer.short)
        found = with_counts(backend.classify(broke.failure), broke, backend.window(target.model))
        verdict = reconcile_verdict(state, offer, found, broke.had_output)
        diagnosis = diagnose(verdict, broke, self.forms.of(offer, state), state.of(offer.candidate).verdict)
        if diagnosis.impossible:
            self._learner.cannot_serve(target, diagnosis.impossible)
        elif not diagnosis.cure:
            self._learner.failed(target, size, verdict)
        if slot and verdict.cause is Cause.MEMORY_CEILING:
            self._learner.ran_out_of_memory(target, size, slot, refused=not broke.had_output)
        # An edit during the attempt may have brought a key that the context does not know yet.
        mask = self.context.mask | self._fleet.mask
        # The backend also saw what failwise added: a summary, and the answer so far.
        added = [self.forms.of(offer, state).body, state.delivered.text, state.delivered.reasoning]
        private = [self.context.request.body, added, broke.said]
        masked = replace(verdict, message=mask.detail(verdict, private))
        self._reporter.failed(broke.failure.status, masked, state.tokens(offer.candidate, offer.short))
        crowded = slot is not None and is_crowded(self._backend(offer), slot)
        return Failed(
            offer,
            found,
            self._clock(),
            broke.failure,
            broke.delivered,
            broke.had_output,
            broke.cannot_continue,
            crowded,
            for_the_client(offer, state, broke.usable) if broke.usable else None,
            diagnosis.cure,
            diagnosis.is_unexplained,
        )

    async def _get_ready(self, step: Prepare | Queue, state: RecoveryState) -> StepResult:
        """A failure here counts as an attempt, though the request itself was never sent."""
        offer, began = step.offer, self._clock()
        try:
            if (
                isinstance(step, Queue)
                and step.may_be_refused
                and self._backend(offer).queue.refuses(self.context.caller.id)
            ):
                raise UpstreamError(QUEUE_IS_FULL)
            slot = self._take_slot(offer, state)
            slot.wait = Interruptible()
            with slot.wait:
                if isinstance(step, Prepare):
                    return Prepared(step, await self._prepare(step, state))
                timed_out = not slot.is_running and not await self._wait_for_news(slot, step.next_round_in)
                self._reporter.queued(self._clock() - began)
                return Queued(self._clock() - began, ends_round=timed_out)
        except UpstreamError as broken:
            failure = broken.failure
        slot_left = self.slot
        self._leave()
        self._starting(offer, state, began)
        return self._failed(offer, state, AttemptFailed(failure, state.delivered), slot_left)

    async def _wait_for_news(self, slot: Slot, seconds: float | None) -> bool:
        queues = {self.seen.backends[target.backend].queue for target in self.context.route.reachable}
        return await wait_for_any([slot.admitted, self._fleet.changed, *(queue.changed for queue in queues)], seconds)

    async def _prepare(self, step: Prepare, state: RecoveryState) -> float | None:
        backend, model = self._backend(step.offer), step.offer.candidate.target.model
        timeout = self.context.config.timeouts.output
        match step.what:
            case Preparation.PROBE:
                await backend.probe()
                if backend.problem and backend.problem.rule == Fault.UNREACHABLE:
                    raise UpstreamError.by(Fault.UNREACHABLE, backend.problem.message)
            case Preparation.LOAD:
                began = self._clock()
                await backend.load(model, timeout)
                if self.slot and self.slot.needs_load:
                    backend.performance.note_load(model, self._clock() - began)
                    self.slot.needs_load = False
            case Preparation.MEASURE:
                return await backend.measure(model, self.forms.of(step.offer, state), timeout)
        return None

    async def _wait(self, step: Wait, state: RecoveryState) -> Waited:
        """It ends early only when a backend of the route comes back."""
        if step.keeps_place_for:
            self._take_slot(step.keeps_place_for, state)
        else:
            self._leave()
        backends = {self.seen.backends[target.backend] for target in self.context.route.reachable}
        await wait_for_any([backend.came_up for backend in backends], step.seconds + TIMER_SLACK)
        return Waited()

    async def _compress(self, step: Compress, state: RecoveryState) -> Compressed:
        assert self.compressor
        self._leave()  # the summary may need that slot
        record, began = self._reporter.record, self._clock()
        record.compressed = self.compressor.engine  # a heartbeat may send the headers meanwhile
        try:
            short = await self.compressor.compress(step.room, state.short, cache_of(self.context, self.seen))
        finally:
            record.compressed = ""
        if short:
            self._reporter.remedied(Action.COMPRESS)
        return Compressed(short, self._clock() - began)

    async def _evict(self, step: Evict) -> Evicted:
        target = step.candidate.target
        backend = self.seen.backends[target.backend]
        if made_room := await backend.evict_idle(lambda: self._fleet.models_wanted(target.backend)):
            self.seen.lift_memory_limit(target)
            self._reporter.remedied(Action.EVICT)
        return Evicted(step.candidate, made_room)
