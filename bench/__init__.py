"""Benchmarks, each run as `python -m bench.NAME`. They are not part of the wheel."""
