"""One contract for all stores, and what the shared one adds."""

import asyncio
import json
import signal
import subprocess
import time

import pytest

from app.config import ConfigError
from app.store import valkey
from app.store.opening import open_store
from tests.deploy.parts import program
from tests.support.process import eventually, free_port
from tests.support.redis import Redis


@pytest.fixture
async def opened():
    stores = []

    def open_one(url):
        stores.append(open_store(url, time.monotonic))
        return stores[-1]

    yield open_one
    for store in stores:
        await store.aclose()


@pytest.fixture(params=["memory", "file", "shared", "shared but down"])
async def store(request, opened, tmp_path):
    if request.param == "file":
        yield opened(str(tmp_path / "state.db"))
        return
    if request.param != "shared":
        yield opened("memory" if request.param == "memory" else f"redis://127.0.0.1:{free_port()}")
        return
    server = await Redis(tmp_path).start()
    yield opened(server.state)
    await server.close()


async def holds(store, key, value):
    async def check():
        return await store.get([key]) == [value]

    await eventually(check)


async def test_a_write_is_read_at_once_and_the_last_one_wins(store):
    store.put("k:a", b'"one"', 60)
    store.put("k:b", '{"text": "想"}'.encode(), 60)
    assert await store.get(["k:b", "k:none", "k:a"]) == ['{"text": "想"}'.encode(), None, b'"one"']
    for number in range(20):
        store.put("k:a", b"%d" % number, 60)
        assert await store.get(["k:a"]) == [b"%d" % number]


async def test_what_is_forgotten_or_expired_is_gone(store):
    store.put("k:a", b"1", 60)
    store.put("k:b", b"2", 0.3)
    assert await store.get(["k:a", "k:b"]) == [b"1", b"2"]
    store.forget("k:a")
    assert await store.get(["k:a"]) == [None]
    await holds(store, "k:b", None)


async def test_a_touch_sets_a_new_life_and_revives_nothing(store):
    for key in ("k:longer", "k:shorter", "k:forgotten"):
        store.put(key, b"1", 60 if key == "k:shorter" else 0.5)
    store.forget("k:forgotten")
    for key in ("k:longer", "k:forgotten", "k:never"):
        store.touch(key, 60)
    store.touch("k:shorter", 0.6)
    await holds(store, "k:shorter", None)
    assert await store.get(["k:longer", "k:forgotten", "k:never"]) == [b"1", None, None]


async def test_a_touch_on_another_replica_renews_the_entry_without_sending_it(redis, opened):
    one, other = opened(redis.state), opened(redis.state)
    value = json.dumps({"text": "tide " * 30_000, "until": 1, "crc32": 2}, separators=(",", ":")).encode()
    one.put("k:a", value, 60)
    await one.counters("spent:day")  # which sends what waits
    await redis.client.config_resetstat()
    for seconds in (500, 1000):
        other.touch("k:a", seconds)
        await other.counters("spent:day")
    assert (await redis.client.info("stats"))["total_net_input_bytes"] < len(value) / 10
    assert await redis.client.ttl("failwise:v1:k:a") > 900
    assert json.loads(await redis.client.get("failwise:v1:k:a"))["until"] > time.time() + 900
    assert await other.get(["k:a"]) == [value]


@pytest.mark.parametrize("loss", [["UNLINK"], ["SET", "rubbish"], ["LPUSH", "another type"]])
async def test_a_touch_writes_the_local_copy_again_where_the_server_has_lost_it(redis, opened, loss):
    store, value = opened(redis.state), b'"%b"' % (b"tide " * 1000)
    store.put("k:a", value, 60)
    await store.counters("spent:day")
    await redis.client.delete("failwise:v1:k:a")
    await redis.client.execute_command(loss[0], "failwise:v1:k:a", *loss[1:])
    store.touch("k:a", 1000)
    await holds(opened(redis.state), "k:a", value)
    assert await redis.client.ttl("failwise:v1:k:a") > 900
    assert not store.faults["outage"]


async def test_a_server_that_has_lost_counts_is_told_of(redis, opened, caplog):
    store = opened(redis.state)
    for _ in range(2):
        assert "lost counts" not in caplog.text
        await redis.client.flushall()
        store.add("spent:day", "a", 1)
        await store.counters("spent:day")
    assert "lost counts" in caplog.text


async def test_replicas_see_each_others_writes_and_forgetting(redis, opened):
    one, other = opened(redis.state), opened(redis.state)
    one.put("wall:x", b"4000", 60)
    await holds(other, "wall:x", b"4000")
    other.forget("wall:x")
    await holds(one, "wall:x", None)


async def test_a_value_in_the_first_format_still_opens(redis, opened):
    await redis.client.set("failwise:v1:wall:x", b'{"value":4000,"until":4102444800.0,"crc32":3115054057}')
    assert await opened(redis.state).get(["wall:x"]) == [b"4000"]


@pytest.mark.parametrize("rubbish", [b"\xff\x00", b"7", b"[" * 10**5, b'{"value": 1, "until": 1e12, "crc32": 1}'])
async def test_rubbish_is_ignored_in_favour_of_local_memory(redis, opened, rubbish, caplog):
    store = opened(redis.state)
    store.put("k:a", b"1", 60)
    await eventually(lambda: redis.client.exists("failwise:v1:k:a"))
    await asyncio.sleep(0.05)
    await redis.client.set("failwise:v1:k:a", rubbish)
    await redis.client.lpush("failwise:v1:k:b", "another type")
    assert [await store.get(["k:a", "k:b"]) for _ in range(3)] == [[b"1", None]] * 3
    assert (not store.problem, store.faults["rubbish"], caplog.text.count("not ours")) == (True, 3, 1)


async def test_only_the_first_read_waits_for_a_frozen_store_and_what_was_learned_meanwhile_is_shared(redis, opened):
    store = opened(redis.state)
    await store.get(["k:a"])
    redis.signal(signal.SIGSTOP)
    store.put("k:a", b"1", 60)
    assert (await store.get(["k:a"]), not store.problem) == ([b"1"], False)
    with pytest.raises(StopIteration):  # it ends without awaiting anything
        store.get(["k:a"]).send(None)
    redis.signal(signal.SIGCONT)
    await eventually(lambda: not store.problem)
    assert json.loads(await redis.client.get("failwise:v1:k:a"))["value"] == 1


async def test_a_close_at_any_moment_of_a_write_saves_it_and_leaves_no_task(redis):
    before = asyncio.all_tasks()
    for turns in range(20):
        store = open_store(redis.state, time.monotonic)
        await store.counters("spent:day")
        store.add("spent:day", "a", 1)
        for _ in range(turns):
            await asyncio.sleep(0)
        await store.aclose()
    await eventually(lambda: asyncio.all_tasks() <= before, timeout=3)
    assert await redis.client.hget("failwise:v1:counters:spent:day", "a") == b"20"


async def test_a_slow_store_is_left_alone(redis, opened, monkeypatch):
    monkeypatch.setattr(valkey, "SLOW", 0)
    store = opened(redis.state)
    for _ in range(2):
        await store.get(["k:a"])
    assert store.problem


async def test_a_store_that_refuses_writes_quotes_no_value_in_the_log(redis, opened, caplog):
    await redis.client.config_set("maxmemory", 1)
    store = opened(redis.state)
    store.put("k:a", b'"a private summary"', 60)
    await eventually(lambda: store.problem)
    [detail] = [record.fields["detail"] for record in caplog.records]
    assert ("maxmemory" in detail, "private" in detail) == (True, False)


async def test_an_unknown_option_is_refused_without_showing_the_url():
    with pytest.raises(ConfigError) as refusal:
        open_store("redis://:secret@127.0.0.1:1?nonsense=1", time.monotonic)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("host", "trusted", "is_up"), [("localhost", True, True), ("localhost", False, False), ("127.0.0.1", True, False)]
)
async def test_tls_checks_the_certificate_and_its_name(tmp_path, opened, host, trusted, is_up):
    key, certificate, port = tmp_path / "key.pem", tmp_path / "cert.pem", free_port()
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"]
    names = ["-addext", "subjectAltName=DNS:localhost", "-keyout", key, "-out", certificate]
    subprocess.run([program("openssl"), *request, *names], check=True, capture_output=True)
    tls = ["--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"]
    server = await Redis(tmp_path, *tls).start()
    try:
        store = opened(f"rediss://:state-pass%2Fword@{host}:{port}" + f"?ssl_ca_certs={certificate}" * trusted)
        store.put("k:a", b"1", 60)

        async def settled():
            return await server.client.exists("failwise:v1:k:a") or store.problem

        await eventually(settled)
        assert await server.client.exists("failwise:v1:k:a") == is_up
    finally:
        await server.close()


@pytest.mark.parametrize("store", ["memory", "file", "shared"], indirect=True)
async def test_counters_add_up_and_a_burst_stops_at_the_limit(store):
    assert await store.counters("spent:day") == {}
    store.add("spent:day", "é", 30)
    store.add("spent:day", "é", -10)
    store.add("usage:day", "é", -1)
    added = await asyncio.gather(*(store.add_if_at_most("spent:day", "é", 10, 50) for _ in range(20)))
    assert (added.count(True), added.count(False)) == (4, 16)
    assert (await store.counters("spent:day"), await store.counters("usage:day")) == ({"é": 60}, {"é": 0})


async def test_counts_in_memory_last_400_days():
    now = 0
    store = open_store("memory", lambda: now)
    store.add("spent:day", "a", 1)
    now = 399 * 86400
    assert await store.counters("spent:day") == {"a": 1}
    now = 401 * 86400
    assert await store.counters("spent:day") == {}


async def test_counts_sent_to_a_frozen_server_are_applied_once(opened, redis):
    store = opened(redis.state)
    assert await store.add_if_at_most("spent:day", "a", 100, 0)
    redis.signal(signal.SIGSTOP)
    store.add("spent:day", "a", -30)
    await eventually(lambda: store.problem)
    store.add("spent:day", "a", 5)
    assert await store.add_if_at_most("spent:day", "a", 1, 1000) is None
    redis.signal(signal.SIGCONT)
    await eventually(lambda: not store.problem)
    assert await store.counters("spent:day") == {"a": 75}
    assert round(await redis.client.ttl("failwise:v1:counters:spent:day") / 86400) == 400
