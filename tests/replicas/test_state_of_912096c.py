"""State that release 912096c wrote opens whole, from a SQLite file and from a server.

For each store, the JSON has what that release stored, reported and sent, once it had served a request with a refused
field, `conversation(3000)` and three streams. The tests change only its times, its day and its backend's address.
"""

import contextlib
import json
import re
import sqlite3
import time
import zlib
from pathlib import Path

import pytest

from tests.support.chat import conversation

RELEASED = json.loads((Path(__file__).parent / "state-912096c.json").read_text(encoding="utf-8"))


def updater(released, url):
    """Gives a function that makes a stored text read as if it were written now, about the backend at `url`."""
    age = time.time() - released["written"]
    then, today = (time.strftime("%Y-%m-%d", time.gmtime(moment)) for moment in (released["written"], None))

    def updated(text):
        text = text.replace(released["url"], url).replace(then, today)
        return re.sub(r'("(?:until|measured_at)":)([\d.]+)', lambda found: f"{found[1]}{float(found[2]) + age}", text)

    return updated


def load_file(released, url, file):
    updated = updater(released, url)
    with contextlib.closing(sqlite3.connect(file, isolation_level=None)) as db:
        db.executescript("\n".join(map(updated, released["dump"])))
        for table in ("entries", "counters", "batches"):
            db.execute(f"UPDATE {table} SET until = until + ?", [time.time() - released["written"]])
        for key, value in db.execute("SELECT key, value FROM entries WHERE kind != 'compaction'").fetchall():
            new_key, new_value = (updated(each.decode()).encode() for each in (key, value))
            row = (new_key, new_value, zlib.crc32(new_value), key)
            db.execute("UPDATE entries SET key = ?, value = ?, crc32 = ? WHERE key = ?", row)
    return str(file)


async def load_server(released, url, redis):
    updated = updater(released, url)
    for key, counts in released["hashes"].items():
        await redis.client.hset(updated(key), mapping=counts)
    for key, stored in released["strings"].items():
        text = updated(stored)
        if released["url"] in key + stored:  # the other checksums stay as the release made them
            checked = updated(key).removeprefix("failwise:v1:") + re.match(r'{"value":(.*),"until"', text)[1]
            text = re.sub(r"\d+}$", f"{zlib.crc32(checked.encode())}}}", text)
        await redis.client.set(updated(key), text)
    return redis.state


async def assert_opens_whole(released, state, box, serve):
    backends = {"a": {"url": box.url, "paid": {"daily_tokens": 1_000_000}}}
    proxy = await serve(backends=backends, state=state, api_keys={"ann": {"key": "old-client-key", "admin": True}})
    assert (await proxy.http.get("/status")).json()["usage"] == released["usage"]
    assert await proxy.metric("backend_spent_tokens") == released["spent"]
    assert await proxy.metric("target_decode_tokens_per_second") == pytest.approx(released["decode_speed"])

    repaired = await proxy.chat(store=False)
    assert repaired.headers["x-failwise-repaired"] == "field"
    assert "store" not in box.requests[0].body
    assert await proxy.metric("backend_spent_tokens") == released["spent"] + repaired.json()["usage"]["total_tokens"]

    shortened = await proxy.chat(conversation(3000))
    assert shortened.headers["x-failwise-compressed"] == "summarize"
    assert [request.messages for request in box.requests[1:]] == [released["sent"]]
    assert await proxy.metric("state_faults_total", fault="rubbish") == 0


async def test_its_file_opens_whole(box, serve, tmp_path):
    a, released = await box("llamacpp", {"m": 2048}), RELEASED["sqlite"]
    await assert_opens_whole(released, load_file(released, a.url, tmp_path / "state.db"), a, serve)


async def test_its_values_on_a_server_open_whole(box, serve, redis):
    a, released = await box("llamacpp", {"m": 2048}), RELEASED["valkey"]
    await assert_opens_whole(released, await load_server(released, a.url, redis), a, serve)
