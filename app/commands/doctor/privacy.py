"""Local Network Privacy, by which macOS 15 and later keep a program from the LAN (Apple's TN3179). No I/O.

A denied connection fails with "no route to host", as one to a box that is switched off may. Tools run from Terminal or
over SSH are exempt and launchd agents are not, so the doctor may reach a box that the service cannot.
"""

import ipaddress
import platform
from collections.abc import Iterator

import httpx

from app.commands.doctor.findings import Finding, note
from app.fleet.backend import Backend
from app.fleet.transport import is_local

NO_ROUTE = "[Errno 65]"  # EHOSTUNREACH, as macOS numbers it
CURE = (
    "in System Settings > Privacy & Security > Local Network, allow the app or the Python that runs failwise; "
    "or run it from Terminal, over SSH or as a launchd daemon, which need no permission"
)


def check_privacy(backend: Backend) -> Iterator[Finding]:
    if platform.system() != "Darwin" or not _is_on_lan(httpx.URL(backend.config.url).host):
        return
    if not backend.problem:
        yield note("under a launchd agent, macOS's Local Network Privacy may still deny this box, with errno 65")
    elif NO_ROUTE in backend.problem.message:
        yield note("if the box is on, errno 65 is likely macOS's Local Network Privacy denying this program", CURE)


def _is_on_lan(host: str) -> bool:
    try:
        is_loopback = ipaddress.ip_address(host).is_loopback
    except ValueError:
        is_loopback = host.rpartition(".")[2] == "localhost"
    return is_local(host) and not is_loopback
