"""What a soak saw, and whether that is good enough."""

from collections import Counter
from dataclasses import dataclass

from bench.answers import Outcome
from bench.processes import MIB
from bench.report import Target, table

SLOTS = "Slots held"
MOST_GROWTH = 0.05
MOST_FAILED = 0.01  # faults can strike every box in turn, but a proxy that only fails must not pass


@dataclass(frozen=True)
class Findings:
    samples: list[dict[str, float]]  # one after each round, of which there is an even number
    outcomes: Counter[tuple[str, Outcome]]
    sent: int
    counted: int
    edits: int
    misjudged_edits: int
    tracebacks: int
    faults: dict[str, int]
    cores: float

    def total(self, outcome: Outcome) -> int:
        return sum(number for (_, each), number in self.outcomes.items() if each is outcome)


def sample(memory: int, sockets: int, tasks: int, slots: int = 0) -> dict[str, float]:
    return {"Memory (MiB)": round(memory / MIB, 1), "Sockets and files": sockets, "Tasks": tasks, SLOTS: slots}


def show(found: Findings) -> None:
    table(["Round", *found.samples[0]], ([number, *each.values()] for number, each in enumerate(found.samples, 1)))
    rows = [
        [kind, *(found.outcomes[kind, each] for each in Outcome)] for kind in sorted({k for k, _ in found.outcomes})
    ]
    table(["Requests", *Outcome], [*rows, ["all", *map(found.total, Outcome)]])
    print("Faults:", ", ".join(f"{name} {number}" for name, number in sorted(found.faults.items())))
    print(f"failwise used {found.cores:.2f} of a core under load.\n")


def targets(found: Findings) -> list[Target]:
    middle, last = found.samples[len(found.samples) // 2 - 1], found.samples[-1]
    whole, failed = found.total(Outcome.WHOLE), found.total(Outcome.FAILED)
    never = {
        "No answer is broken": found.total(Outcome.BROKEN),
        "No answer goes to the wrong client": found.total(Outcome.MISDELIVERED),
        f"None of {found.edits} config edits is wrongly taken or refused": found.misjudged_edits,
        "No slot is held at rest": sum(each[SLOTS] for each in found.samples),
        "No traceback is logged": found.tracebacks,
    }
    return [
        *(_growth(name, middle[name], last[name]) for name in last if name != SLOTS),
        Target("failwise_requests_total adds up", f"{found.counted} of {found.sent}", found.counted == found.sent),
        Target(
            f"Under {MOST_FAILED:.0%} fail", f"{failed} failed, {whole} whole", failed < MOST_FAILED * (whole + failed)
        ),
        *(Target(name, str(number), number == 0) for name, number in never.items()),
    ]


def _growth(name: str, before: float, after: float) -> Target:
    target = f"{name}: under {MOST_GROWTH:.0%} more over the last half"
    if not before:
        return Target(target, "no reading", False)
    growth = after / before - 1
    return Target(target, f"{growth:+.1%} ({before:g} to {after:g})", growth < MOST_GROWTH)
