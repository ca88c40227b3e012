"""The reference tables say what the code does."""

import pytest

from app.cli import COMMANDS
from app.server.reload import NEED_A_RESTART
from scripts.update_docs import BLOCK, TABLES, UNWRITTEN, updated
from tests.docs.manual import PAGES, code, rows
from tests.support.process import ROOT


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_generated_tables_are_current(page):
    text = page.read_text(encoding="utf-8")
    assert text == updated(text), "run: python -m scripts.update_docs"
    assert UNWRITTEN not in text, "a new row needs its words"


def test_every_table_and_command_is_in_the_manual():
    markers = {block[2] for page in PAGES for block in BLOCK.finditer(page.read_text(encoding="utf-8"))}
    assert markers == TABLES.keys() - {"command"} | {f"command {name}" for name in COMMANDS}


def test_a_rewrite_keeps_written_cells_and_follows_the_codes_rows():
    text = updated("<!-- generated: mendings -->\n| `gone` | a | b |\n| `json` | c | d |\n<!-- end -->")
    assert "`gone`" not in text
    assert "| `json` | c | d |" in text
    assert f"| `encoding` | {UNWRITTEN} | {UNWRITTEN} |" in text


def test_the_keys_that_need_a_restart():
    assert {key for keys, _ in rows("operations.md", "Live config") for key in code(keys)} == set(NEED_A_RESTART)


def test_every_package_is_among_the_folders():
    documented = {ROOT / folder.strip("`") for folder, _ in rows("architecture.md", "Folders")}
    packages = {file.parent for top in ("app", "engines") for file in (ROOT / top).glob("*/__init__.py")}
    assert packages - documented == set()
    assert [folder for folder in documented if not folder.is_dir()] == []
