"""python -m fuzz HARNESS DIRECTORY [libFuzzer's options]"""

import argparse
import hashlib
import importlib
import random
import sys
import traceback
from pathlib import Path

import atheris

from fuzz import HARNESSES

MAX_LENGTH = 8192


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m fuzz", epilog="Other options go to libFuzzer.", allow_abbrev=False)
    parser.add_argument("harness", choices=HARNESSES)
    parser.add_argument("directory", type=Path, help="keeps the corpus and the finds")
    parser.add_argument("options", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    with atheris.instrument_imports(include=["app", "classifier", "engines"]):
        harness = importlib.import_module(f"fuzz.{arguments.harness}")
    home = arguments.directory / arguments.harness
    corpus = home / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(harness.SEEDS):
        (corpus / f"seed-{number}").write_bytes(seed)
    places = set()

    def run(data: bytes) -> None:
        """Goes on after a find, so that one does not hide the next."""
        try:
            harness.check(data)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            if (place := (type(error), frame.filename, frame.lineno)) not in places:
                places.add(place)
                path = home / f"find-{hashlib.sha256(data).hexdigest()[:12]}"
                path.write_bytes(data)
                print(f"FIND {path}\n{traceback.format_exc()}", file=sys.stderr, flush=True)

    def mutate(data: bytes, max_size: int, seed: int) -> bytes:
        rng = random.Random(seed)
        return (atheris.Mutate(data, max_size) if rng.random() < 0.1 else harness.mutate(data, rng))[:max_size]

    defaults = [f"-max_len={MAX_LENGTH}", "-timeout=10", f"-artifact_prefix={home}/", "-print_final_stats=1"]
    atheris.Setup([sys.argv[0], str(corpus), *defaults, *arguments.options], run, custom_mutator=mutate)
    atheris.Fuzz()


main()
