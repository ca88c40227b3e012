"""The benchmark and the soak count rightly, and their checks can fail. No test here judges a time."""

import re
import shlex
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import pytest

from bench import classifying, client, comparison, cost, guards
from bench.answers import EMBEDDINGS, MESSAGES, RESPONSES, Outcome, answer_for, judge, question, text_for
from bench.processes import MIB, ROOT, BenchError
from bench.soak import findings, soak
from bench.workloads import WORKLOADS, Cost
from tests.support.simulator import (
    Abort,
    Answer,
    CleanEnd,
    CutCall,
    EmptyTurn,
    Garbage,
    LeakedCall,
    Loop,
    MemoryRefusal,
    OneToken,
)
from tests.support.wire import event

MARK, OTHER = "q0000001", "q0000002"
TEXT = text_for(MARK)


def missed(targets):
    return [target.name for target in targets if target.met is False]


@pytest.mark.parametrize(
    ("text", "fault", "expected"),
    [
        (TEXT, None, Outcome.WHOLE),
        (TEXT, MemoryRefusal(), Outcome.FAILED),
        (TEXT, Abort(3), Outcome.FAILED),
        (TEXT, CleanEnd(3, done=True), Outcome.BROKEN),
        (TEXT, CleanEnd(99), Outcome.BROKEN),
        (TEXT, Garbage(3), Outcome.BROKEN),
        (f"{TEXT[:23]} {TEXT}", None, Outcome.BROKEN),
        (TEXT.replace(" ", "", 1), None, Outcome.BROKEN),
        (text_for(OTHER), None, Outcome.MISDELIVERED),
        (TEXT[:24] + text_for(OTHER)[24:], None, Outcome.MISDELIVERED),
    ],
    ids=lambda value: "text" if type(value) is str else str(value),
)
async def test_a_stream_is_judged_by_its_own_request(box, text, fault, expected):
    engine = await box("omlx", answer=Answer(text))
    if fault:
        engine.fail(fault)
    async with client.session(engine.url) as http:
        assert (await client.send(http, replace(client.chat(stream=True), mark=MARK))).outcome is expected


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("mark", "change", "fault"),
    [
        *(("c0000001", {}, fault) for fault in (Loop("arguments"), LeakedCall(), CutCall())),
        *(("r0000001", {}, fault) for fault in (Loop(), Loop("reasoning"), OneToken(), EmptyTurn("Hm."))),
        ("c0000001", {"tool_calls": answer_for("c0000001").tool_calls * 2}, None),
        ("r0000001", {"reasoning": ""}, None),
    ],
)
async def test_calls_and_reasoning_are_judged_too(box, stream, mark, change, fault):
    engine = await box("omlx", {"m": 500}, answer=answer_for(mark))
    ask = replace(client.chat(stream), mark=mark)
    async with client.session(engine.url) as http:
        assert (await client.send(http, ask)).outcome is Outcome.WHOLE
        engine.answer = replace(engine.answer, **change)
        if fault:
            engine.fail(fault)
        assert (await client.send(http, ask)).outcome is Outcome.BROKEN


def test_deltas_that_guards_hold_at_the_start_are_counted():
    assert guards.deltas_until_output("Hello there.", has_tools=True) == 1
    assert guards.deltas_until_output("!!! Hello there.", has_tools=True) == 2


async def test_no_cost_is_reported_for_a_wrong_answer(box):
    async with client.session((await box()).url) as http:
        with pytest.raises(BenchError, match="not whole: broken"):
            await client.whole(http, client.chat())


def test_the_other_routes_are_judged_too():
    text, stop = event({"delta": {"text": TEXT}}), event({"delta": {"stop_reason": "end_turn"}})
    delta = event({"type": "response.output_text.delta", "delta": TEXT})
    final = event({"response": {"status": "completed", "output": [{"content": [{"text": TEXT}]}]}})
    for path, whole, broken in [(MESSAGES, text + stop, [text, stop]), (RESPONSES, delta + final, [delta, final])]:
        assert judge(path, MARK, 200, whole, streamed=True) is Outcome.WHOLE
        assert {judge(path, MARK, 200, body, streamed=True) for body in broken} == {Outcome.BROKEN}
    assert judge(EMBEDDINGS, MARK, 200, b'{"data": [{"embedding": [0.5]}]}', streamed=False) is Outcome.BROKEN


@pytest.mark.parametrize("size", [250_000, 10**6])
def test_a_history_has_the_size_that_it_claims(size):
    ask = client.agent(size)
    assert len(ask.body) == pytest.approx(size, rel=0.01)
    assert question(ask.mark).encode() in ask.body


def test_each_comparison_can_be_missed():
    def path(cpu, ready, idle=80):
        return comparison.Figures(ready, idle * MIB, dict.fromkeys(WORKLOADS, Cost(cpu, 1, 1, 1)))

    peers = {"litellm": path(5.5, 6), "portkey": path(1.2, 1)}
    assert {each.met for each in comparison.targets(peers | {"failwise": path(1, 1)})} == {True}
    assert {each.met for each in comparison.targets(peers | {"failwise": path(1.2, 1.3, 100)})} == {False}
    assert [each.met for each in comparison.targets({"failwise": path(1, 1)})] == [None] * 7 + [True]
    assert not missed(classifying.targets({"linear": [1, 2, 4, 8, 8]}))
    assert len(missed(classifying.targets({"quadratic and unbounded": [1, 4, 16, 64, 999]}))) == 2


SOUND = findings.Findings(
    samples=[findings.sample(memory * MIB, 10, 10) for memory in (50, 100, 101, 104)],
    outcomes=Counter({("chat", Outcome.WHOLE): 100}),
    sent=100,
    counted=100,
    edits=5,
    misjudged_edits=0,
    tracebacks=0,
    faults={},
    cores=0.1,
)


@pytest.mark.parametrize(
    ("change", "target"),
    [
        ({"samples": [SOUND.samples[1], findings.sample(106 * MIB, 10, 10)]}, "Memory"),
        ({"samples": [SOUND.samples[1], findings.sample(100 * MIB, 11, 10)]}, "Sockets"),
        ({"samples": [SOUND.samples[1], findings.sample(100 * MIB, 10, 11)]}, "Tasks"),
        ({"samples": [findings.sample(100 * MIB, 10, 0)] * 2}, "Tasks"),
        ({"samples": [findings.sample(100 * MIB, 10, 10, slots=1)] * 2}, "slot"),
        ({"counted": 99}, "adds up"),
        ({"outcomes": Counter()}, "fail"),
        ({"outcomes": SOUND.outcomes + Counter({("chat", Outcome.FAILED): 2})}, "fail"),
        ({"outcomes": SOUND.outcomes + Counter({("chat", Outcome.BROKEN): 1})}, "broken"),
        ({"outcomes": SOUND.outcomes + Counter({("chat", Outcome.MISDELIVERED): 1})}, "wrong client"),
        ({"misjudged_edits": 1}, "edits"),
        ({"tracebacks": 1}, "traceback"),
    ],
)
def test_each_check_of_the_soak_can_fail(change, target):
    assert not missed(findings.targets(SOUND))
    [name] = missed(findings.targets(replace(SOUND, **change)))
    assert target in name


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--peer", "x=http://127.0.0.1:9"], "needs --box-ports"),
        (["--peer", "x=http://peer.test:9"], "runs on this machine"),
        (["--start-peer", "failwise=true"], "a name of its own"),
        (["--header", "x"], "expected a name"),
        (["--scale", "0"], "above 0"),
    ],
)
def test_a_mistake_in_the_options_is_named(options, complaint, capsys):
    with pytest.raises(SystemExit):
        cost.main(options)
    assert complaint in capsys.readouterr().err


def test_a_short_benchmark_with_a_peer():
    serve = "serve --listen 127.0.0.1:{port} --backend {box1} --backend {box2}"
    peer = f"twin=env PYTHONPATH={shlex.quote(str(ROOT))} {shlex.quote(sys.executable)} -m app {serve}"
    command = [sys.executable, "-m", "bench", "--scale", "0.005", "--streams", "20", "--start-peer", peer]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == ("MISSED" in done.stdout), done.stderr
    whole = re.findall(r"^\| (?:small|stream|agent) +\| (\w+) +\| (\d+)", done.stdout, re.MULTILINE)
    passes = {"direct": 2, "failwise": 3, "twin": 3}
    assert whole == [(name, str(each * requests)) for requests in (4, 2, 2) for name, each in passes.items()]
    assert re.search(r"\| \d+ open, 20 whole", done.stdout)


LEAK = """
import asyncio, socket

kept = []

async def leak(**fields):
    kept.append((b"x" * 2**19, socket.create_server(("127.0.0.1", 0)), asyncio.create_task(asyncio.Event().wait())))

def register(ctx):
    ctx.register_hook("post_llm_call", leak)
"""


async def test_a_short_soak_adds_up_and_finds_a_planted_leak(tmp_path):
    (tmp_path / "leak.py").write_text(LEAK)
    found = await soak(tmp_path, seconds=6, seed=1, rest=0.5, settings={"plugins": [str(tmp_path / "leak.py")]})
    assert found.counted == found.sent > 80
    assert found.total(Outcome.BROKEN) == found.total(Outcome.MISDELIVERED) == 0
    assert found.total(Outcome.WHOLE) > 50
    assert sum(found.faults.values()) > 0
    assert {"Memory (MiB)", "Sockets and files"} <= {name.partition(":")[0] for name in missed(findings.targets(found))}
