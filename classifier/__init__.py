"""A Failure goes in, a Verdict comes out. No I/O."""

from classifier.decide import MAX_BODY, classify, verdict_on
from classifier.own_rules import OwnRule
from classifier.verdict import Cause, Failure, Fault, Reason, UpstreamError, Verdict

__all__ = [
    "MAX_BODY",
    "Cause",
    "Failure",
    "Fault",
    "OwnRule",
    "Reason",
    "UpstreamError",
    "Verdict",
    "classify",
    "verdict_on",
]
