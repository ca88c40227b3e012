"""The loop of one request: ask the policy for a step, perform it, and take what came of it into the state."""

import random
from collections.abc import AsyncGenerator, Callable
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace

from app.accounts.keys import after_edit
from app.compression.compressor import Compressor
from app.core.context import RequestContext, Route, under
from app.core.masking import Mask
from app.core.records import Observer, RequestRecord
from app.fleet.fleet import Fleet
from app.policy.next_step import next_step
from app.policy.state import RecoveryState
from app.policy.steps import (
    Accept,
    Answered,
    Compressed,
    GiveUp,
    Queued,
    Recalled,
    Reconfigured,
    Resume,
    Send,
    StepResult,
    Waited,
)
from app.policy.transitions import after
from app.recovery.candidates import best_window, candidates
from app.recovery.performer import Performer
from app.recovery.reporter import Reporter
from classifier import Failure, Fault, Reason, Verdict
from engines.chat.answer import Answer, Delta, Relayed

CompressorFor = Callable[[RequestContext], Compressor | None]
KEY_WITHDRAWN = Verdict(Reason.AUTH, rule="key-withdrawn")


class GaveUp(Exception):
    """No target answered. The verdict's words are the backend's, and must go through `mask`."""

    def __init__(self, verdict: Verdict, failure: Failure | None, mask: Mask) -> None:
        super().__init__(verdict.reason)
        self.verdict, self.failure, self.mask = verdict, failure, mask


class Runner:
    def __init__(
        self,
        fleet: Fleet,
        observer: Observer,
        context: RequestContext,
        record: RequestRecord,
        compressor_for: CompressorFor,
    ) -> None:
        self._fleet, self._version, self._compressor_for = fleet, context.version, compressor_for
        self._reporter = Reporter(observer, record, fleet.clock)
        self._performer = Performer(fleet, self._reporter, context, compressor_for(context))

    async def outputs(self) -> AsyncGenerator[list[Delta] | Answer | Relayed]:
        """A streaming client's pieces as they come, and last the whole answer. Raises GaveUp."""
        performer, limits, arrived = self._performer, self._fleet.key_limits, self._fleet.clock()
        outcome: list[Delta] | Answered | StepResult
        if limits.refuses(performer.context.caller):
            raise GaveUp(Verdict(Reason.OVERLOADED, rule=Fault.QUEUE_FULL), None, performer.context.mask)
        async with AsyncExitStack() as stack:
            stack.enter_context(self._fleet.serving(self._reporter.record))
            if performer.context.caller.max_concurrency:
                self._reporter.record.begin("key_limit")
                await stack.enter_async_context(limits.place(performer.context.caller))
                self._reporter.queued(self._fleet.clock() - arrived)
            stack.callback(self._reporter.close)
            stack.callback(performer.close)
            state = await self._first_state()
            while True:
                while self._version != self._fleet.version:
                    state = await self._resolved_again(state)
                targets = candidates(performer.context, state, performer.seen, performer.slot, performer.forms)
                step = next_step(state, targets, self._fleet.clock())
                self._reporter.decided(step, state, targets)
                if isinstance(step, GiveUp):
                    raise GaveUp(step.verdict, step.failure, performer.context.mask)
                if isinstance(step, Accept):
                    outcome = step.answered
                elif isinstance(step, Send | Resume):
                    async with aclosing(performer.send(step.offer, state)) as sending:
                        while isinstance(outcome := await anext(sending), list):
                            yield outcome
                else:
                    outcome = await performer.perform(step, state)
                if isinstance(outcome, Answered):
                    break
                state = after(state, outcome)
                if isinstance(outcome, Waited | Queued | Compressed):  # others may have learned something meanwhile
                    await performer.seen.refresh(performer.context.route.reachable)
        if outcome.unsent:
            yield outcome.unsent
        yield outcome.answer

    async def answer(self) -> Answer | Relayed:
        """For a request that does not stream."""
        [answer] = [output async for output in self.outputs()]
        assert not isinstance(answer, list)
        return answer

    async def _first_state(self) -> RecoveryState:
        context, seen, compressor = self._performer.context, self._performer.seen, self._performer.compressor
        state = RecoveryState(
            context.request.size,
            context.config.retry,
            self._fleet.clock(),
            under(context.request, context.route.settings).asked_output,
            context.route.overflow_to_fallback,
            random.random(),
            may_compress=compressor is not None,
        )
        while self._version != self._fleet.version:
            state = await self._resolved_again(state)
        context, compressor = self._performer.context, self._performer.compressor
        await seen.refresh(context.route.reachable)
        short = compressor and await compressor.recall(best_window(context.route, seen))
        return after(state, Recalled(short)) if short else state

    async def _resolved_again(self, state: RecoveryState) -> RecoveryState:
        """The name is read as it was at first, against the config and the backends as they are now."""
        fleet, performer, old = self._fleet, self._performer, self._performer.context
        lookup = old.lookup
        route = await fleet.resolve(lookup)
        while (caller := after_edit(lookup.caller, fleet.config)) != lookup.caller:  # resolving may wait
            lookup = replace(lookup, caller=caller)
            route = await fleet.resolve(lookup)
        self._version, config, is_edited = fleet.version, fleet.config, fleet.config is not old.config
        if route is None and (lookup.caller.models, lookup.caller.may_pay) != (old.caller.models, old.caller.may_pay):
            raise GaveUp(KEY_WITHDRAWN, None, old.mask | fleet.mask)
        if not is_edited and lookup == old.lookup and (route is None or route.name != old.route.name):
            route = old.route  # a box that is restarting may list nothing for a moment
        route = route or Route(old.route.name, ())
        performer.context = context = replace(
            old, lookup=lookup, route=route, config=config, mask=old.mask | fleet.mask
        )
        performer.seen.backends, self._reporter.record.route = fleet.backends, route.name
        if is_edited:
            performer.compressor = self._compressor_for(context)
            edited = frozenset(name for name, its in old.config.backends.items() if config.backends.get(name) != its)
            edit = Reconfigured(config.retry, route.overflow_to_fallback, performer.compressor is not None, edited)
            state = after(state, edit)
        await performer.seen.refresh(route.reachable)
        return state
