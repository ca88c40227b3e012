"""Records behave alike in memory, in a file and on a server."""

import asyncio
import contextlib
import random
import time

import pytest

from app.store.opening import open_store


@pytest.fixture(params=["memory", "file", "server"])
def state(request, tmp_path):
    if request.param == "server":
        return request.getfixturevalue("redis").state
    return "memory" if request.param == "memory" else str(tmp_path / "state.db")


async def test_the_oldest_of_a_kind_go_at_its_limit_and_others_with_a_delete_or_with_age(state):
    values = {f"a:{n}": b'"%s"' % random.Random(n).randbytes(200).hex().encode() for n in range(10)}
    async with contextlib.aclosing(open_store(state, time.monotonic)) as store:
        records = store.records
        assert await records.save("b", {"b:short": b"1"}, 1, 1000)
        assert await records.save("c", {"c:long": b"2" * 5000}, 60, 1000)
        for key, value in values.items():
            assert await records.save("a", {key: value}, 60, 1500)
        assert await records.latest("a", 99) == [values[f"a:{n}"] for n in (9, 8, 7)]
        assert await records.delete(["a:8"])
        await asyncio.sleep(1.1)
        assert await records.fetch(["a:6", "a:7", "a:8", "b:short", "c:long"]) == [
            None,
            values["a:7"],
            None,
            None,
            b"2" * 5000,
        ]
