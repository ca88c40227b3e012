"""Carries a request that is under way across an edit of the config."""

from dataclasses import replace

from app.config import Config
from app.core.context import RequestContext, Route
from app.fleet.fleet import Fleet
from app.policy.state import RecoveryState
from app.policy.steps import Reconfigured
from app.policy.transitions import after


async def resolved_again(fleet: Fleet, old: RequestContext) -> RequestContext | None:
    """The name is read as it was at first, against the config and the backends as they are now.

    None where the request's key has lost its right to the model.
    """
    lookup = old.lookup
    route = await fleet.resolve(lookup)
    while (caller := fleet.keys.as_of_now(lookup.caller)) != lookup.caller:  # resolving may wait
        lookup = replace(lookup, caller=caller)
        route = await fleet.resolve(lookup)
    if route is None and (caller.models, caller.may_pay) != (old.caller.models, old.caller.may_pay):
        return None
    if fleet.config is old.config and lookup == old.lookup and (route is None or route.name != old.route.name):
        route = old.route  # a box that is restarting may list nothing for a moment
    route = route or Route(old.route.name, ())
    mask = old.mask | fleet.mask
    return replace(old, lookup=lookup, route=route, config=fleet.config, mask=mask, version=fleet.version)


def after_edit(state: RecoveryState, old: Config, context: RequestContext) -> RecoveryState:
    config = context.config
    if config is old:
        return state
    edited = frozenset(name for name, its in old.backends.items() if config.backends.get(name) != its)
    return after(state, Reconfigured(config.retry, context.route.overflow_to_fallback, context.compresses, edited))
