"""What users install must serve a request with no checkout in sight. These tests reach the package index."""

import shutil
import subprocess
import sys

import pytest

from tests.support.chat import text_of
from tests.support.process import ROOT
from tests.support.simulator import TEXT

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


@pytest.fixture
def project(tmp_path):
    """A user's folder, with packages that are named like ours, and a plugin."""
    folder = tmp_path / "project"
    for name in ("app", "classifier", "engines"):
        (folder / name).mkdir(parents=True)
        (folder / name / "__init__.py").write_text("raise SystemExit('this is not failwise')")
    (folder / "theirs.py").write_text("def register(ctx):\n    open(__file__ + '.loaded', 'w').close()")
    return folder


def editable(source):
    return f"--editable={source}"


@pytest.mark.parametrize("package", [wheel, git_url, editable])
async def test_an_installed_copy_serves_beside_packages_named_like_ours(box, serve, source, project, tmp_path, package):
    run(*UV, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    run(*UV, "pip", "install", "--python", "env", package(source), cwd=tmp_path)
    if package is not editable:
        shutil.rmtree(source)
    command, env = [tmp_path / "env/bin/failwise"], {"PYTHONPATH": str(project)}
    proxy = await serve(await box("omlx"), command=command, env=env, plugins=["theirs", "app.hooks"])
    assert text_of(await proxy.chat()) == TEXT
    assert (project / "theirs.py.loaded").exists()
    assert "one of failwise's own packages" in proxy.log
