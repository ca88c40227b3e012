"""The form of a request that one attempt sends. Pure."""

from collections.abc import Iterable
from dataclasses import replace

from app.core.context import Settings, under
from app.policy.flaws import resampled
from app.policy.state import RecoveryState
from app.policy.steps import AttemptPlan
from app.rewrite.repairs.table import Repair, Repaired, repaired
from engines.chat.json import section
from engines.chat.request import Request


class Forms:
    """For one request. Every step looks at every target, and repairs can be slow, so their results are kept."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self.opening = request.opening
        self._repaired: dict[tuple[tuple[Repair, ...], bool, Settings | None], Repaired] = {}

    def with_fixes(self, state: RecoveryState, settings: Settings | None, fixes: Iterable[Repair]) -> Repaired:
        """Of the whole history."""
        key = tuple(dict.fromkeys(fixes)), bool(state.delivered.text), settings
        if key not in self._repaired:
            self._repaired[key] = repaired(_to_be_continued(under(self._request, settings), state), key[0])
        return self._repaired[key]

    def of(self, offer: AttemptPlan, state: RecoveryState) -> Request:
        if offer.short and state.short:
            short = _to_be_continued(self._request.with_messages(state.short.messages), state)
            request = repaired(under(short, offer.candidate.settings), offer.candidate.fixes).request
        else:
            request = self.with_fixes(state, offer.candidate.settings, offer.candidate.fixes).request
        if offer.candidate.is_paid and request.generates and request.body.get("stream"):
            options = {**section(request.body, "stream_options"), "include_usage": True}
            asking = replace(request, body={**request.body, "stream_options": options})
            request = repaired(asking, offer.candidate.fixes).request
        return resampled(request, state, offer.candidate)


def _to_be_continued(request: Request, state: RecoveryState) -> Request:
    return replace(request, prefills=True) if state.delivered.text else request
