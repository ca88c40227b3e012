"""scripts/bench [NAME], one of COMMANDS. Exits with 1 for a missed target, and 2 if it cannot measure."""

import resource
import signal
import sys

from bench import chains, compression, cost, guards, holds, recall, scheduling, soak, throughput, waits
from bench.processes import BenchError

COMMANDS = {"cost": cost.main, "soak": soak.main, "compression": compression.main, "guards": guards.main}
COMMANDS |= {"scheduling": scheduling.main, "waits": waits.main, "holds": holds.main, "throughput": throughput.main}
COMMANDS |= {"chains": chains.main, "recall": recall.main}
OPEN_FILES = 8192  # each open stream takes two in a proxy, and macOS allows 256 unless asked


def main(argv: list[str]) -> int:
    name, *options = argv if argv and argv[0] in COMMANDS else ["cost", *argv]
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, OPEN_FILES)), hard))
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # so that the children are stopped
    try:
        return COMMANDS[name](options)
    except BenchError as error:
        print(f"bench: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
