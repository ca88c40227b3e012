"""`failwise service`, in a home of its own and under stand-ins for the supervisors."""

import asyncio
import contextlib
import json
import os
import plistlib
import shlex
import shutil
import socket
import subprocess
import sys

import httpx
import psutil
import pytest

from tests.support.chat import QUESTION
from tests.support.process import ROOT, eventually, free_port

ODD = """a "b" 'c' 100%h $HOME ${X} \\n é ;"""
MAIN = "from app.commands import service as s; s.local_supervisor = s.supervisors.{}; import app.__main__"
# Their types are those of launchd.plist(5).
LAUNCHD_KEYS = {
    "Label": str,
    "ProgramArguments": list,
    "KeepAlive": bool,
    "RunAtLoad": bool,
    "WorkingDirectory": str,
    "EnvironmentVariables": dict,
    "Umask": int,
    "ExitTimeOut": int,
    "StandardErrorPath": str,
    "ProcessType": str,
}


class User:
    def __init__(self, folder):
        self.supervisor = "Systemd"
        self.port = free_port()
        self.home = folder / ODD
        self.config = self.home / "project/failwise.yaml"
        self.config.parent.mkdir(parents=True)
        self.stand_ins = folder / "stand-ins"
        self.stand_ins.mkdir()
        for name in ("systemctl", "journalctl", "launchctl"):
            command = shlex.join([sys.executable, str(ROOT / "tests/deploy/stand_in.py"), name])
            (self.stand_ins / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (self.stand_ins / name).chmod(0o755)
        (self.stand_ins / "tail").symlink_to(shutil.which("tail"))
        self.env = {
            "HOME": str(self.home),
            "PATH": str(self.stand_ins),  # the real supervisors are out of reach
            "PYTHONPATH": str(ROOT),
            "STAND_IN_FOLDER": str(self.stand_ins),
        }

    def write_config(self, **settings):
        self.config.write_text(json.dumps({"listen": self.port, "backends": [f"127.0.0.1:{free_port()}"]} | settings))

    async def run(self, *args, status=0, **env):
        command = [sys.executable, "-c", MAIN.format(self.supervisor), *args]
        result = await asyncio.to_thread(
            subprocess.run, command, env=self.env | env, cwd=self.home, capture_output=True, text=True, timeout=120
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout + result.stderr

    async def install(self, *args, **options):
        return await self.run("service", "install", "--config", "project/failwise.yaml", *args, **options)

    async def is_answered(self, key):
        async with httpx.AsyncClient(trust_env=False, headers={"x-api-key": key}) as http:
            url = f"http://127.0.0.1:{self.port}/v1/chat/completions"
            return (await http.post(url, json={"model": "m", "messages": QUESTION})).status_code == 200

    def files(self):
        return {path for path in self.home.rglob("*") if not path.is_dir()}


@pytest.fixture
def user(tmp_path):
    user = User(tmp_path)
    yield user
    with contextlib.suppress(FileNotFoundError, psutil.NoSuchProcess):
        process = psutil.Process(int((user.stand_ins / "pid").read_text()))
        if str(user.config) in process.cmdline():
            process.kill()


@pytest.mark.parametrize(("supervisor", "has_xdg"), [("Systemd", True), ("Launchd", False)])
async def test_from_install_to_uninstall(user, box, supervisor, has_xdg):
    user.supervisor = supervisor
    if has_xdg:
        user.env |= {"XDG_CONFIG_HOME": str(user.home / "c"), "XDG_STATE_HOME": str(user.home / "s")}
    user.write_config(backends=[(await box()).url], api_keys={"laptop": "${KEY}"})
    env_file = user.config.with_name("env")
    env_file.write_text("KEY=first-secret\n")
    assert f"http://127.0.0.1:{user.port}/v1" in await user.install()
    assert await user.is_answered("first-secret")

    env_file.write_text("KEY=second-secret\n")
    await eventually(lambda: user.is_answered("second-secret"))
    assert not await user.is_answered("first-secret")

    before = (user.stand_ins / "pid").read_text()
    (user.home / "failwise.yaml").write_text("another: config")
    await user.run("service", "install")
    (user.home / "failwise.yaml").unlink()
    assert (user.stand_ins / "pid").read_text() != before
    assert await user.is_answered("second-secret")

    # From another folder, and with no option.
    assert str(user.config) in await user.run("service", "status")
    assert {row["key"] for row in json.loads(await user.run("usage", "--json"))} == {"laptop"}
    assert f"127.0.0.1:{user.port}" in await user.run("connect", "openai")
    assert "already listening" in " ".join((await user.run("doctor")).split())
    log = await user.run("service", "logs")
    assert "config reloaded" in log and "-secret" not in log and "unknown_route" not in log

    env_file.write_text("KEY second-secret\n")
    assert "env, line 1" in await user.run("service", "install", status=2)
    assert "the next start would fail" in await user.run("service", "status", status=1)
    assert await user.is_answered("second-secret")

    await user.run("service", "uninstall")
    with pytest.raises(httpx.ConnectError):
        await user.is_answered("second-secret")
    kept = {path.name for path in user.files()} - {"failwise.log"}
    assert kept - {f"state-{user.port}.db-{part}" for part in ("wal", "shm")} == {
        "failwise.yaml",
        "env",
        f"state-{user.port}.db",
    }
    assert "not installed" in await user.run("service", "status", status=1)
    assert "not installed" in await user.run("service", "uninstall")


@pytest.mark.parametrize(
    ("settings", "shell", "cause"),
    [
        ({"lisen": 1}, {}, "line 1: unknown key"),
        ({"api_keys": "${KEY}"}, {"KEY": "a-secret"}, "none of this shell's variables"),
        ({}, {"FAILWISE_API_KEYS": "a-secret"}, "would not see FAILWISE_API_KEYS"),
        ({"listen": 0}, {}, "a fixed port"),
        ({"compression": {"engine": "nonesuch"}}, {}, "nonesuch"),
        ({"state": "failwise.yaml"}, {}, "failwise.yaml"),
    ],
)
async def test_a_config_that_would_not_start_is_refused(user, settings, shell, cause):
    user.write_config(**settings)
    refusal = await user.install(status=2, **shell)
    assert cause in refusal and "a-secret" not in refusal
    assert user.files() == {user.config}


async def test_nothing_is_installed_without_a_config_the_port_or_a_supervisor(user):
    assert f"{user.home}/.config/failwise/failwise.yaml" in await user.run("service", "install", status=2)
    user.write_config()
    with socket.create_server(("127.0.0.1", user.port)):
        assert "cannot listen" in await user.install(status=2)
    (user.stand_ins / "systemctl").write_text("#!/bin/sh\necho Failed to connect to bus >&2; exit 1")
    assert "Failed to connect to bus" in await user.install(status=2)
    (user.stand_ins / "systemctl").unlink()
    assert "cannot use systemctl" in await user.install(status=2)
    user.supervisor = "Launchd"
    assert "With nobody logged in" in await user.install(status=2, STAND_IN_LOGGED_OUT="1")
    assert user.files() == {user.config}


async def test_the_plist_has_only_documented_keys(user):
    user.supervisor = "Launchd"
    user.write_config()
    job = plistlib.loads((await user.install("--print")).encode())
    assert {key: type(value) for key, value in job.items()}.items() <= LAUNCHD_KEYS.items()
    assert job["ProcessType"] in ("Background", "Standard", "Adaptive", "Interactive")
    assert all(isinstance(each, str) for each in [*job["ProgramArguments"], *job["EnvironmentVariables"].values()])
    assert os.path.isabs(job["ProgramArguments"][0])
    assert list(user.home.iterdir()) == [user.config.parent]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
async def test_systemd_reads_the_unit_as_it_was_meant(user, tmp_path):
    user.write_config()
    unit = tmp_path / "failwise.service"
    unit.write_text(await user.install("--print", XDG_STATE_HOME=str(user.home)))
    assert list(user.home.iterdir()) == [user.config.parent]

    def verify(level):
        env = {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path), "SYSTEMD_LOG_LEVEL": level}
        command = [shutil.which("systemd-analyze"), "--user", "verify", unit]
        return subprocess.run(command, env=env, capture_output=True, text=True, check=True)

    assert "failwise.service" not in verify("info").stderr
    dump = verify("debug").stdout
    assert "SystemCallFilter" not in dump and "NoNewPrivileges: yes" not in dump
    assert f"Environment: XDG_STATE_HOME={user.home}\n" in dump
    words = shlex.split(dump.split("Command Line: ")[1].splitlines()[0].replace("\\$", "$"))
    assert words[-1].replace("$$", "$") == str(user.config)
