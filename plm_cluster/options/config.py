"""Config files: TOML with `command`, and that command's options as keys."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import InputError, some
from ..files import reading
from .base import Options


def read_config(path: Path, commands: Mapping[str, type[Options]]) -> tuple[str, dict[str, Any]]:
    """The command and its options, with paths taken relative to the file."""
    try:
        with reading(path):
            given = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    command = given.pop("command", None)
    if not isinstance(command, str) or command not in commands:
        raise InputError(f'{path} needs a line such as command = "forward". The commands are {some(commands)}.')
    for name, option in commands[command].declared().items():
        if option.kind.is_path and isinstance(given.get(name), str) and not given[name].startswith("~"):
            given[name] = path.parent / given[name]
    return command, given
