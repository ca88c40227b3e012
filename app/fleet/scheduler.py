"""Which target of a model goes first. Pure."""

from collections.abc import Callable, Sequence

from app.core.candidate import Candidate

BUSIER_BY = 3  # requests
CHEAP_PREFILL = 500  # tokens: a cache this small is not worth waiting for
NEARLY = 0.95  # a prompt this close to a memory limit meets it too


def meets_memory_limit(limit: int | None, size: float) -> bool:
    return limit is not None and size >= NEARLY * limit


def ranked(
    candidates: Sequence[Candidate], size: float, short_size: float, seems_too_small: Callable[[Candidate], bool]
) -> list[Candidate]:
    """In the config's order where nothing else tells them apart. None is ever left out."""
    if len(candidates) < 2:
        return list(candidates)

    def fitness(candidate: Candidate) -> tuple[bool, ...]:
        is_cramped = seems_too_small(candidate)
        return (
            not candidate.up,
            candidate.set_aside,
            is_cramped,
            meets_memory_limit(candidate.memory_limit, short_size if is_cramped else size),
            not _has_affinity(candidate, size),
            candidate.full,
        )

    classes = [fitness(candidate) for candidate in candidates]
    least: dict[tuple[bool, ...], int] = {}
    for kind, candidate in zip(classes, candidates, strict=True):
        least[kind] = min(least.get(kind, candidate.load), candidate.load)
    order = [
        (kind, candidate.load >= least[kind] + BUSIER_BY) for kind, candidate in zip(classes, candidates, strict=True)
    ]
    return [candidates[i] for i in sorted(range(len(candidates)), key=order.__getitem__)]


def _has_affinity(candidate: Candidate, size: float) -> bool:
    """A conversation has one turn under way at a time. Several are a batch, which must not pile up on one box."""
    if not (turn := candidate.last_turn):
        return False
    is_worth_a_wait = not candidate.serves_conversation and (turn.size > CHEAP_PREFILL or size > turn.size)
    return is_worth_a_wait or (candidate.load < BUSIER_BY and not candidate.full)
