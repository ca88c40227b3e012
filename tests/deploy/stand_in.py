"""Plays systemctl, journalctl or launchctl, as far as `failwise service` uses them: stand_in.py PROGRAM ARGS

It really starts the installed command, with only the variables that a supervisor would give it.
"""

import os
import plistlib
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import psutil

FOLDER = Path(os.environ["STAND_IN_FOLDER"])
PID, ENABLED, JOURNAL = (FOLDER / name for name in ("pid", "enabled", "journal"))
OWN_VARIABLES = {"HOME": os.environ["HOME"], "PATH": "/usr/bin:/bin", "XDG_STATE_HOME": str(FOLDER / "other-state")}


def is_running():
    try:
        return psutil.Process(int(PID.read_text())).status() != psutil.STATUS_ZOMBIE
    except (FileNotFoundError, psutil.NoSuchProcess):
        return False


def start(command, variables, folder, log):
    with open(log, "ab") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        PID.write_text(str(subprocess.Popen(command, env=OWN_VARIABLES | variables, cwd=folder, **streams).pid))


def stop(waits):
    if is_running():
        psutil.Process(int(PID.read_text())).terminate()
    while waits and is_running():
        time.sleep(0.05)


def unit_words(unit, key):
    words = shlex.split(re.search(rf"(?m)^{key}=(.*)", unit)[1])
    return [os.fsdecode(word.encode().decode("unicode_escape").encode("latin-1")).replace("%%", "%") for word in words]


match sys.argv[1:]:
    case ["systemctl", "--user", "show", "--property=SubState", "--value", "failwise.service"]:
        print("running" if is_running() else "dead")
    case ["systemctl", "--user", "enable", "--force", path]:
        ENABLED.write_bytes(Path(path).read_bytes())
    case ["systemctl", "--user", "restart", "failwise.service"]:
        stop(waits=True)
        command = [word.replace("$$", "$") for word in unit_words(ENABLED.read_text(), "ExecStart")]
        variables = dict(word.split("=", 1) for word in unit_words(ENABLED.read_text(), "Environment"))
        start(command, variables, "/", JOURNAL)
    case ["systemctl", "--user", "stop", "failwise.service"]:
        stop(waits=True)
    case ["systemctl", "--user", "disable", "failwise.service"]:
        ENABLED.unlink()
    case ["journalctl", "--user-unit=failwise.service", *_]:
        print(JOURNAL.read_text())
    case ["launchctl", "print", domain] if domain.count("/") == 1:
        sys.exit(125) if "STAND_IN_LOGGED_OUT" in os.environ else print("type = login")
    case ["launchctl", "print", _]:
        print("\tstate = running") if is_running() else sys.exit(113)
    case ["launchctl", "bootout", _]:
        stop(waits=False) if is_running() else sys.exit(3)
    case ["launchctl", "bootstrap", _, path]:
        if is_running():
            sys.exit("Bootstrap failed: 5: Input/output error")
        job = plistlib.loads(Path(path).read_bytes())
        start(job["ProgramArguments"], job["EnvironmentVariables"], job["WorkingDirectory"], job["StandardErrorPath"])
    case ["systemctl", "--user", "daemon-reload"] | ["launchctl", "enable", _]:
        pass
    case unknown:
        sys.exit(f"the stand-in does not know {unknown}")
