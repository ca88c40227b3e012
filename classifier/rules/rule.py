"""What a rule is made of. The tests run its examples, and the manual's table repeats its reason."""

from dataclasses import KW_ONLY, dataclass

from classifier.evidence import Test
from classifier.verdict import Cause, Reason

CONSTRUCTED = "constructed"  # no source shows that a server says this


@dataclass(frozen=True, slots=True)
class Example:
    """An error without its envelope. Where a report gave no status, a plausible one is filled in."""

    status: int | None
    message: str
    source: str  # its grade (captured, read in source, reported) and where it is from
    code: str | None = None


@dataclass(frozen=True, slots=True)
class Rule:
    name: str  # shown to users
    reason: Reason
    cause: Cause | None = None
    _: KW_ONLY
    why: str
    holds: Test
    catches: Example  # this rule decides it, and no earlier one
    near_miss: Example  # it looks alike, and must get another verdict
    vague: bool = False
