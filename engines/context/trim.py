"""Making a history fit without a model: the cheapest loss first, the oldest turn first, and no further than it must go.

`plan` decides everything but the prose of the digest. The trim engine fills that with excerpts.
"""

import asyncio
from dataclasses import KW_ONLY, dataclass, field
from math import ceil

from engines.chat.labels import label_of, labelled, unlabelled
from engines.chat.messages import Message, calls_of, parts_of, text_of, text_part
from engines.chat.roles import OPENING
from engines.chat.size import BYTES_PER_TOKEN
from engines.context.contract import Digest, Job
from engines.context.cuts import (
    Loss,
    Reduction,
    cut_arguments,
    cut_text,
    drop_media,
    drop_reasoning,
    fair_share,
    head,
    size_of,
    stub_result,
)
from engines.context.digest import digest_message, excerpts, is_digest, is_filler, record
from engines.context.identifiers import Ledger, identifiers
from engines.context.units import Standing, Unit, assembled, in_marked_order, protected, split

OLD_LOSSES: tuple[Loss, ...] = (drop_reasoning, drop_media, stub_result, cut_arguments)
LAST_LOSSES: tuple[Loss, ...] = (drop_reasoning, drop_media, cut_arguments, cut_text)

# Shares of the room that the protected parts leave.
STUB_SHARE = 0.25  # the identifiers in one stub
LISTING_SHARE = 0.45  # the identifiers in the digest
PROSE_SHARE = 0.15  # the prose of the digest, which also gets whatever is left over
SQUEEZED_SHARE = 1 / 3  # the whole digest, beside a giant newest unit
PROSE_RATIO = 0.2  # of the turns that the prose stands for
_EMPTY_DIGEST = text_part(text_of(digest_message("", "")))


class TrimEngine:
    name = "trim"

    async def compress(self, messages: list[Message], job: Job) -> list[Message]:
        """A history within the budget; or the protected parts alone, even if they are over it."""
        return await asyncio.to_thread(_trimmed, messages, job)


def _trimmed(messages: list[Message], job: Job) -> list[Message]:
    draft = plan(messages, job)
    if draft.folded:
        job.report(Digest.TRIM)
    return draft.finish(excerpts(draft.folded, draft.prose_size))


@dataclass(frozen=True, slots=True)
class Plan:
    """A history that fits once it has at most `prose_size` bytes of prose about the `folded` messages."""

    history: list[Message]
    _: KW_ONLY
    folded: list[Message] = field(default_factory=list)  # as the client sent them; an earlier digest may be among them
    prose_size: int = 0
    listing: str = ""
    place: int | None = None  # of the message that holds the digest

    def finish(self, prose: str) -> list[Message]:
        if self.place is None:
            return self.history
        digest = digest_message(head(prose, self.prose_size), self.listing)
        holder = self.history[self.place]
        if isinstance(holder["content"], list):
            parts = [text_part(text_of(digest)) if part == _EMPTY_DIGEST else part for part in holder["content"]]
            digest = {**holder, "content": parts}
        return [*self.history[: self.place], digest, *self.history[self.place + 1 :]]


def plan(messages: list[Message], job: Job) -> Plan:
    """Linear work without I/O, in steps that each hold the GIL briefly: run it in a thread."""
    ordered = in_marked_order(messages)
    if job.count(ordered) <= job.budget:
        return Plan(ordered)
    smallest = protected(messages)
    if job.count(smallest) >= job.budget:
        return Plan(smallest)
    result = _Draft(split(messages), job).shortened()
    return result if job.count(result.history) <= job.budget else Plan(smallest)


class _Draft:
    """A history on its way down to the budget. `excess` is how many tokens it still has too many."""

    def __init__(self, units: list[Unit], job: Job) -> None:
        self.units = units
        self.job = job
        self.ledger = Ledger()
        for unit in units:
            unit.tokens = job.count(unit.messages)
        self.room = job.budget - sum(unit.tokens for unit in self._with(Standing.PROTECTED))
        self.excess = self._measured_excess()
        self.frame = job.count([digest_message("", ""), {"role": "user", "content": OPENING}])

    def shortened(self) -> Plan:
        old = self._with(Standing.OLD)
        for loss in OLD_LOSSES:
            for unit in old:
                for i in range(len(unit.messages)):
                    if self.excess > 0:
                        self._apply(loss, unit, i, self.excess, self._bytes(self.room * STUB_SHARE))
        if self._measured_excess() > 0:
            self._fold_oldest(old)
            self._squeeze_the_rest()
        return self._plan()

    def _apply(self, loss: Loss, unit: Unit, i: int, excess: int, listing_limit: int) -> int:
        """Returns the tokens that it saved."""
        message = unit.messages[i]
        tool = calls_of(unit.messages[0])[i - 1]["function"]["name"] if i else ""
        cut = Reduction(ceil(excess / self.job.token_ratio * BYTES_PER_TOKEN) + 1, tool, listing_limit)
        label = label_of(message)  # no cut may take it, or the text would pass for the user's
        shorter = labelled(loss(unlabelled(message), cut), label) if label else loss(message, cut)
        saved = 0 if shorter is message else max(self.job.count([message]) - self.job.count([shorter]), 0)
        if saved:
            unit.messages[i] = shorter
            unit.tokens -= saved
            self.excess -= saved
        return saved

    def _fold_oldest(self, old: list[Unit]) -> None:
        # An earlier digest always goes into the new one, so that there is never more than one. Fillers go too.
        starts = (unit.original[0] for unit in old)
        due = max((i for i, start in enumerate(starts) if is_digest(start) or is_filler(start)), default=0)
        folded = 0
        for i, unit in enumerate(old):
            if i > due and self.excess + self._digest_tokens(folded, LISTING_SHARE + PROSE_SHARE) <= 0:
                return
            folded += unit.tokens
            self._fold(unit)

    def _fold(self, unit: Unit) -> None:
        unit.standing = Standing.FOLDED
        self.excess -= unit.tokens
        for message in unit.original:
            record(self.ledger, message)

    def _squeeze_the_rest(self) -> None:
        """Cuts the largest messages of the first and the newest unit, and folds those units if that is too little."""
        last = self._with(Standing.LAST_TO_GO)
        places = [(unit, i, self.job.count([message])) for unit in last for i, message in enumerate(unit.messages)]
        excess = self._measured_excess()
        has_giant_result = any(i and tokens > self.room * SQUEEZED_SHARE for _, i, tokens in places)
        if excess <= 0 and not has_giant_result:
            return
        folded = sum(unit.tokens for unit in self._with(Standing.FOLDED))
        if folded and self.room > 2 * self.frame:
            excess += self._digest_tokens(folded, SQUEEZED_SHARE)
        sizes = [tokens for _, _, tokens in places]
        cap = fair_share(sizes, sum(sizes) - excess)
        for unit, i, tokens in places:
            for loss in LAST_LOSSES:
                if tokens > cap:
                    tokens -= self._apply(loss, unit, i, tokens - cap, listing_limit=0)
        for unit in sorted(last, key=lambda unit: -unit.tokens):
            if self._measured_excess() > 0:
                self._fold(unit)

    def _plan(self) -> Plan:
        history = assembled(self.units, digest_message("", ""))
        holders = (i for i, each in enumerate(history) if each["role"] == "user" and _EMPTY_DIGEST in parts_of(each))
        place = next(holders, None)
        spare = self.job.budget - self.job.count(history)
        if place is None or spare < 0:
            return Plan(assembled(self.units, None))
        size = self._bytes(spare)
        shown = {word for message in history for word in _identifiers_in(message)}
        listing = self.ledger.listing(size, without=shown)
        if size_of(listing) > self._bytes(self.room * LISTING_SHARE):
            rest = self._bytes(self.room * LISTING_SHARE), size - self._bytes(self.room * PROSE_SHARE)
            listing = self.ledger.listing(max(rest), without=shown)
        folded = [message for unit in self._with(Standing.FOLDED) for message in unit.original]
        return Plan(history, folded=folded, prose_size=size - size_of(listing), listing=listing, place=place)

    def _with(self, standing: Standing) -> list[Unit]:
        return [unit for unit in self.units if unit.standing is standing]

    def _measured_excess(self) -> int:
        """Exact, where `excess` is a running figure that knows nothing of merged neighbours."""
        return self.job.count(assembled(self.units, None)) - self.job.budget

    def _digest_tokens(self, folded: int, share: float) -> int:
        """What the digest of `folded` tokens should get, within this share of the room."""
        listing = min(self.ledger.size / BYTES_PER_TOKEN * self.job.token_ratio, self.room * LISTING_SHARE)
        prose = min(folded * PROSE_RATIO, self.room * PROSE_SHARE)
        return self.frame + ceil(min(listing + prose, self.room * share))

    def _bytes(self, tokens: float) -> int:
        return max(int(tokens / self.job.token_ratio * BYTES_PER_TOKEN) - 1, 0)


def _identifiers_in(message: Message) -> list[str]:
    texts = [text_of(message), *(call["function"]["arguments"] for call in calls_of(message))]
    return [word for text in texts for word in identifiers(text)]
