from app.store.memory import MAX_ENTRIES, PACKED_UP_TO, MemoryStore


async def test_it_is_bounded_in_bytes_and_drops_what_was_used_least_lately():
    store = MemoryStore(lambda: 0, max_bytes=10)
    store.put("k:a", b"1234", 9)
    store.put("k:b", b"1234", 9)
    await store.get(["k:a"])
    store.put("k:c", b"1234", 9)
    store.put("k:huge", b"1" * 11, 9)
    assert await store.get(["k:a", "k:b", "k:c", "k:huge"]) == [b"1234", None, b"1234", None]


async def test_a_long_value_comes_back_whole_and_is_charged_its_packed_size():
    store, value = MemoryStore(lambda: 0, max_bytes=1000), b'"%b"' % (b"the tide " * 1000)
    store.put("k:a", value, 9)
    assert await store.get(["k:a"]) == [value]


async def test_a_flood_of_one_kind_pushes_out_no_other():
    store = MemoryStore(lambda: 0)
    store.put("compaction:a", b"1", 9)
    for n in range(MAX_ENTRIES + 1):
        store.put(f"home:{n}", b"1", 9)
    assert await store.get(["compaction:a", "home:0", "home:1"]) == [b"1", None, b"1"]


async def test_a_value_too_large_to_pack_quickly_is_kept_as_it_is():
    value = b'"%b"' % (b"A" * PACKED_UP_TO)
    store = MemoryStore(lambda: 0)
    store.put("k:a", value, 9)
    assert (await store.get(["k:a"]))[0] is value
