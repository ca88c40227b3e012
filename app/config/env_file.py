"""The file `env` beside the config: variables that can change while failwise runs."""

import io
import os
import re
from collections.abc import Mapping
from pathlib import Path

from dotenv.parser import parse_stream
from yaml.reader import Reader, ReaderError

from app.config.document import VARIABLE_NAME
from app.config.errors import ConfigError

CURLY_QUOTES = tuple("“”„‘’«")
SHELL_EXPANDS = re.compile(r"[$`]|^~")


def env_file_of(config_file: Path) -> Path:
    return config_file.parent / "env"


def read_env_file(config_file: Path | None, environ: Mapping[str, str]) -> dict[str, str]:
    """A line that cannot be read is an error, as skipping it could drop the keys. No error quotes a line."""
    if not config_file or not os.path.isfile(file := env_file_of(config_file)):  # a folder `env` is a virtualenv
        return {}
    try:
        text = Reader(file.read_bytes()).buffer[:-1].removeprefix("\ufeff")  # the encodings that the config takes
    except OSError as error:
        if isinstance(error, PermissionError) and "INVOCATION_ID" in os.environ and file.stat().st_uid == 0:
            return {}  # a system unit's EnvironmentFile, which systemd has read as root
        raise ConfigError(f"{file}: cannot read the variables: {error.strerror}") from None
    except ReaderError:
        raise ConfigError(f"{file}: this is not plain text; save the file as UTF-8") from None
    variables = {}
    for name, value, original, is_broken in parse_stream(io.StringIO(text, newline=None)):
        if name is None and not is_broken:  # a comment
            continue
        line = original.line + re.split(r"\S", original.string)[0].count("\n")  # the parser counts from blank lines
        if name is None or value is None or not VARIABLE_NAME.fullmatch(name):
            cure = "expected NAME=value, with any quotes closed; rename the file if it is not meant for failwise"
            raise ConfigError(f"{file}, line {line}: {cure}")
        if value.startswith(CURLY_QUOTES):
            raise ConfigError(f"{file}, line {line}: these quotes are curly; type straight ones, or none")
        is_literal = original.string.partition("=")[2].lstrip().startswith("'") or not SHELL_EXPANDS.search(value)
        if is_literal:
            variables[name] = value
        elif name not in environ:  # if it is, a shell has run this file. The text of $(command) must not become a key
            raise ConfigError(f"{file}, line {line}: $, ` and ~ expand nothing here; put the value in single quotes")
    return variables
