"""launchd and systemd, as far as one user's service needs them."""

import os
import plistlib
import re
import subprocess
import sys
import time
from pathlib import Path

from app.config import ConfigError
from app.config.loader import config_home

STOP_WITHIN = 70  # seconds; answers get 45, and plugins 15
RUNNING = "running"  # both supervisors call it that

UNIT = """\
# Written by `failwise service install`. For your own changes, run `systemctl --user edit failwise`.
[Unit]
Description=failwise, a proxy for local inference boxes

[Service]
# systemd takes no quote or backslash in a program's own path, so a shell becomes failwise.
ExecStart=/bin/sh -c 'cd "$$0" && exec "$$@"' {arguments}
ExecReload=/bin/sh -c 'kill -HUP $$MAINPID'
Environment={environment}
SyslogIdentifier=failwise
Restart=on-failure
RestartSec=5
# "mixed" spares a plugin's child processes until the timeout.
KillMode=mixed
TimeoutStopSec={stop_within}
UMask=0077

[Install]
WantedBy=default.target
"""


def settings_folder() -> Path:
    if folder := config_home():
        return folder
    raise ConfigError("HOME is not set, so there is no user to run the service for")


class Systemd:
    name = "failwise.service"
    lifetime = "It starts when you log in. To start it at boot and keep it after you log out: loginctl enable-linger"

    def __init__(self) -> None:
        self.file = settings_folder() / "systemd/user" / self.name

    def definition(self, command: list[str], folder: Path, environment: dict[str, str]) -> bytes:
        arguments = " ".join(_unit_word(word).replace("$", "$$") for word in [str(folder), *command])
        variables = " ".join(_unit_word(f"{name}={value}") for name, value in environment.items())
        return UNIT.format(arguments=arguments, environment=variables, stop_within=STOP_WITHIN).encode()

    def state(self) -> str:
        return self._systemctl("show", "--property=SubState", "--value", self.name).strip()

    def start(self) -> None:
        self._systemctl("enable", "--force", str(self.file))  # by path, as systemd may have another XDG_CONFIG_HOME
        self._systemctl("restart", self.name)

    def remove(self) -> None:
        if self.state() != "dead":  # `stop` fails for a unit that systemd has never loaded
            self._systemctl("stop", self.name)
        self._systemctl("disable", self.name)
        self.file.unlink(missing_ok=True)
        self._systemctl("daemon-reload")

    def log_command(self, lines: int, follows: bool) -> list[str]:
        command = ["journalctl", f"--user-unit={self.name}", "--output=cat", "--no-pager", f"--lines={lines}"]
        return [*command, "--follow"] if follows else command

    def _systemctl(self, *arguments: str) -> str:
        return _output_of("systemctl", "--user", *arguments)


def _unit_word(text: str) -> str:
    """Quoted as systemd.syntax(7) has it."""
    escaped = re.sub(rb'["\\]|[^ -~]', lambda match: rb"\x%02x" % ord(match[0]), os.fsencode(text))
    return '"' + escaped.decode().replace("%", "%%") + '"'


class Launchd:
    name = "local.failwise"
    lifetime = "It starts when you log in. If boxes on the LAN are down, allow Python under Privacy > Local Network."

    def __init__(self) -> None:
        self.file = Path.home() / f"Library/LaunchAgents/{self.name}.plist"
        self._log = Path.home() / "Library/Logs/failwise.log"
        self._domain = f"gui/{os.getuid()}"
        self._target = f"{self._domain}/{self.name}"

    def definition(self, command: list[str], folder: Path, environment: dict[str, str]) -> bytes:
        job = {
            "Label": self.name,
            "ProgramArguments": [*command, "--log-file", str(self._log)],
            "WorkingDirectory": str(folder),
            "EnvironmentVariables": environment,
            "StandardErrorPath": str(self._log),  # for a Python that fails before failwise opens its log
            "RunAtLoad": True,
            "KeepAlive": True,
            "ExitTimeOut": STOP_WITHIN,
            "ProcessType": "Interactive",  # any other type has its CPU and I/O throttled
            "Umask": 0o077,
        }
        return plistlib.dumps(job)

    def state(self) -> str:
        if not _output_of("launchctl", "print", self._domain, may_fail=True):  # as over SSH, after a restart
            cure = 'log in there, or see "With nobody logged in" in docs/operations.md'
            raise ConfigError(f"launchd runs an agent only while you are logged in at this Mac's screen; {cure}")
        found = re.search(r"(?m)^\s*state = (.+)", self._described())
        return found[1] if found else "not loaded"

    def start(self) -> None:
        self._unload()  # launchd reads the file only when it loads a job
        self._log.parent.mkdir(parents=True, exist_ok=True)
        _output_of("launchctl", "enable", self._target)
        _output_of("launchctl", "bootstrap", self._domain, str(self.file))

    def remove(self) -> None:
        self._unload()
        self.file.unlink()

    def log_command(self, lines: int, follows: bool) -> list[str]:
        command = ["tail", "-n", str(lines)]
        return [*command, "-F", str(self._log)] if follows else [*command, str(self._log)]

    def _described(self) -> str:
        return _output_of("launchctl", "print", self._target, may_fail=True)

    def _unload(self) -> None:
        """`bootout` fails for a job that is not loaded, and can return while answers are still finishing."""
        _output_of("launchctl", "bootout", self._target, may_fail=True)
        deadline = time.monotonic() + STOP_WITHIN + 5
        while self._described():
            if time.monotonic() > deadline:
                raise ConfigError(f"`launchctl bootout {self._target}` did not stop the service")
            time.sleep(0.2)


Supervisor = Launchd | Systemd


def local_supervisor() -> Supervisor:
    return Launchd() if sys.platform == "darwin" else Systemd()


def _output_of(*command: str, may_fail: bool = False) -> str:
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode and not may_fail:
        raise ConfigError(f"`{' '.join(command)}` failed: {result.stderr.strip()}")
    return "" if result.returncode else result.stdout
