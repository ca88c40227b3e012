import pytest

from app.config.unbuilt import UNBUILT

BOX = "backends: {a: box}\n"
# A setting -> a use of it on line 2, and the same turned off.
USES = {
    "state": (BOX + "state: redis://box", BOX + "state: off"),
}


@pytest.mark.parametrize("setting", UNBUILT)
def test_is_refused_unless_empty_or_off(setting, load, refusal):
    used, off = USES[setting]
    assert refusal(used).startswith(f"failwise.yaml, line 2: {setting.replace('*', 'a')}: this version")
    assert list(load(off).backends) == ["a"]
