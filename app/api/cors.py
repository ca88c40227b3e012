"""No way in from a web page: a browser will send any page's request to a local port."""

import ipaddress
import socket
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cache

from app.api.errors import ApiError
from app.config import Config

LOCAL_SUFFIXES = (".localhost", ".local")
PREFLIGHT_SECONDS = "600"
DEFAULT_PORTS = {"http": 80, "https": 443}


def check_origin(headers: Mapping[str, str], config: Config) -> None:
    origin = _foreign_origin(headers)
    if origin is not None and not cors_headers(headers, config):
        raise _forbidden(f"A page at {origin[:200]!r} may not call failwise. To allow it, add it to cors_origins.")


def cors_headers(headers: Mapping[str, str], config: Config) -> dict[str, str]:
    """For any reply to a page that is allowed."""
    origin = _foreign_origin(headers)
    if origin is None or not any(origin_matches(origin, allowed) for allowed in config.cors_origins):
        return {}
    return {"access-control-allow-origin": origin, "access-control-expose-headers": "*", "vary": "origin"}


def _foreign_origin(headers: Mapping[str, str]) -> str | None:
    origin = headers.get("origin")
    return None if origin and origin.lower().partition("://")[2] == headers.get("host", "").lower() != "" else origin


def origin_matches(origin: str, allowed: str) -> bool:
    pattern = allowed.lower().rstrip("/").replace("[", "[[]")  # brackets hold an IPv6 address, not a set
    return any(fnmatchcase(spelling, pattern) for spelling in _spellings(origin.lower()))


def _spellings(origin: str) -> list[str]:
    """A browser leaves out the default port, and people leave out the scheme."""
    scheme, _, address = origin.partition("://")
    if scheme not in DEFAULT_PORTS:
        return [origin]
    has_port = ":" in address.rpartition("]")[2]
    addresses = [address] if has_port else [address, f"{address}:{DEFAULT_PORTS[scheme]}"]
    return [*addresses, *(f"{scheme}://{each}" for each in addresses)]


def preflight_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """For a browser that asks first."""
    return {
        "access-control-allow-methods": "GET, POST, DELETE",
        "access-control-allow-headers": headers.get("access-control-request-headers", ""),
        "access-control-allow-private-network": "true",
        "access-control-max-age": PREFLIGHT_SECONDS,
    }


def check_origin_and_host(headers: Mapping[str, str], config: Config) -> None:
    """A page can point its own name at 127.0.0.1, and so become our origin. A key stops that too."""
    check_origin(headers, config)
    if config.api_keys:
        return
    name = _name_in(headers.get("host", ""))
    if not _is_local(name) and not any(fnmatchcase(name, _name_in(allowed)) for allowed in config.allowed_hosts):
        raise _forbidden(f"The host {name[:200]!r} is not allowed. Add it to allowed_hosts, or set api_keys.")


def _name_in(address: str) -> str:
    host = address.lower().rpartition("://")[2].rstrip("/")
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0].removesuffix(".")


def _is_local(name: str) -> bool:
    """Names that nobody can register in the public DNS, and bare addresses, which cannot be pointed elsewhere."""
    if "." not in name or name.endswith(LOCAL_SUFFIXES) or name in ("host.docker.internal", _own_name()):
        return True
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


@cache
def _own_name() -> str:
    return socket.gethostname().lower()


def _forbidden(message: str) -> ApiError:
    return ApiError(403, message, "forbidden", "permission_error")
