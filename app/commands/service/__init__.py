"""`failwise service`: keeps failwise running, as a launchd agent or a systemd user unit."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

from app.commands.configured import add_config_argument, explains_config_errors
from app.commands.nearby import local_url
from app.commands.printing import table
from app.commands.service.checks import answers, config_for_service, refuse_what_would_not_start
from app.commands.service.supervisors import RUNNING, Supervisor, local_supervisor, settings_folder
from app.config import ConfigError, find_config, load_config
from app.config.loader import DEFAULT_FILE, SERVICE_LINK
from app.core import logs

START_WITHIN = 30  # seconds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True)
    install = actions.add_parser("install", help="start it now and at each login; run it again to restart")
    add_config_argument(install)
    install.add_argument("--print", action="store_true", help="print the unit or the plist, and write nothing")
    install.set_defaults(action=_install)
    actions.add_parser("uninstall", help="stop it for good; config, state and log stay").set_defaults(action=_uninstall)
    actions.add_parser("status", help="tell whether it runs and answers").set_defaults(action=_status)
    log = actions.add_parser("logs", help="print the end of its log")
    log.add_argument("-n", "--lines", type=int, default=100, metavar="N", help="default: 100")
    log.add_argument("-f", "--follow", action="store_true", help="go on printing until Ctrl-C")
    log.set_defaults(action=_logs)


@explains_config_errors
def run(args: argparse.Namespace) -> int:
    logs.configure("text")
    logs.logger.setLevel("WARNING")
    try:
        return int(args.action(local_supervisor(), args))
    except OSError as error:  # also a supervisor that this machine does not have
        raise ConfigError(f"cannot use {error.filename or 'a file'}: {error.strerror}") from None


def _link() -> Path:
    return settings_folder() / SERVICE_LINK


def _install(supervisor: Supervisor, args: argparse.Namespace) -> int:
    installed = _link().readlink() if _link().is_symlink() else None  # a restart keeps its config, from any folder
    if not (found := find_config(args.config or installed)):
        usual = _link().parent / DEFAULT_FILE
        raise ConfigError(f"a service needs a config. Pass --config, or write this in {usual}:\nbackends: [HOST:PORT]")
    file = found.absolute()
    config = config_for_service(file)
    # Not the `failwise` on PATH: a clone has none. -P keeps the working folder off the import path.
    command = [sys.executable, "-P", "-m", "failwise_launcher", "serve", "--config", str(file)]
    definition = supervisor.definition(command, file.parent, _environment())
    if args.print:
        sys.stdout.buffer.write(definition)
        return 0
    refuse_what_would_not_start(file, config, supervisor.state() == RUNNING)
    for path in (supervisor.file, _link()):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
    supervisor.file.write_bytes(definition)
    supervisor.file.chmod(0o644)  # launchd refuses a file that a group may write to
    _link().symlink_to(file)
    supervisor.start()
    deadline = time.monotonic() + START_WITHIN
    while not answers(config) and time.monotonic() < deadline:
        time.sleep(0.2)
    status = _status(supervisor, args)
    print(
        "\nIt is installed, but does not serve. See `failwise service logs`." if status else f"\n{supervisor.lifetime}"
    )
    return status


def _environment() -> dict[str, str]:
    """What decides where the state and the plugins are. A blank hides the supervisor's own value."""
    state_home = os.environ.get("XDG_STATE_HOME", "")
    import_path = [os.path.abspath(each) for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]
    return {
        "XDG_STATE_HOME": state_home if os.path.isabs(state_home) else "",
        "PYTHONPATH": os.pathsep.join(import_path),
    }


def _uninstall(supervisor: Supervisor, args: argparse.Namespace) -> int:
    is_installed = supervisor.file.exists()
    if is_installed:
        supervisor.remove()
    _link().unlink(missing_ok=True)
    print("Removed the service. Its config, state and log stay." if is_installed else "The service is not installed.")
    return 0


def _status(supervisor: Supervisor, args: argparse.Namespace) -> int:
    if not (supervisor.file.exists() and _link().is_symlink()):
        print("The service is not installed. Run `failwise service install`.")
        return 1
    file = _link().readlink()
    facts = {"Service": supervisor.state(), "Defined in": str(supervisor.file), "Config": str(file)}
    try:
        config = load_config(file, environ={})
    except ConfigError as error:
        is_well = False
        facts["Problem"] = f"the next start would fail: {error}"
    else:
        is_well = facts["Service"] == RUNNING and answers(config)
        facts["Base URL"] = f"{local_url(config.listen)}/v1" + ("" if is_well else " (the service does not answer)")
    print("\n".join(table(list(facts.items()))))
    return 0 if is_well else 1


def _logs(supervisor: Supervisor, args: argparse.Namespace) -> int:
    return subprocess.run(supervisor.log_command(args.lines, args.follow)).returncode
