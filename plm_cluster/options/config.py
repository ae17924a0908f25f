"""Config files: TOML with `command`, and that command's options as keys."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import InputError, quoted, some, suggest
from ..files import reading
from .base import Options
from .kinds import LIST, NAMES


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
    declared = commands[command].declared()
    for key, value in given.items():
        if key not in declared:
            raise InputError(
                f"{path}: `plm {command}` has no key {quoted(key)}. {suggest(key, list(declared), 'keys')}"
            )
        option = declared[key]
        # Python's lists and tables can be made into text, so the kinds would let them pass.
        parts = value if isinstance(value, list) and option.kind in (NAMES, LIST) else [value]
        if any(isinstance(part, list | dict) for part in parts):
            raise InputError(f"{path}: {key} must be {option.kind.wanted}, not {quoted(value)}.")
        option.parse(value, f"{path}: {key}")
        if option.kind.is_path and isinstance(value, str) and not value.startswith("~"):
            given[key] = path.parent / value
    return command, given
