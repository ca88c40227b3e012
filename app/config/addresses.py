"""Where failwise listens, and where its backends are."""

import re
from collections.abc import Collection
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import SplitResult, urlsplit

from pydantic import BaseModel, ConfigDict, Field, model_validator

from app.config.values import text

LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}
LOCAL_SUFFIXES = (".local", ".localhost", ".localdomain", ".lan", ".home", ".home.arpa", ".internal", ".svc", ".test")

_HOST_NAME = re.compile(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?")
_PASTED_ROUTE = re.compile(r"/(chat/completions|completions|embeddings|models|messages|responses|rerank)$")
_VERSION = re.compile(r"/v\d+((alpha|beta)\d*)?(/|$)")


class Listen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    host: str = "127.0.0.1"
    port: int = Field(default=8400, ge=0, le=65535)

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: object) -> object:
        return value if isinstance(value, dict) else _host_and_port(text(value))

    @property
    def is_loopback(self) -> bool:
        address = _ip(self.host)
        return address.is_loopback if address else self.host.lower() == "localhost"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _host_and_port(typed: str) -> dict[str, str]:
    typed = typed.lower().removeprefix("http://").rstrip("/")
    if typed.isdecimal():
        typed = f":{typed}"
    match = re.fullmatch(r"(?:\[(?P<v6>.+)\]|(?P<host>[^:]*))(?::(?P<port>[0-9]{1,9}))?", typed)
    host = (match["v6"] or match["host"]) if match else ""
    if not match or (host and not _is_host(host)):
        raise ValueError("needs HOST:PORT, such as 127.0.0.1:8400 or [::1]:8400")
    if match["port"] and int(match["port"]) > 65535:
        raise ValueError("the port must be from 0 to 65535")
    return {name: part for name, part in (("host", host), ("port", match["port"])) if part}


def _ip(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def _is_host(host: str) -> bool:
    mistyped_address = host.replace(".", "").isdecimal()
    return _ip(host) is not None or (not mistyped_address and _HOST_NAME.fullmatch(host) is not None)


def _split(typed: str) -> SplitResult:
    if re.match(r"[^/]*@", typed.split("://", 1)[-1]):
        raise ValueError("a URL cannot hold a user name or password; give the key as the backend's api_key")
    try:
        parts = urlsplit(typed if "://" in typed else f"//{typed}")
        valid = _is_host(parts.hostname or "") and parts.port != 0 and " " not in typed and typed.isprintable()
    except ValueError:
        valid = False
    if not valid or parts.scheme not in ("", "http", "https") or parts.hostname in ("http", "https"):
        raise ValueError("needs an http or https URL, such as http://studio.local:8000")
    if parts.query:
        raise ValueError("a URL cannot hold a query; a key goes in the backend's api_key")
    return parts


def _likely_scheme(parts: SplitResult) -> str:
    """A cloud's key must not travel in the clear for want of a scheme."""
    host = parts.hostname or ""
    public = "." in host and not _ip(host) and not host.endswith(LOCAL_SUFFIXES)
    return "https" if parts.port == 443 or (public and parts.port is None) else "http"


def backend_url(value: object) -> str:
    """The server's root, from whatever was pasted."""
    parts = _split(text(value))
    path = _PASTED_ROUTE.sub("", parts.path.rstrip("/"))
    root = re.sub(r"(?i)(/+v1)+$", "", path)
    if _VERSION.search(root):  # Its own prefix, so a last /v1 belongs to it.
        root = path
    return f"{parts.scheme or _likely_scheme(parts)}://{parts.netloc.lower().rstrip(':')}{root}"


def api_prefix(url: str) -> str:
    return url if _VERSION.search(urlsplit(url).path) else f"{url}/v1"


def backend_name(url: str, taken: Collection[str]) -> str:
    """A name for a backend that was given none: studio.local-8000."""
    parts = urlsplit(url)
    stem = re.sub(r"[^a-z0-9._]+", "-", parts.netloc.replace("[::1]", "localhost")).strip("-") or "backend"
    candidates = (stem, *(f"{stem}-{number}" for number in range(2, len(taken) + 2)))
    return next(name for name in candidates if name not in taken)
