import pytest

from app.config import ConfigError, load_config


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def load(tmp_path):
    def load(source, environ=None, **flags):
        (tmp_path / "failwise.yaml").write_bytes(source.encode() if isinstance(source, str) else source)
        return load_config(environ=environ or {}, **flags)

    return load


@pytest.fixture
def refusal(load):
    def refusal(source, environ=None, **flags):
        with pytest.raises(ConfigError) as caught:
            load(source, environ, **flags)
        return str(caught.value)

    return refusal
