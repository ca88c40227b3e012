"""From a failure to its verdict: unwrap it, ask the rules, attach the numbers."""

from collections.abc import Iterable
from dataclasses import replace

from classifier import quantities
from classifier.cutting import CUT, ends_of
from classifier.echo import HIDDEN, without_output
from classifier.envelope import unwrap
from classifier.evidence import Evidence, gather
from classifier.own_rules import OwnRule, first_match
from classifier.rules import RULES
from classifier.verdict import Cause, Failure, Fault, Reason, Verdict

MAX_BODY = 64 * 1024
MAX_MESSAGE = 2000

FAULTS = {
    Fault.UNREACHABLE: (Reason.CONNECTION, None),
    Fault.DROPPED: (Reason.CONNECTION, None),
    Fault.GARBLED: (Reason.SERVER_ERROR, None),
    Fault.NO_OUTPUT: (Reason.TIMEOUT, None),
    Fault.SILENCE: (Reason.TIMEOUT, None),
    Fault.QUEUE_FULL: (Reason.OVERLOADED, Cause.BUSY),
    Fault.CAPPED: (Reason.BILLING, None),
    Fault.CAP_RESERVED: (Reason.OVERLOADED, Cause.BUSY),
    Fault.NO_SOCKETS: (Reason.OVERLOADED, Cause.BUSY),
    Fault.LOOP: (Reason.SERVER_ERROR, Cause.LOOP),
    Fault.GARBAGE: (Reason.SERVER_ERROR, Cause.GARBAGE),
    Fault.EMPTY: (Reason.SERVER_ERROR, Cause.EMPTY),
    Fault.BAD_CALL: (Reason.SERVER_ERROR, Cause.BAD_CALL),
    Fault.BAD_JSON: (Reason.SERVER_ERROR, Cause.BAD_JSON),
    Fault.WINDOW_FULL: (Reason.CONTEXT_OVERFLOW, None),
    Fault.PROMPT_CUT: (Reason.CONTEXT_OVERFLOW, None),
}


def verdict_on(fault: Fault, message: str = "") -> Verdict:
    return Verdict(*FAULTS[fault], rule=fault.value, fault=fault, message=message)


def classify(failure: Failure, own_rules: Iterable[OwnRule] = ()) -> Verdict:
    """Never raises, and reads only the first MAX_BODY of the body."""
    head = failure.body[:MAX_BODY]
    body = head if isinstance(head, str) else head.decode(errors="replace")
    if failure.fault is not None:
        return verdict_on(failure.fault, body[:MAX_MESSAGE])
    contents = unwrap(body, is_error=(failure.status or 0) >= 400)
    evidence = gather(failure.status, contents)
    own = first_match(own_rules, (failure.status, evidence.status), contents)
    rule = own or next(rule for rule in RULES if rule.holds(evidence))
    verdict = Verdict(
        rule.reason,
        rule.cause,
        rule=rule.name,
        is_operators=own is not None,
        message=_capped(contents.message),
        vague=rule.vague,
        wait=quantities.wait(failure.headers, evidence.text, evidence.fields),
    )
    return _with_amounts(verdict, evidence)


def _capped(message: str) -> str:
    """The words that introduce a model's output may be in the part that is cut, so the output goes first."""
    return message if len(message) <= MAX_MESSAGE else CUT.join(ends_of(without_output(message, HIDDEN), MAX_MESSAGE))


def _with_amounts(verdict: Verdict, evidence: Evidence) -> Verdict:
    """Only amounts in the unit that ran out: a rate limit's "limit 6000" must not be learned as a window."""
    if verdict.reason is Reason.CONTEXT_OVERFLOW:
        counts = evidence.tokens
        return replace(verdict, prompt_tokens=counts.prompt, window=counts.window, output_limit=counts.output_limit)
    if verdict.cause is Cause.MEMORY_CEILING or verdict.reason is Reason.PAYLOAD_TOO_LARGE:
        needed, limit = quantities.sizes(evidence.text, evidence.fields)
        return replace(verdict, needed_bytes=needed, limit_bytes=limit)
    return verdict
