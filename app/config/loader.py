"""The file, the environment and the flags, combined into one Config."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from app.config import keys
from app.config.addresses import backend_name
from app.config.document import Document, read_document
from app.config.env_file import read_env_file
from app.config.errors import ConfigError, NoBackends
from app.config.explain import problems
from app.config.models import Config
from app.config.values import is_state_file

DEFAULT_FILE = Path("failwise.yaml")
SERVICE_LINK = "failwise/service-config"  # points at the config of the installed service
MAX_FILE_BYTES = 1 << 20
MAX_PROBLEMS = 10


def config_home(environ: Mapping[str, str] = os.environ) -> Path | None:
    """The same on macOS, where people also look in ~/.config for a command's settings."""
    choices = (environ.get("XDG_CONFIG_HOME", ""), os.path.join(environ.get("HOME", ""), ".config"))
    return next((Path(choice) for choice in choices if os.path.isabs(choice)), None)


def find_config(
    path: Path | None = None, environ: Mapping[str, str] = os.environ, *, only_here: bool = False
) -> Path | None:
    """The file to read. One that was named is returned even if it is missing, so that loading says so.

    Someone who names backends outside a file wants those, and not the user's config with its keys and paid backends.
    """
    if named := path or environ.get("FAILWISE_CONFIG", "").strip():
        return Path(os.path.expanduser(named))
    places = [DEFAULT_FILE]
    if not (only_here or environ.get("FAILWISE_BACKENDS", "").strip()) and (home := config_home(environ)):
        if os.path.islink(home / SERVICE_LINK):
            places.append((home / SERVICE_LINK).readlink())
        places.append(home / "failwise" / DEFAULT_FILE)
    return next(filter(os.path.lexists, places), None)


def load_config(
    path: Path | None = None,
    *,
    backends: Sequence[str] = (),
    listen: str | None = None,
    environ: Mapping[str, str] = os.environ,
    to_serve: bool = True,
) -> Config:
    """A flag beats its variable. Either replaces the file's `listen`, and adds to its backends and keys.

    The file `env` beats `environ`, so that an edit of it always counts, and a shell agrees with the service.
    A config that is not `to_serve` needs neither backends nor keys.
    """
    file = find_config(path, environ, only_here=bool(backends))
    environ = {**environ, **read_env_file(file, environ)}
    document = read_document(str(file), _read(file), environ) if file else Document("")
    outside = _outside_the_file(backends, listen, environ)
    config = _validate(document, _combine(document, outside)).written_in(document)
    if to_serve and not config.backends:
        advice = "pass --backend URL, set FAILWISE_BACKENDS, or list them under 'backends' in"
        place = f"{config.place('backends')}: " if "backends" in document.data else ""
        raise NoBackends(f"{place}no backends: {advice} {file or DEFAULT_FILE}")
    if to_serve:
        _refuse_open_door(config, Document("") if "listen" in outside else document)
    if not file:
        return config
    folder = file.absolute().parent
    return _with_state_path(with_plugin_paths(config, folder), folder)


def _with_state_path(config: Config, folder: Path) -> Config:
    if not (config.state and is_state_file(config.state)):
        return config
    return config.model_copy(update={"state": str(folder / os.path.expanduser(config.state))})


def with_plugin_paths(config: Config, folder: Path) -> Config:
    """A plugin's file is found beside the config, wherever failwise was started."""
    plugins = [str(folder / os.path.expanduser(name)) if name.endswith(".py") else name for name in config.plugins]
    return config.model_copy(update={"plugins": tuple(dict.fromkeys(plugins))})


def _read(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            raw = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{file}: cannot read the config: {error.strerror}") from None
    if len(raw) > MAX_FILE_BYTES:
        raise ConfigError(f"{file}: too large for a config (over {MAX_FILE_BYTES >> 20} MB)")
    return raw


def _outside_the_file(backends: Sequence[str], listen: str | None, environ: Mapping[str, str]) -> dict[str, Any]:
    """Each is checked by itself, so that an error names the flag or variable and not a line."""
    sources = (
        ("backends", "--backend", ",".join(backends), "FAILWISE_BACKENDS"),
        ("listen", "--listen", listen, "FAILWISE_LISTEN"),
        ("api_keys", "", None, "FAILWISE_API_KEYS"),
    )
    outside = {}
    for key, flag, given, variable in sources:
        if value := given or environ.get(variable, "").strip():
            outside[key] = getattr(_validate(Document(flag if given else variable), {key: value}), key)
    return outside


def _combine(document: Document, outside: dict[str, Any]) -> dict[str, Any]:
    own = _validate(document, {key: document.data.get(key) for key in ("backends", "api_keys") if key in outside})
    combined = document.data | outside
    if "api_keys" in outside:
        combined["api_keys"] = keys.combined(own.api_keys, outside["api_keys"])
    if "backends" in outside:
        combined["backends"] = backends = dict(own.backends)
        for backend in outside["backends"].values():
            if all(backend.url != other.url for other in backends.values()):
                backends[backend_name(backend.url, backends)] = backend
    return combined


def _validate(document: Document, data: dict[str, Any]) -> Config:
    try:
        return Config.model_validate(data)
    except ValidationError as error:
        found = [(document.line_of(at), path, cause) for at, path, cause in problems(error)]
    found.sort(key=lambda problem: problem[0] or 0)
    raise ConfigError("\n".join(document.describe(path, cause, line) for line, path, cause in found[:MAX_PROBLEMS]))


def _refuse_open_door(config: Config, document: Document) -> None:
    if not (config.listen.is_loopback or config.api_keys or config.allow_anonymous):
        cause = (
            f"{config.listen} can be reached from other machines, and there are no keys; "
            "set api_keys or FAILWISE_API_KEYS, or write allow_anonymous: true in the config"
        )
        raise ConfigError(document.describe(("listen",), cause))
