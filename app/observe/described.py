"""A request as /status shows it. The shape is public, and stored."""

import time
from dataclasses import asdict
from datetime import UTC, datetime
from itertools import zip_longest

from app.core.context import Caller
from app.core.records import AttemptRecord, RequestRecord
from app.diagnostics.cures import FREE_MEMORY
from app.observe.history import RETRYING, RUNNING, RequestSummary
from classifier import Cause, Verdict
from engines.chat.json import Json

ATTEMPTS_AT_EACH_END = 10


def rounded(figure: float | None) -> float | None:
    return None if figure is None else round(figure, 3)


def as_seen_by(caller: Caller, request: Json) -> Json:
    """That a target was passed over for memory would tell the size of another's prompt."""
    renamed = {} if caller.is_admin else {"memory": "set_aside"}
    return request | {"skipped": [each | {"why": renamed.get(each["why"], each["why"])} for each in request["skipped"]]}


def describe_request(seen: RequestSummary) -> Json:
    record = seen.record
    attempts = seen.record.attempts
    seconds = time.monotonic() - record.began if seen.outcome in (RETRYING, RUNNING) else record.seconds
    if len(attempts) > 2 * ATTEMPTS_AT_EACH_END:
        attempts = attempts[:ATTEMPTS_AT_EACH_END] + attempts[-ATTEMPTS_AT_EACH_END:]
    return {
        "id": record.id,
        "time": datetime.fromtimestamp(seen.arrived, UTC).isoformat(timespec="milliseconds"),
        "path": record.path,
        "key": record.caller.name or None,
        "model": record.route or None,
        "outcome": seen.outcome,
        "status": record.status or None,
        "reason": record.reason or None,
        "seconds": round(seconds, 3),
        "first_output": rounded(record.first_output),
        "task": record.task or None,
        "message": record.message or None,
        "prefix_changes": list(record.prefix_changes),
        "shortening": asdict(record.shortening) if record.shortening and record.compressed else None,
        "skipped": [{"target": target, "why": why} for target, why in record.skipped.items()],
        "timeline": _timeline(record, seconds),
        "actions": list(dict.fromkeys(record.actions)),
        "compressed": record.compressed or None,
        "repaired": list(record.repaired),
        "mended": list(record.mended),
        "attempts": [_attempt(attempt) for attempt in attempts],
    }


def _timeline(record: RequestRecord, seconds: float) -> list[Json]:
    """Spans that were not kept are one, called `omitted`."""
    spans = record.phases
    return [
        {"start": round(span.start, 3), "seconds": round((after.start if after else seconds) - span.start, 3)}
        | (
            {"doing": "omitted", "target": None, "attempt": None}
            if after and after.number > span.number + 1
            else {"doing": span.doing, "target": span.target or None, "attempt": span.attempt}
        )
        for span, after in zip_longest(spans, spans[1:])
    ]


def _attempt(attempt: AttemptRecord) -> Json:
    verdict = attempt.verdict
    lasted = verdict and verdict.cause is Cause.MEMORY_CEILING and attempt.then == "give_up"
    return {
        "number": attempt.number,
        "backend": attempt.backend,
        "model": attempt.model,
        "seconds": round(attempt.seconds, 3),
        "chosen": attempt.chosen or None,
        "queued": round(attempt.queued, 3),
        "result": attempt.result,
        "status": attempt.status,
        "verdict": verdict and describe_verdict(verdict, verdict.message),  # masked when it was recorded
        "then": attempt.then or None,
        "note": attempt.note or (FREE_MEMORY if lasted else None),
    }


def describe_verdict(verdict: Verdict, detail: str) -> Json:
    return {"reason": verdict.reason, "cause": verdict.cause, "rule": verdict.rule, "detail": detail}
