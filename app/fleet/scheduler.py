"""Which target of a model goes first. Pure."""

from collections.abc import Callable, Sequence

from app.recovery.state import Candidate

BUSIER_BY = 3


def ranked(candidates: Sequence[Candidate], seems_too_small: Callable[[Candidate], bool]) -> list[Candidate]:
    """In the config's order where nothing else tells them apart. None is ever left out."""

    def fitness(candidate: Candidate) -> tuple[bool, ...]:
        return (
            not candidate.up,
            candidate.aside,
            seems_too_small(candidate),
            candidate.walled,
            not candidate.holds_cache,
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
