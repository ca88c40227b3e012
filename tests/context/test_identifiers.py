import pytest

from engines.context.cuts import head, tail
from engines.context.identifiers import CHUNK, Ledger, identifiers

KINDS = [
    "JG7FMM",
    "IFOYYZ",
    "credit_card_2929732",
    "FACT-12",
    "2024-05-21",
    "10.0.0.12",
    "4815162342",
    "src/app/main.py",
    "/home/用户/文件.txt",
    "~/.config/app",
    "C:\\work\\notes.txt",
    "setup.py",
    "https://example.com/a?b=c&d=e#f",
    "9fceb02d0ae598e95dc970b74767f19372d61af8",
    "123e4567-e89b-12d3-a456-426614174000",
    "mia.li@example.com",
]


@pytest.mark.parametrize("around", ["See {}.", '{{"id": "{}"}}', "({}),", "请看{}。", "line\\n{} next"])
@pytest.mark.parametrize("word", KINDS)
def test_identifiers_are_found_whole(word, around):
    assert list(identifiers(around.format(word))) == [word]


def test_prose_has_none():
    assert not identifiers("On the 22nd, and/or later, we waited 100ms for 1,250 well-known users... e.g. Памела.")


def test_a_chunk_boundary_splits_none():
    words = [f"order_{i:06}" for i in range(CHUNK // 2)]
    assert list(identifiers(" ".join(words))) == words


def test_short_room_goes_to_the_weightier_and_then_the_newer():
    ledger = Ledger()
    ledger.add("USER-1", weight=4)
    ledger.add("TOOL-1")
    ledger.add("TOOL-2")
    assert ledger.listing(14) == "USER-1 TOOL-2"
    assert ledger.listing(14, without={"USER-1"}) == "TOOL-2 TOOL-1"


def test_a_cut_leaves_no_half_of_an_identifier():
    assert head("see FACT-123 now", 11) == "see "
    assert tail("see FACT-123 now", 11) == " now"
