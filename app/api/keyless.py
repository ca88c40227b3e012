"""The routes that need no key."""

from collections.abc import Callable

from app.fleet.fleet import Fleet

# Each with what it says when the answer is no.
CHECKS: dict[str, tuple[Callable[[Fleet], bool], str]] = {
    "/health": (lambda fleet: fleet.has_started, "starting"),
    "/ready": (lambda fleet: any(backend.up for backend in fleet.backends.values()), "no backend is up"),
}
PAGE_FILES = {  # they hold no data
    "/": ("index.html", "text/html"),
    "/status.css": ("status.css", "text/css"),
    "/status.js": ("status.js", "text/javascript"),
}
