import asyncio
import json
import time

import pytest

from bench.compression import Kept, grown, identifiers_in, kept_of, longest_hold, main, needed_by, of_size
from tests.context.histories import PROSE, call, calling, result, say, turns

HISTORY = [say("system", "Follow RULE-100."), *turns(range(20)), say("user", "And FACT-0?")]


def write(folder, messages, needed):
    (folder / "run.json").write_text(json.dumps({"messages": messages}))
    (folder / "tau-ground-truth.data").write_text(json.dumps({"run.json": {"actions": [{"kwargs": needed}]}}))
    return [str(folder), "--runs", "0"]


def test_identifiers_come_from_texts_and_arguments_but_not_call_ids():
    arguments = json.dumps({"text": "see\nsrc/app.py"})
    messages = [calling(call("call_123", arguments=arguments)), result("call_123", "Booked HAT028, and/or nothing.")]
    assert identifiers_in(messages) == {"src/app.py", "HAT028"}
    assert needed_by([{"name": "cancel", "kwargs": {"id": "IFOYYZ", "cabin": "economy"}}]) == {"IFOYYZ"}


def test_only_identifiers_at_risk_count():
    assert kept_of(identifiers_in(HISTORY) | {"NEVER-1"}, HISTORY, 0.25) == Kept(total=19, engine=19, dropping=5)


def test_the_report_and_its_verdict(tmp_path, capsys):
    assert main(write(tmp_path, HISTORY, ["FACT-1", "FACT-19"])) == 0
    assert "| run | 2 | 100% | 50% | 100% | 50% |" in capsys.readouterr().out
    buried = [*turns([1]), say("user", f"{PROSE * 5} SURNAME {PROSE * 5}"), say("assistant", "Yes."), *HISTORY[3:]]
    assert main(write(tmp_path, buried, ["SURNAME"])) == 1
    assert "Missed: needed identifiers" in capsys.readouterr().out


def test_a_folder_without_transcripts_is_refused(tmp_path, capsys):
    with pytest.raises(SystemExit):
        main([str(tmp_path)])
    assert "no *.json file" in capsys.readouterr().err


def test_larger_histories_have_new_identifiers():
    assert len(identifiers_in(grown([turns([123])], 10))) == 10
    assert 50_000 <= len(json.dumps(of_size([turns([123])], 50_000))) < 52_000


async def test_a_held_loop_is_noticed():
    async def blocks():
        time.sleep(0.03)

    assert await longest_hold(asyncio.create_task(blocks())) >= 0.03
