"""Each test runs a process that logs to a real pipe."""

import json
import subprocess
import sys

import pytest

from app.core.logs import MAX_QUEUED_LINES
from tests.support.process import ROOT

LINES = 3 * MAX_QUEUED_LINES
START = "import os, sys; from app.core import logs; logs.configure('json', serving=True)\n"
FLOOD = f"for n in range({LINES}): logs.log('line', n=n, pad='x' * 200)\n"


@pytest.fixture
def child():
    started = []

    def start(script, stderr=subprocess.PIPE):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
        started.append(subprocess.Popen([sys.executable, "-c", START + script], cwd=ROOT, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def test_pipes_that_nobody_reads_stop_neither_the_work_nor_the_exit(child):
    assert child(FLOOD + "logs.write_line(sys.stdout, 'x' * 2**20)").wait(timeout=60) == 0


def test_a_reader_that_has_gone_stops_nothing(child):
    process = child("input()\n" + FLOOD)
    process.stderr.close()
    process.stdin.write(b"\n")
    process.stdin.flush()
    assert process.wait(timeout=60) == 0


@pytest.mark.parametrize("blocking", [True, False])
def test_every_line_is_written_in_order_or_counted(child, blocking):
    process = child(f"os.set_blocking(2, {blocking})\n{FLOOD}print(flush=True); input()")
    process.stdout.readline()
    lines = [json.loads(line) for line in process.communicate(b"\n", timeout=60)[1].splitlines()]
    written = [line["n"] for line in lines if line["event"] == "line"]
    dropped = sum(line.get("lines", 0) for line in lines)
    assert written == sorted(written)
    assert dropped > 0
    assert len(written) + dropped == LINES


def test_two_streams_on_one_pipe_keep_their_order_up_to_the_exit(child):
    script = "for n in range(500): logs.write_line([sys.stdout, sys.stderr][n % 2], str(n))"
    assert list(map(int, child(script, stderr=subprocess.STDOUT).stdout)) == list(range(500))


def test_a_waiting_line_keeps_no_body_alive(child):
    script = """
import weakref
class Body: pass
def handle(body):
    try: raise ValueError
    except ValueError: logs.log("failed", trace=True)
    return weakref.ref(body)
logs.log("fills the pipe", pad="x" * 2**20)
print(handle(Body())() is None, flush=True)
"""
    assert child(script).stdout.readline() == b"True\n"
