import re
from pathlib import Path

import pytest

from engines.inference.contract import Engine
from engines.inference.registry import KNOWN, Ability, abilities

PAGE = (Path(__file__).parents[2] / "docs/engines.md").read_text()
TOP = PAGE.split("\n## ")[0]
HEAD, _, *BODY = (line.strip("| ").split(" | ") for line in re.findall(r"(?m)^\|.*$", TOP))
ROWS = {cells[0]: dict(zip(HEAD, cells, strict=True)) for cells in BODY}


@pytest.mark.parametrize("engine", KNOWN, ids=lambda engine: engine.name)
def test_the_table_says_what_each_adapter_does(engine):
    row, can = ROWS[engine.title], abilities(engine)
    assert ("Refuses" in row["On overflow"]) == (Ability.OVERFLOW in can or engine.name == "ollama")
    assert ("cuts" in row["On overflow"].lower()) == engine.truncates_silently
    assert (row["Counts tokens"] != "No") == (Ability.COUNT in can)
    assert (row["Counts tokens"] == "The whole prompt") == (type(engine).count_prompt is not Engine.count_prompt)
    assert ("JSON" in row["Continues"]) == engine.wire.continues_json
    assert ("once loaded" in row["Window"] or "Grows" in row["Window"]) == bool(engine.assumed_window)
    assert (row["Thinking off"] != "No") == (Ability.THINKING_OFF in can)
    assert (row["Unloads"] != "No") == (Ability.UNLOAD in can)
