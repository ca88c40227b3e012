"""What users install must serve a request with no checkout in sight. These tests reach the package index."""

import shutil
import subprocess
import sys

import pytest

from app.simulator import TEXT
from tests.support.chat import text_of
from tests.support.process import ROOT

UV = [sys.executable, "-m", "uv", "--quiet"]


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture
def source(tmp_path):
    """A copy of what git would hold if the working tree were committed now."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0")
    for name in names:
        if (ROOT / name).is_file():
            copy = tmp_path / "source" / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy)
    return tmp_path / "source"


def wheel(source):
    run(*UV, "build", "--wheel", "--python", sys.executable, "--out-dir", source.parent, cwd=source)
    return next(source.parent.glob("*.whl"))


def git_url(source):
    run("git", "init", cwd=source)
    run("git", "add", ".", cwd=source)
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    run("git", *identity, "commit", "--no-verify", "-m", "Snapshot", cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
async def test_an_installed_copy_serves(box, serve, source, tmp_path, package):
    run(*UV, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    run(*UV, "pip", "install", "--python", "env", package(source), cwd=tmp_path)
    shutil.rmtree(source)
    proxy = await serve(await box("omlx"), command=[tmp_path / "env/bin/failwise"])
    assert text_of(await proxy.chat()) == TEXT
