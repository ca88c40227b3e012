"""The figures of each path to the boxes, side by side, and the targets that they decide."""

from dataclasses import dataclass, field

from bench.processes import MIB
from bench.report import Target, table
from bench.workloads import WORKLOADS, Cost, ratio

DIRECT, OURS = "direct", "failwise"
MOST_IDLE_MIB = 100
CPU_TARGETS = {"litellm": ("a fifth of LiteLLM's", 5), "portkey": ("below Portkey's", 1)}
READY_PEER, READY_RATIO = "litellm", 5


@dataclass
class Figures:
    ready: float | None = None  # seconds from its start to its first whole answer
    idle: int | None = None  # bytes, just after that answer
    costs: dict[str, Cost] = field(default_factory=dict)


def show(paths: dict[str, Figures]) -> None:
    latency = ["Median ms", "p99 ms", "Added median", "Added p99", "Median / direct"]
    rows = (_row(load, name, paths) for load in WORKLOADS for name in paths)
    table(["Workload", "Path", "Whole", "CPU ms", "CPU / failwise", *latency], rows)
    table(
        ["Proxy", "Idle MiB", "Ready s"],
        (
            [name, f"{each.idle / MIB:.0f}", f"{each.ready:.2f}" if each.ready else ""]
            for name, each in paths.items()
            if each.idle
        ),
    )


def _row(load: str, name: str, paths: dict[str, Figures]) -> list[object]:
    cost, direct, ours = (paths[each].costs[load] for each in (name, DIRECT, OURS))
    times = [_ms(cost.median), _ms(cost.p99)]
    if cost.cpu is None:
        return [load, name, cost.whole, "", "", *times, "", "", ""]
    cpu = [_ms(cost.cpu), f"{ratio(cost.cpu, ours.cpu or 0):.1f}x"]
    added = [_ms(cost.median - direct.median), _ms(cost.p99 - direct.p99), f"{cost.median / direct.median:.2f}x"]
    return [load, name, cost.whole, *cpu, *times, *added]


def _ms(seconds: float) -> str:
    return f"{seconds * 1000:.2f}"


def targets(paths: dict[str, Figures]) -> list[Target]:
    ours, found = paths[OURS], []
    for peer, (wording, least) in CPU_TARGETS.items():
        for load in WORKLOADS:
            theirs = paths[peer].costs[load].cpu if peer in paths else None
            found.append(_against(f"CPU on {load}: {wording}", peer, theirs, ours.costs[load].cpu, least))
    ready = paths.get(READY_PEER, Figures()).ready
    found.append(_against("Ready in a fifth of LiteLLM's time", READY_PEER, ready, ours.ready, READY_RATIO))
    assert ours.idle
    idle = ours.idle / MIB
    return [*found, Target(f"Under {MOST_IDLE_MIB} MiB idle", f"{idle:.0f} MiB", idle < MOST_IDLE_MIB)]


def _against(name: str, peer: str, theirs: float | None, ours: float | None, least: float) -> Target:
    if theirs is None or ours is None:
        return Target(name, f"needs --start-peer {peer}=...", None)
    return Target(name, f"theirs is {ratio(theirs, ours):.1f}x", ratio(theirs, ours) > least)
