"""Logs each notice when it comes, and again when it goes."""

import logging

from app.core.logs import log
from app.diagnostics.advice import Advice, Checks
from app.diagnostics.troubles import Troubles
from app.fleet.fleet import Fleet


class NoticeLog:
    def __init__(self, fleet: Fleet, troubles: Troubles) -> None:
        self._fleet = fleet
        self._troubles = troubles
        self._told: dict[tuple[str, str, str | None], Advice] = {}

    async def update(self) -> None:
        fleet = self._fleet
        closed = await fleet.spending.closed(fleet.config)
        # A cloud can list thousands of models, and a listed one has no notice of its own until it fails.
        failing = (name for each in self._troubles.holding() for name in each.routes)
        routes = list(filter(None, map(fleet.routes().for_client, dict.fromkeys([*fleet.config.models, *failing]))))
        notices = Checks(fleet, routes, closed).all(self._troubles, {})
        now = {(each.kind, each.subject, each.cause): each for each in notices}
        for key, each in self._told.items():
            if key not in now and each.kind != "down":  # the fleet logs "backend up"
                log("notice gone", kind=each.kind, subject=each.subject, cause=each.cause)
        for key, each in now.items():
            if key not in self._told:
                self._tell(each)
        self._told = now

    def _tell(self, advice: Advice) -> None:
        if advice.kind == "down" and (problem := self._fleet.backends[advice.subject].problem):
            event = "backend down"
            fields = {
                "backend": advice.subject,
                "reason": problem.reason,
                "detail": self._fleet.mask.words(problem.message),
            }
        else:
            event = "notice"
            fields = {"kind": advice.kind, "subject": advice.subject, "detail": advice.title}
        log(event, logging.WARNING, trace=False, **fields, cause=advice.cause, cure=advice.cure)
