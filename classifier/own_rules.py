"""An operator's own rules, which are asked before the built-in ones.

The first rule whose tests all hold decides. Its text is plain, and is sought in the backend's words and codes once they
are out of their envelopes. Text that the error only repeats does not count, or a prompt could choose its own verdict.
"""

import unicodedata
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass

from classifier.echo import without_echoes
from classifier.envelope import Contents
from classifier.verdict import Cause, Reason

# The causes that an error can have. The others describe an answer, so only a guard gives them.
REASON_OF = {
    Cause.MEMORY_CEILING: Reason.OVERLOADED,
    Cause.MODEL_LOADING: Reason.OVERLOADED,
    Cause.BUSY: Reason.OVERLOADED,
    Cause.OUTPUT_BUDGET: Reason.CONTEXT_OVERFLOW,
    Cause.ROLE_ORDER: Reason.FORMAT_ERROR,
}


@dataclass(frozen=True, slots=True)
class OwnRule:
    name: str
    reason: Reason
    _: KW_ONLY
    cause: Cause | None = None
    status: int | None = None
    contains: str | None = None
    vague = False


def first_match(rules: Iterable[OwnRule], statuses: tuple[int | None, ...], contents: Contents) -> OwnRule | None:
    """The statuses are the reply's and the one that its body states, which is all that an error in a stream has."""
    for rule in rules:
        if rule.status in (None, *statuses) and (rule.contains is None or _is_said(rule.contains, contents)):
            return rule
    return None


def _is_said(phrase: str, contents: Contents) -> bool:
    """A phrase may run into an echo, as a pasted "model 'big' is wedged" does, but may not lie inside one."""
    sought = _plain(phrase)
    unquoted = _plain(without_echoes(phrase))
    holders = (_plain(without_echoes(part)) for part in contents.prose if sought in _plain(part))
    return any(sought in _plain(code) for code in contents.codes) or any(
        sought in own or (any(map(str.isalnum, unquoted)) and unquoted in own) for own in holders
    )


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
