"""A Failure goes in, a Verdict comes out. No I/O."""

from classifier.verdict import Cause, Failure, Fault, Reason, Verdict

__all__ = ["Cause", "Failure", "Fault", "Reason", "Verdict"]
