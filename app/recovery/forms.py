"""The form of a request that one attempt sends. Pure."""

from dataclasses import replace

from app.core.request import Request
from app.recovery.flaws import resampled
from app.recovery.repairs.table import repaired
from app.recovery.state import RecoveryState
from app.recovery.steps import Offer


def unrepaired(request: Request, state: RecoveryState, short: bool = False) -> Request:
    if short and state.short:
        request = request.with_messages(state.short.messages)
    return replace(request, prefills=True) if state.delivered.text else request


def form_for(request: Request, state: RecoveryState, offer: Offer) -> Request:
    mended = repaired(unrepaired(request, state, offer.short), offer.candidate.fixes).request
    return resampled(mended, state, offer.candidate)
