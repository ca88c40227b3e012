"""The form of a request that one attempt sends. Pure."""

from collections.abc import Iterable
from dataclasses import replace

from app.core.candidate import Fix
from app.core.request import Request
from app.core.settings import Settings
from app.recovery.flaws import resampled
from app.recovery.repairs.table import Repaired, repaired
from app.recovery.state import RecoveryState
from app.recovery.steps import Offer
from engines.inference.base import section


class Forms:
    """For one request. Every step looks at every target, and repairs can be slow, so their results are kept."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self.opening = request.opening
        self._repaired: dict[tuple[tuple[Fix, ...], bool, Settings | None], Repaired] = {}

    def with_fixes(self, state: RecoveryState, settings: Settings | None, fixes: Iterable[Fix]) -> Repaired:
        """Of the whole history."""
        key = tuple(dict.fromkeys(fixes)), bool(state.delivered.text), settings
        if key not in self._repaired:
            self._repaired[key] = repaired(_to_be_continued(self._request.under(settings), state), key[0])
        return self._repaired[key]

    def of(self, offer: Offer, state: RecoveryState) -> Request:
        if offer.short and state.short:
            short = _to_be_continued(self._request.with_messages(state.short.messages), state)
            request = repaired(short.under(offer.candidate.settings), offer.candidate.fixes).request
        else:
            request = self.with_fixes(state, offer.candidate.settings, offer.candidate.fixes).request
        if offer.candidate.is_paid and request.generates and request.body.get("stream"):
            options = {**section(request.body, "stream_options"), "include_usage": True}
            asking = replace(request, body={**request.body, "stream_options": options})
            request = repaired(asking, offer.candidate.fixes).request
        return resampled(request, state, offer.candidate)


def _to_be_continued(request: Request, state: RecoveryState) -> Request:
    return replace(request, prefills=True) if state.delivered.text else request
