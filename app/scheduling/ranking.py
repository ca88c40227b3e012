"""Which target of a model goes first, and why. Pure, and linear in the targets but for one sort.

Being up, being in working order, having room and having memory come first. Among targets that are alike in those:

- `fastest` takes the one that should finish soonest: the work ahead, a load, the uncached prompt and the answer.
- `ordered` takes the one with the conversation's cache, then one with no queue, then the first that is not much busier.
  That also decides between targets that should finish together.

A target that has not been measured is taken to be faster than the best known, where a wrong guess would cost little.
Speed never moves a prompt to a remote backend: it is not explored, and it passes no target that is listed before it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from app.scheduling.candidate import Candidate, Estimate
from app.scheduling.speeds import Speeds, seconds_for

BUSIER_BY = 3  # requests
CHEAP_PREFILL = 500  # tokens: a cache this small is not worth waiting for
NEARLY = 0.95  # a prompt this close to a memory limit meets it too

# With nothing measured, a mid-sized model on a Mac.
USUAL = Speeds(prefill=500, decode=30, load=15, output=200)
OPTIMISM = 2.0
CHEAP_TRIAL = 20  # seconds, at the best known speed or the usual one
# Estimates this close do not differ.
ALIKE = 1.05
ALIKE_SECONDS = 0.1

Fitness = tuple[bool, ...]
UNFIT = ("is draining", "is down", "is set aside", "seems too small", "is short of memory")


@dataclass(frozen=True, slots=True)
class Workload:
    prompt: Callable[[Candidate], float]  # in estimated tokens, in the form that this target would get
    size: float  # of the whole prompt
    most_output: int | None
    seems_too_small: Callable[[Candidate], bool]


def meets_memory_limit(limit: int | None, size: float) -> bool:
    return limit is not None and size >= NEARLY * limit


def ranked(candidates: Sequence[Candidate], work: Workload, by_speed: bool) -> list[Candidate]:
    """Each with its estimate. In the config's order where nothing tells them apart, and none is ever left out."""
    candidates = _without_stale_speeds(candidates)
    best = _best_known(candidates)
    estimated = [replace(each, estimate=_estimate(each, work, best)) for each in candidates]
    if len(estimated) < 2:
        return [replace(each, why="the only target") for each in estimated]
    fitness = [_fitness(each, work) for each in estimated]
    by_order = _by_order(estimated, fitness, work.size)
    by_finish = _by_finish(estimated, fitness) if by_speed else by_order
    order = sorted(range(len(estimated)), key=lambda i: (fitness[i], by_finish[i], by_order[i]))
    first, second = order[:2]
    why = _why_fitter(estimated[second], fitness[first], fitness[second])
    why = why or (_why_sooner if by_speed else _why_earlier)(estimated[first], estimated[second], work.size)
    return [replace(estimated[i], why=why if i == first else "next in line") for i in order]


def _without_stale_speeds(candidates: Sequence[Candidate]) -> Sequence[Candidate]:
    """After a night with no traffic all are stale, and then they are still the best guide."""
    if not any(each.speeds.decode and not each.speeds_are_stale for each in candidates):
        return candidates
    return [replace(each, speeds=each.speeds.unmeasured()) if each.speeds_are_stale else each for each in candidates]


def _fitness(candidate: Candidate, work: Workload) -> Fitness:
    is_cramped = work.seems_too_small(candidate)
    lacks_memory = meets_memory_limit(candidate.memory_limit, work.prompt(candidate))
    return candidate.is_draining, not candidate.up, candidate.is_ejected, is_cramped, lacks_memory


def _best_known(candidates: Sequence[Candidate]) -> Speeds:
    known = [each.speeds for each in candidates if not each.is_remote]
    loads = [each.load for each in known if each.load]
    outputs = [each.output for each in known if each.output]
    return Speeds(
        prefill=max((each.prefill for each in known if each.prefill), default=None),
        decode=max((each.decode for each in known if each.decode), default=None),
        load=min(loads, default=USUAL.load),
        output=sum(outputs) / len(outputs) if outputs else USUAL.output,
    )


def _estimate(candidate: Candidate, work: Workload, best: Speeds) -> Estimate:
    own = candidate.speeds
    size = work.prompt(candidate)
    uncached = (size - min(size, _cached(candidate, size))) * candidate.usual_ratio
    output = min(best.output or 1, work.most_output or float("inf"))
    speeds = _filled(own, best)
    seconds = seconds_for(speeds, uncached, output)
    # By the known speed alone, nothing would be cheap beside a very slow box, and no other would ever be tried.
    is_cheap = min(seconds, seconds_for(USUAL, uncached, output)) <= CHEAP_TRIAL
    is_trial = not own.decode and bool(best.decode) and not candidate.is_remote and is_cheap
    load = 0 if candidate.is_loaded else speeds.load or 0
    wait = candidate.ahead * (1 if candidate.full else own.sharing)
    finish = wait + load + seconds / (OPTIMISM if is_trial else 1)
    return Estimate(wait=wait, load=load, seconds=seconds, finish=finish, uncached=uncached, speeds=speeds)


def _cached(candidate: Candidate, size: float) -> float:
    turn = candidate.last_turn
    return max(candidate.cached_opening, turn.size if turn else 0) if candidate.is_loaded else 0


def _filled(own: Speeds, best: Speeds) -> Speeds:
    """A box that is slow to write is likely to be slow to read."""
    assert USUAL.prefill and USUAL.decode
    like = best if best.prefill and best.decode else USUAL
    assert like.prefill and like.decode
    decode = own.decode or best.decode or USUAL.decode
    prefill = own.prefill or like.prefill * decode / like.decode
    return replace(own, prefill=prefill, decode=decode, load=own.load or best.load)


def _by_finish(candidates: Sequence[Candidate], fitness: Sequence[Fitness]) -> list[tuple[float, ...]]:
    soonest: dict[Fitness, float] = {}
    latest: dict[Fitness, float] = {}
    finishes = []
    for kind, candidate in zip(fitness, candidates, strict=True):
        finish = max(candidate.estimate.finish, latest.get(kind, 0) if candidate.is_remote else 0)
        soonest[kind] = min(soonest.get(kind, finish), finish)
        latest[kind] = max(latest.get(kind, 0), finish)
        finishes.append(finish)
    return [
        (0 if finish <= ALIKE * soonest[kind] + ALIKE_SECONDS else finish, each.is_remote)
        for kind, each, finish in zip(fitness, candidates, finishes, strict=True)
    ]


def _by_order(candidates: Sequence[Candidate], fitness: Sequence[Fitness], size: float) -> list[tuple[float, ...]]:
    kinds = [(its, not _has_affinity(each, size), each.full) for its, each in zip(fitness, candidates, strict=True)]
    least: dict[object, int] = {}
    for kind, candidate in zip(kinds, candidates, strict=True):
        least[kind] = min(least.get(kind, candidate.load), candidate.load)
    return [(*kind[1:], each.load >= least[kind] + BUSIER_BY) for kind, each in zip(kinds, candidates, strict=True)]


def _has_affinity(candidate: Candidate, size: float) -> bool:
    """A conversation has one turn under way at a time. Several are a batch, which must not pile up on one box."""
    if not (turn := candidate.last_turn):
        return False
    is_worth_a_wait = not candidate.serves_conversation and (turn.size > CHEAP_PREFILL or size > turn.size)
    return is_worth_a_wait or (candidate.load < BUSIER_BY and not candidate.full)


def _why_fitter(other: Candidate, ours: Fitness, theirs: Fitness) -> str:
    return next((f"{other.target.backend} {why}" for why, a, b in zip(UNFIT, ours, theirs, strict=True) if b > a), "")


def _why_sooner(chosen: Candidate, other: Candidate, size: float) -> str:
    """By the largest part of the difference."""
    ours = chosen.estimate
    theirs = other.estimate
    if theirs.finish <= ALIKE * ours.finish + ALIKE_SECONDS:
        return _why_earlier(chosen, other, size)
    by_cache = seconds_for(theirs.speeds, theirs.uncached - ours.uncached, 0)
    gains = {
        "less work ahead": theirs.wait - ours.wait,
        "the model is loaded": theirs.load - ours.load,
        "holds the cache": by_cache,
        "faster": theirs.seconds - ours.seconds - by_cache,
        "not yet measured": ours.wait + ours.load + ours.seconds - ours.finish,
    }
    return max(gains, key=gains.__getitem__)


def _why_earlier(chosen: Candidate, other: Candidate, size: float) -> str:
    if _has_affinity(chosen, size):
        return "holds the cache"
    return "less work ahead" if other.full > chosen.full or other.load >= chosen.load + BUSIER_BY else "listed first"
