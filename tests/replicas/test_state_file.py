"""State in a SQLite file, and a cap across processes."""

import asyncio
import contextlib
import resource
import shutil
import sqlite3
import time

import pytest

from app.accounts.spending import spent_table, utc_day
from app.config import ConfigError
from app.config.loader import load_config
from app.store.memory import MAX_ENTRIES
from app.store.opening import open_store
from app.store.state_file import CARRY_OVER, StateFile
from tests.replicas.test_replicas import LONG, NEXT_TURN, load_on, some_more
from tests.support.process import eventually


@pytest.fixture
def file(tmp_path):
    return tmp_path / "state.db"


def opened(state):
    return contextlib.aclosing(open_store(str(state), time.monotonic))


def sql(file, statement):
    with contextlib.closing(sqlite3.connect(file)) as db:
        return db.execute(statement).fetchall()


def test_the_file_is_beside_the_config(tmp_path, file):
    (tmp_path / "f.yaml").write_text("state: state.db")
    assert load_config(tmp_path / "f.yaml", environ={}, to_serve=False).state == str(file)


@pytest.mark.parametrize("typed", ["redis:/host", "localhost:6379", "localhost", "redis//host", "sqlite:///state.db"])
def test_a_mistyped_url_is_no_file(tmp_path, typed):
    (tmp_path / "f.yaml").write_text(f"state: {typed}")
    with pytest.raises(ConfigError, match="redis://"):
        load_config(tmp_path / "f.yaml", environ={}, to_serve=False)


async def test_it_is_private_bounded_and_outlives_its_writer(file):
    long = b"1" * 9000
    async with opened(file) as store:
        for number in range(MAX_ENTRIES + 300):
            store.put(f"many:{number}", b"1", 60)
            if number % 1000 == 0:
                await store.counters("spent:day")
        store.put("k:long", long, 60)
        store.put("k:gone", b"1", 60)
        await store.counters("spent:day")
        store.forget("k:gone")
        assert [each.stat().st_mode & 0o777 for each in file.parent.glob("state.db*")] == [0o600] * 3
    assert sql(file, "SELECT count(*) FROM entries WHERE kind = 'many'") == [(MAX_ENTRIES,)]
    async with opened(file) as store:
        assert await store.get(["k:long", "k:gone", "many:0", "many:300"]) == [long, None, None, b"1"]


async def test_a_touch_after_a_restart_renews_the_entry_without_writing_it(file):
    large = b'"%b"' % (b"A" * 2**20)
    async with opened(file) as store:
        store.put("k:a", large, 60)
    async with opened(file) as store:
        store.touch("k:a", 1000)
        await store.counters("spent:day")
        assert file.with_suffix(".db-wal").stat().st_size < len(large) / 10
        assert await store.get(["k:a"]) == [large]
    assert sql(file, "SELECT until FROM entries")[0][0] > time.time() + 900


async def test_what_was_touched_is_trimmed_last(file):
    async with opened(file) as store:
        for number in range(MAX_ENTRIES):
            store.put(f"k:{number}", b"1", 60)
        await store.counters("spent:day")
        store.touch("k:0", 60)
    async with opened(file) as store:
        store.put("k:one more", b"1", 60)
    async with opened(file) as store:
        assert await store.get(["k:0", "k:1", "k:2"]) == [b"1", None, b"1"]


def delete(*suffixes):
    def lose(file, backup):
        for suffix in suffixes:
            file.with_name(file.name + suffix).unlink()

    return lose


LOSSES = {
    "all three deleted": delete("", "-wal", "-shm"),
    "the file deleted": delete(""),
    "the -wal deleted": delete("-wal"),
    "the -shm deleted": delete("-shm"),
    "the folder deleted": lambda file, backup: shutil.rmtree(file.parent),
    "moved away": lambda file, backup: file.replace(backup),
    "replaced by a backup": lambda file, backup: backup.replace(file),
}


@pytest.mark.parametrize("loss", LOSSES)
async def test_a_lost_file_is_made_again_before_the_next_reservation(tmp_path, loss, caplog):
    file, backup = tmp_path / "folder/state.db", tmp_path / "backup.db"
    file.parent.mkdir()
    async with opened(file) as store:
        store.put("k:before", b"1", 60)
        store.add("spent:day", "a", 10)
    shutil.copy(file, backup)
    async with opened(file) as store:
        store.put("k:since", b"2", 60)
        assert await store.add_if_at_most("spent:day", "a", 20, 100)
        caplog.clear()
        LOSSES[loss](file, backup)
        assert await store.add_if_at_most("spent:day", "a", 1, 29) is False
        assert await store.add_if_at_most("spent:day", "a", 1, 30) is True
        assert sql(file, "SELECT amount FROM counters") == [(31,)]
        assert [each.stat().st_mode & 0o777 for each in file.parent.iterdir()] == [0o600] * 3
    assert caplog.messages == ["the state file was deleted or replaced; what it held is carried over"]
    async with opened(file) as store:
        assert await store.get(["k:before", "k:since"]) == [b"1", b"2"]


async def test_two_idle_proxies_notice_a_deleted_file_and_count_nothing_twice(box, serve, file):
    backends = {"a": {"url": (await box()).url, "paid": True}}
    both = [await serve(backends=backends, state=str(file)) for _ in range(2)]
    used = sum([(await each.chat()).json()["usage"]["total_tokens"] for each in both])
    spent = "SELECT amount FROM counters WHERE name LIKE 'spent:%'"
    await eventually(lambda: sql(file, spent) == [(used,)])
    file.unlink()
    await eventually(lambda: all("carried over" in each.log for each in both))
    assert [await each.metric("backend_spent_tokens") for each in both] == [used] * 2
    for each in both:
        await each.kill()
    assert sql(file, spent) == [(used,)]


async def test_another_programs_file_in_its_place_is_untouched_and_the_count_waits(file, tmp_path):
    sql(theirs := tmp_path / "theirs.db", "CREATE TABLE notes (text)")
    before = theirs.read_bytes()
    async with opened(file) as store:
        assert await store.add_if_at_most("spent:day", "a", 20, 100)
        theirs.replace(file)
        assert await store.add_if_at_most("spent:day", "a", 1, 100) is None
        assert "another program's" in store.problem
        file.replace(theirs)
        await eventually(lambda: not store.problem)
        assert await store.counters("spent:day") == {"a": 20}
    assert theirs.read_bytes() == before


def test_every_table_is_carried_over_and_a_sync_reaches_the_disk(file):
    with contextlib.closing(StateFile(file)) as state:
        assert state.db().execute("PRAGMA fullfsync").fetchall() == [(1,)]
    tables = {name for (name,) in sql(file, "SELECT name FROM sqlite_master WHERE type = 'table'")}
    assert tables == {*CARRY_OVER, "record_sizes"}  # which triggers fill


@pytest.mark.parametrize(("change", "cause"), [("user_version = 3", "format 3"), ("application_id = 7", "another")])
async def test_a_file_of_another_format_is_refused_and_untouched(file, change, cause):
    async with opened(file) as store:
        store.add("spent:day", "a", 1)
    sql(file, f"PRAGMA {change}")
    before = file.read_bytes()
    with pytest.raises(ConfigError, match=cause):
        opened(file)
    assert file.read_bytes() == before


@pytest.mark.parametrize("sound_bytes", [0, 4096])
async def test_a_corrupt_file_fails_no_request_and_resets_no_cap(box, serve, file, sound_bytes):
    async with opened(file) as store:
        store.add("spent:day", "a", 1)
    file.write_bytes(damaged := file.read_bytes()[:sound_bytes].ljust(file.stat().st_size, b"?"))
    proxy = await serve(await box(), state=str(file))
    assert (await proxy.chat()).status_code == 200
    assert "is corrupt" in proxy.log
    async with opened(file) as store:
        assert await store.add_if_at_most("spent:day", "a", 1, 100) is None
    assert file.read_bytes() == damaged


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="a limit on file size stands for the full disk")
async def test_a_full_disk_fails_no_request_and_loses_no_count(box, serve, file):
    a = await box()
    proxy = await serve(backends={"a": {"url": a.url, "paid": True}}, state=str(file))
    usual = resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (file.with_suffix(".db-wal").stat().st_size, usual[1]))
    answers = [await proxy.chat() for _ in range(5)]
    assert [each.status_code for each in answers] == [200] * 5
    await eventually(lambda: "free space" in proxy.log)
    resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, usual)
    await eventually(lambda: "the state file is back" in proxy.log)
    async with opened(file) as store:
        spent = await store.counters(spent_table(utc_day()))
    assert spent == {"a": sum(each.json()["usage"]["total_tokens"] for each in answers)}


async def test_after_a_kill_under_load_speeds_are_known_and_no_second_summary_is_made(box, serve, file):
    a = await box("llamacpp", {"m": 3000})
    a.pace = 0.002
    proxy = await serve(a, state=str(file), health={"interval": 0.2})
    await proxy.chat(LONG)
    with pytest.raises(ExceptionGroup):
        async with load_on(proxy) as answers:
            await some_more(answers)
            await eventually(lambda: sql(file, "SELECT 1 FROM entries WHERE kind = 'speeds'"))
            await proxy.kill()
            await some_more(answers)
    proxy = await serve(a, state=str(file))
    assert await proxy.metric("target_decode_tokens_per_second") > 0
    before = len(a.requests)
    assert (await proxy.chat(LONG + NEXT_TURN)).headers["x-failwise-compressed"] == "summarize"
    assert len(a.requests) == before + 1


async def test_two_replicas_in_a_burst_overspend_a_cap_by_a_request_each_at_most(box, serve, redis):
    a, cap = await box(), 500
    a.pace = 0.005
    backends = {"a": {"url": a.url, "paid": {"daily_tokens": cap}}}
    both = await asyncio.gather(*(serve(backends=backends, state=redis.state) for _ in range(2)))
    answers = await asyncio.gather(*(each.chat(max_tokens=50) for each in both * 30))
    used = [each.json()["usage"]["total_tokens"] for each in answers if each.status_code == 200]
    print(f"{len(used)} answered, {sum(used)} tokens of {cap}")
    assert {each.status_code for each in answers} == {200, 503}
    assert sum(used) <= cap + 2 * max(used)
