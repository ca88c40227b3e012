"""The loop of one request: ask the policy for a step, perform it, and take what came of it into the state.

A request has at most one slot, on the backend of its present step. While the policy keeps to that target, it lasts
from the queue, through any preparation, to the end of the attempt. Only `Queue` and `Wait` take a slot that may have to
wait: the policy gives the other steps only for a candidate that is not full.
"""

import contextlib
import random
from collections.abc import AsyncGenerator, Callable
from dataclasses import replace

from app.compression.compressor import Compressor
from app.compression.summariser import cache_of
from app.core.context import RequestContext, Target
from app.core.masking import Mask
from app.core.records import Action, Observer, RequestRecord
from app.core.waiting import Interruptible, off_loop, wait_for_any
from app.fleet.admission import Slot
from app.fleet.backend import Backend
from app.fleet.fleet import Fleet
from app.fleet.learning import Learner, is_crowded
from app.fleet.observations import Observations
from app.policy.next_step import edits_for, next_step
from app.policy.state import RecoveryState
from app.policy.steps import (
    Accept,
    Answered,
    AttemptPlan,
    Compress,
    Compressed,
    Evict,
    Evicted,
    Failed,
    GiveUp,
    Preparation,
    Prepare,
    Prepared,
    Queue,
    Queued,
    Send,
    StepResult,
    Wait,
    Waited,
)
from app.policy.transitions import after
from app.policy.verdicts import KEY_WITHDRAWN, judged
from app.recovery.attempt_log import AttemptLog
from app.recovery.candidates import Candidates
from app.recovery.reconfiguring import after_edit, resolved_again
from app.recovery.sending import Sending, stage_context
from app.rewrite import fingerprint
from app.rewrite.edits import ApplySettings, LimitOutput
from app.rewrite.repairs.table import Repair
from app.scheduling.candidate import Candidate
from app.scheduling.fair_queue import MAX_WAITING, Claim
from app.upstream.attempt import Attempt, AttemptFailed
from classifier import Failure, Fault, UpstreamError, Verdict, verdict_on
from classifier.rules.memory import POOL_IS_FULL
from engines.chat.answer import Answer, Delta, Relayed
from engines.chat.request import Request

TIMER_SLACK = 0.002  # seconds, as timers are coarser than the clock
QUEUE_IS_FULL = Failure(body="too many requests are waiting in failwise", fault=Fault.QUEUE_FULL)

CompressorFor = Callable[[RequestContext], Compressor | None]


class GaveUp(Exception):
    """No target answered. The verdict's words are the backend's, and must go through `mask`."""

    def __init__(self, verdict: Verdict, failure: Failure | None, mask: Mask) -> None:
        super().__init__(verdict.reason)
        self.verdict = verdict
        self.failure = failure
        self.mask = mask


class Runner:
    def __init__(
        self,
        fleet: Fleet,
        observer: Observer,
        context: RequestContext,
        record: RequestRecord,
        compressor_for: CompressorFor,
    ) -> None:
        self.context = context  # replaced after an edit of the config, and never during a step
        self.record = record
        self.target: Target | None = None  # of the latest attempt, or of the answer
        self.answer: Answer | Relayed | None = None
        self._fleet = fleet
        self._clock = fleet.clock
        self._log = AttemptLog(observer, record, fleet.clock)
        self._compressor_for = compressor_for
        self._compressor = compressor_for(context)
        conversation = context.conversation and fingerprint.digest(context.conversation, context.route.name)
        self._observations = Observations(fleet.store, fleet.backends, conversation)
        self._candidates = Candidates(context.request, self._observations)
        self._learner = Learner(context.request, self._observations)
        self._slot: Slot | None = None
        self._masked: dict[tuple[str, int], str] = {}  # backends' messages often come again. By the fleet's version
        self._last_failure = fleet.clock()

    async def outputs(self) -> AsyncGenerator[list[Delta]]:
        """Gives a streaming client's deltas as they come. Afterwards `answer` is set. Raises GaveUp."""
        result: StepResult | Answered | None = None
        async with contextlib.AsyncExitStack() as stack:
            await self._enter(stack)
            state = await self._first_state()
            while not isinstance(result, Answered):
                state = await self._up_to_date(after(state, result) if result else state, result)
                candidates = self._candidates.ranked(self.context, state, self._slot)
                step = next_step(state, candidates, self._clock())
                self._log.decided(step, state, candidates)
                if not isinstance(step, Send):
                    result = await self._perform(step, state)
                    continue
                sending = await self._start(step, state)
                if isinstance(sending, Failed):
                    result = sending
                    continue
                try:
                    async with contextlib.aclosing(sending.attempt.outputs()) as outputs:
                        async for deltas in outputs:
                            yield deltas
                finally:
                    self._leave()
                    self._log.tokens = sending.settle()
                result = await self._concluded(sending)
        self.target = result.plan.candidate.target
        self.record.mended = result.mended
        self.record.actions += [Action.MEND] * len(result.mended)
        if result.unsent:
            yield result.unsent
        self.answer = result.answer

    async def whole_answer(self) -> Answer | Relayed:
        """For a request that does not stream."""
        async for _ in self.outputs():
            raise AssertionError("output came for a request that does not stream")
        assert self.answer
        return self.answer

    async def _enter(self, stack: contextlib.AsyncExitStack) -> None:
        keys = self._fleet.keys
        caller = self.context.caller
        arrived = self._clock()
        stack.enter_context(self._fleet.serving(self))
        if caller.name and not self.context.is_task:
            if keys.would_wait(caller, behind=MAX_WAITING):  # so that one key cannot take up all of limits.max_requests
                raise GaveUp(verdict_on(Fault.QUEUE_FULL), None, self.context.mask)
            if keys.would_wait(caller):
                self.record.begin("key_limit")
            await stack.enter_async_context(keys.place(caller))
            self._log.seconds_queued += self._clock() - arrived
        stack.callback(self._log.close)
        stack.callback(self._leave)

    async def _first_state(self) -> RecoveryState:
        while self.context.version != self._fleet.version:
            await self._resolve_again()
        context = self.context
        state = RecoveryState(
            context.request.estimated_tokens,
            context.config.retry,
            arrived=self._clock(),
            asked_output=ApplySettings(context.route.settings).apply(context.request).asked_output,
            overflow_to_fallback=context.route.overflow_to_fallback,
            jitter=random.random(),
            may_compress=self._compressor is not None,
        )
        await self._observations.refresh(context.route.reachable)
        earlier = self._compressor and await self._compressor.reuse(
            lambda: self._observations.best_window(context.route)
        )
        return after(state, earlier) if earlier else state

    async def _up_to_date(self, state: RecoveryState, latest: StepResult | None) -> RecoveryState:
        """It does not wait after its last check of the version, so the next step is chosen by the latest config."""
        is_stale = isinstance(latest, Waited | Queued | Compressed)  # others may have learned something meanwhile
        while True:
            if self.context.version != self._fleet.version:
                old = self.context.config
                await self._resolve_again()
                state = after_edit(state, old, self.context)
                is_stale = True
            if is_stale:
                await self._observations.refresh(self.context.route.reachable)
            await self._candidates.try_repairs(self.context, state)
            if self.context.version == self._fleet.version:
                return state

    async def _resolve_again(self) -> None:
        old = self.context
        if not (context := await resolved_again(self._fleet, old)):
            raise GaveUp(KEY_WITHDRAWN, None, old.mask | self._fleet.mask)
        self.context = context
        self._observations.backends = self._fleet.backends
        self.record.route = context.route.name
        if context.config is not old.config:
            self._compressor = self._compressor_for(context)

    async def _perform(
        self, step: Prepare | Queue | Wait | Compress | Evict | Accept | GiveUp, state: RecoveryState
    ) -> StepResult | Answered:
        match step:
            case Prepare() | Queue():
                return await self._get_ready(step, state)
            case Wait():
                return await self._wait(step, state)
            case Compress():
                return await self._compress(step, state)
            case Evict():
                return await self._evict(step.candidate)
            case Accept():
                return step.answered
            case GiveUp():
                self.record.mended = ()
                raise GaveUp(step.verdict, step.failure, self.context.mask)

    async def _start(self, step: Send, state: RecoveryState) -> Sending | Failed:
        plan = step.plan
        backend = self._backend(step.plan)
        slot = self._take_slot(step.plan, state)
        assert slot.is_running
        rendered = await self._candidates.render(step.edits)
        began = self._clock()
        reservation = None
        if backend.config.paid:
            try:
                reservation = await self._fleet.spending.reserve(
                    backend.name,
                    backend.config.paid.daily_tokens,
                    rendered.request,
                    backend.stats[plan.candidate.target.model].most_output,
                )
            except UpstreamError as capped:
                self._starting(plan, rendered.repairs, state, began)
                return await self._failed_unsent(plan, state, capped.failure)
            if limit := reservation.output_limit:
                plan = plan._replace(max_tokens=limit)
                try:
                    rendered = await self._candidates.render((LimitOutput(limit), *step.edits))
                except BaseException:  # such as a hang-up, before anything was sent
                    reservation.settle(0)
                    raise
        self._starting(step.plan, rendered.repairs, state, began)
        attempt = Attempt(
            backend,
            plan.candidate.target.model,
            rendered.request,
            stage_context(self.context, state, plan, backend, rendered.request),
            self.context.config.timeouts,
        )
        slot.wait = attempt.watchdog
        attempt.watchdog.on_first_output = lambda: slot.queue.note_output(slot)
        self.record.mended = attempt.mended
        return Sending(plan=plan, state=state, rendered=rendered, slot=slot, reservation=reservation, attempt=attempt)

    async def _concluded(self, sending: Sending) -> Answered | Failed:
        plan = sending.plan
        state = sending.state
        result = sending.attempt.result
        assert result
        if isinstance(result, AttemptFailed):
            return await self._attempt_failed(sending, result)
        self._log.answered()
        if result.has_rescued_call:
            self._log.remedied(Action.RESCUE_CALL)
        if isinstance(result.answer, Answer) and not state.delivered.to_continue:
            watchdog = sending.attempt.watchdog
            timing = watchdog.elapsed, watchdog.first_output
            self._learner.timed(plan.candidate, sending.slot, result.answer, timing, self._candidates.opening)
            self._learner.cached(plan.candidate.target, result.answer, self.context, sending.rendered.request)
        self._learner.answered(plan, state, result.answer, sending.rendered.repairs)
        if plan.compressed and state.compressed_history and self._compressor:
            await self._compressor.confirm(state.compressed_history, state.token_ratio(plan.candidate))
        return sending.for_the_client(result)

    async def _attempt_failed(self, sending: Sending, result: AttemptFailed) -> Failed:
        plan = sending.plan
        backend = self._backend(sending.plan)
        verdict = result.verdict
        backend.has_filled_a_pool |= verdict.rule == POOL_IS_FULL
        kept = result.best_effort
        if verdict.fault is Fault.WINDOW_FULL and kept and isinstance(kept.answer, Answer):  # its usage has the counts
            verdict = replace(
                verdict,
                prompt_tokens=kept.answer.tokens("prompt_tokens"),
                window=sending.rendered.request.window or backend.window(plan.candidate.target.model),
            )
        failed = Failed(
            plan,
            verdict,
            self._clock(),
            failure=result.failure,
            delivered=result.delivered,
            output_seconds=result.output_seconds,
            cannot_continue=result.cannot_continue,
            crowded=is_crowded(backend, sending.slot),
            correction=sending.correction(*result.complaint) if result.complaint else None,
            best_effort=sending.for_the_client(kept) if kept else None,
        )
        return await self._failed(failed, sending.state, sending.slot, sending.rendered.request, sending.attempt.said)

    async def _failed_unsent(self, plan: AttemptPlan, state: RecoveryState, failure: Failure) -> Failed:
        slot = self._slot
        self._leave()
        failed = Failed(plan, self._backend(plan).classify(failure), self._clock(), failure=failure)
        sent = await self._candidates.render(edits_for(state, plan))
        return await self._failed(failed, state, slot, sent.request)

    async def _failed(
        self, failed: Failed, state: RecoveryState, slot: Slot | None, sent: Request, said: str = ""
    ) -> Failed:
        """Judges a failure, learns from it, and records it with no text of the conversation."""
        plan = failed.plan
        message = (failed.verdict.message, self._fleet.version)
        self._last_failure = failed.now
        failed = await off_loop(sent.estimated_tokens, judged, state, failed, sent)
        self._learner.failed(failed, state, slot)
        if message not in self._masked:
            # An edit during the attempt may have brought a key that the context does not know yet.
            mask = self.context.mask | self._fleet.mask
            private = [self.context.request.body, sent.body, said]
            self._masked[message] = await off_loop(
                self.context.request.estimated_tokens, mask.detail, failed.verdict, private
            )
        masked = replace(failed.verdict, message=self._masked[message])
        self._log.failed(
            failed.failure.status if failed.failure else None, masked, state.tokens(plan.candidate, plan.compressed)
        )
        return failed

    def _starting(self, plan: AttemptPlan, repairs: tuple[Repair, ...], state: RecoveryState, began: float) -> None:
        self.target = plan.candidate.target
        self._log.starting(self.context, plan, repairs, state, began)
        self._learner.starting(self.target, self._log.seconds_queued)

    async def _get_ready(self, step: Prepare | Queue, state: RecoveryState) -> StepResult:
        """A failure here counts as an attempt, though the request itself was never sent."""
        plan = step.plan
        began = self._clock()
        try:
            if (
                isinstance(step, Queue)
                and step.may_be_refused
                and self._backend(plan).queue.refuses(self.context.caller.id)
            ):
                raise UpstreamError(QUEUE_IS_FULL)
            slot = self._take_slot(plan, state)
            slot.wait = Interruptible()
            with slot.wait:
                if isinstance(step, Prepare):
                    return Prepared(step, await self._prepare(step, slot))
                signals = [slot.admitted, self._fleet.changed, *(each.queue.changed for each in self._backends())]
                timed_out = not slot.is_running and not await wait_for_any(signals, step.next_round_in)
                self._log.seconds_queued += self._clock() - began
                return Queued(self._clock() - began, ends_round=timed_out)
        except UpstreamError as error:
            failure = error.failure
        self._starting(plan, (), state, began)
        return await self._failed_unsent(plan, state, failure)

    async def _prepare(self, step: Prepare, slot: Slot) -> float | None:
        backend = self._backend(step.plan)
        model = step.plan.candidate.target.model
        timeout = self.context.config.timeouts.output
        began = self._clock()
        match step.what:
            case Preparation.PROBE:
                await backend.probe_unless_done_since(self._last_failure)
                if backend.problem and backend.problem.fault is Fault.UNREACHABLE:
                    raise UpstreamError.by(Fault.UNREACHABLE, backend.problem.message)
            case Preparation.LOAD:
                await backend.load(model, timeout)
                if slot.needs_load:
                    backend.stats[model].note_load(self._clock() - began)
                    slot.needs_load = False
            case Preparation.GROW:
                assert step.window
                await backend.grow(model, step.window, timeout)
                slot.needs_load = False
            case Preparation.MEASURE:
                return await backend.measure(model, (await self._candidates.render(step.edits)).request, timeout)
        return None

    async def _wait(self, step: Wait, state: RecoveryState) -> Waited:
        """A backend of the route that comes back starts the next round at once.

        Other news only has the policy asked again.
        """
        if step.keeps_place_for:
            self._take_slot(step.keeps_place_for, state)
        else:
            self._leave()
        down = [backend for backend in self._backends() if not backend.up]
        began = self._clock()
        signals = [self._fleet.changed, *(backend.came_up for backend in self._backends())]
        was_woken = await wait_for_any(signals, step.seconds + TIMER_SLACK)
        return Waited(self._clock() - began, ends_round=not was_woken or any(backend.up for backend in down))

    async def _compress(self, step: Compress, state: RecoveryState) -> Compressed:
        assert self._compressor
        self._leave()  # the summary may need that slot
        began = self._clock()
        cache = cache_of(self.context, self._observations)
        self.record.compressed = self._compressor.engine  # a heartbeat may send the headers meanwhile
        try:
            history = await self._compressor.compress(step.budget, state.compressed_history, cache)
        finally:
            self.record.compressed = ""
        if history:
            self._log.remedied(Action.COMPRESS)
        return Compressed(history, self._clock() - began)

    async def _evict(self, candidate: Candidate) -> Evicted:
        target = candidate.target
        backend = self._observations.backends[target.backend]
        if made_room := await backend.evict_idle(lambda: self._fleet.models_wanted(target.backend)):
            self._observations.lift_memory_limit(target)
            self._log.remedied(Action.EVICT)
        return Evicted(candidate, made_room)

    def _backend(self, plan: AttemptPlan) -> Backend:
        return self._observations.backends[plan.candidate.target.backend]

    def _backends(self) -> set[Backend]:
        return {self._observations.backends[target.backend] for target in self.context.route.reachable}

    def _take_slot(self, plan: AttemptPlan, state: RecoveryState) -> Slot:
        candidate = plan.candidate
        context = self.context
        if not (self._slot and candidate.has_place):
            self._leave()
            claim = Claim(
                model=candidate.target.model,
                tokens=candidate.demand,
                arrived=state.arrived,
                seconds=candidate.estimate.load + candidate.estimate.seconds,
                key=context.caller.id,
                program=context.caller.program,
                takes_a_slot=context.request.takes_a_slot,
                conversation=context.conversation,
                is_half_answered=state.delivered.started,
                weight=context.caller.weight,
            )
            self._slot = Slot(self._backend(plan).queue, claim)
            self._slot.queue.enter(self._slot)
        return self._slot

    def _leave(self) -> None:
        if self._slot:
            self._slot.queue.leave(self._slot)
            self._slot = None
