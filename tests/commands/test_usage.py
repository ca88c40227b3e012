import asyncio
import contextlib
import csv
import json
import logging
import time

import pytest

from app.accounts.spending import spent_table, utc_day
from app.accounts.usage import DailyUsage
from app.cli import main
from app.core.context import Caller
from app.core.records import AttemptRecord, RequestRecord, Tokens
from app.store.memory import MemoryStore
from app.store.opening import open_store
from app.store.state_file import StateFile
from tests.support.process import eventually, free_port
from tests.support.proxy import backend

NAME = '=SUM(1,2) "x"'


@pytest.fixture
def usage(monkeypatch, tmp_path, capsys):
    """usage(*args) -> its exit status and its output."""
    monkeypatch.setattr(logging.root, "handlers", [])

    def run(*args, config=None):
        (file := tmp_path / "failwise.yaml").write_text(config or f"state: valkey://127.0.0.1:{free_port()}")
        return main(["usage", "--config", str(file), *args]), "".join(capsys.readouterr())

    return run


def test_each_form_has_the_sums_and_names_stay_text(usage, monkeypatch):
    store = MemoryStore(time.monotonic)
    monkeypatch.setattr("app.store.opening.open_store", lambda *_: store)
    for result in ("failed", "ok"):
        attempt = AttemptRecord(number=1, backend="a", model=NAME, seconds=0, result=result, tokens=Tokens(600, 5, 7))
        DailyUsage(store).attempt_ended(RequestRecord("/", caller=Caller(name="ann")), attempt)
    row = {
        "day": utc_day(),
        "key": "ann",
        "model": NAME,
        "backend": "a",
        "prompt": 1200,
        "cached": 10,
        "completion": 14,
    }
    assert json.loads(usage("--json")[1]) == [row]
    as_text = {name: str(cell) for name, cell in row.items()} | {"model": f"'{NAME}"}
    assert list(csv.DictReader(usage("--csv")[1].splitlines())) == [as_text]
    assert usage()[1].splitlines()[-1].split() == ["total", "1,200", "10", "14"]
    assert usage("--days", "2", "--until", "2020-03-01") == (0, "No usage from 2020-02-29 to 2020-03-01 (UTC).\n")


@pytest.mark.parametrize(
    ("config", "cause"),
    [("api_keys: []", "missing or empty"), ("state: memory", "keeps no usage"), (None, "cannot read")],
)
def test_a_state_that_is_missing_or_down_is_told(usage, config, cause):
    status, said = usage(config=config)
    assert status == 2 and cause in said


@pytest.mark.parametrize(
    ("held", "cause"), [(None, "missing or empty"), (b"", "missing or empty"), (b"x" * 999, "corrupt")]
)
def test_a_file_with_no_counts_is_told_and_left_as_it_is(usage, tmp_path, held, cause):
    file = tmp_path / "state.db"
    if held is not None:
        file.write_bytes(held)
    status, said = usage(config="state: state.db")
    assert status == 2 and cause in said and str(file) in said
    assert (file.read_bytes() if file.exists() else None) == held


def test_a_read_only_copy_stays_read_only(usage, tmp_path):
    made = StateFile(file := tmp_path / "state.db")
    made.db()
    made.close()
    file.chmod(0o400)
    assert usage("--json", config="state: state.db") == (0, "[]\n")
    assert file.stat().st_mode & 0o777 == 0o400


async def test_the_doctor_tells_of_a_cap_in_memory_and_of_draining(box, doctor):
    a = await box()
    _, said = await doctor(backends={"a": backend(a, drain=True, paid={"daily_tokens": 5})}, state="memory")
    assert "cap is kept only in memory" in said and "it is draining" in said
    _, said = await doctor(backends={"a": backend(a, paid=True)})
    assert "only in memory" not in said and "draining" not in said


@pytest.mark.parametrize(("spent", "reserved", "is_closed"), [(990, 0, True), (100, 0, False), (100, 890, False)])
async def test_the_doctor_tells_of_a_cap_that_is_used_up(box, doctor, tmp_path, spent, reserved, is_closed):
    state = str(tmp_path / "state.db")
    async with contextlib.aclosing(open_store(state, time.monotonic)) as store:
        store.add(spent_table(utc_day()), "a", spent + reserved)
        store.add(spent_table(utc_day()), "a/a-process", reserved)
    _, said = await doctor(backends={"a": backend(await box(), paid={"daily_tokens": 1000})}, state=state)
    assert ("a is not asked Cure: wait for the next UTC day" in said) == is_closed


async def test_it_reads_the_file_of_a_running_proxy(box, serve, usage, tmp_path):
    state = str(tmp_path / "state.db")
    proxy = await serve(await box(), state=state, api_keys={"ann": "key-of-ann"})
    told = (await proxy.chat()).json()["usage"]

    async def rows():
        return json.loads((await asyncio.to_thread(usage, "--json", config=f"state: {state}"))[1])

    [row] = await eventually(rows)
    assert (row["key"], row["prompt"], row["completion"]) == ("ann", told["prompt_tokens"], told["completion_tokens"])
