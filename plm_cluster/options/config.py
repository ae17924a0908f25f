"""Config files: TOML with `command`, that command's options as keys, and perhaps a [job] table."""

import json
import os
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from ..errors import InputError, quoted, some, suggest
from ..files import reading
from .base import Options
from .job import JobOptions
from .kinds import FILES, GIVEN, LIST, NAMES


def read_config(path: Path, commands: Mapping[str, type[Options]]) -> tuple[str, dict[str, Any]]:
    """The command and its options, with paths taken relative to the file."""
    given = _load(path)
    table = given.pop("job", {})
    command = given.pop("command", None)
    if not isinstance(command, str) or command not in commands:
        raise InputError(
            f'{path} needs a line such as command = "forward". The commands are {some(commands, len(commands))}.'
        )
    declared = commands[command].declared()
    for key, value in given.items():
        if key not in declared:
            hint = suggest(key, [*declared, "job"], "keys")
            if key in JobOptions.declared():
                hint = f"Put it below a line [job] if it is for the scheduler. {hint}"
            raise InputError(f"{path}: `plm {command}` has no key {quoted(key)}. {hint}")
        option = declared[key]
        # Python's lists and tables can be made into text, so the kinds would let them pass.
        parts = value if isinstance(value, list) and option.kind in (NAMES, LIST, FILES, GIVEN) else [value]
        if any(isinstance(part, list | dict) for part in parts):
            raise InputError(f"{path}: {key} must be {option.kind.wanted}, not {quoted(value)}.")
        option.parse(value, f"{path}: {key}")
        is_names = option.kind is GIVEN and not os.path.exists(path.parent / str(value))  # noqa: PTH110 (never raises)
        if option.kind is FILES or (not is_names and option.kind.is_path and isinstance(value, str)):
            paths = [part if part.startswith("~") else path.parent / part for part in parts]
            given[key] = paths if isinstance(value, list) else paths[0]
    _job(path, table, declared)
    return command, given


def read_job(path: Path) -> JobOptions:
    """The [job] table."""
    return _job(path, _load(path).get("job", {}))


def config_text(command: str, options: Options) -> str:
    """A config that gives these options from any folder."""
    declared = options.declared()
    changed = {key: value for key, value in options.record().items() if getattr(options, key) != declared[key].default}
    # JSON's values are TOML's too, but for its surrogate pairs and a bare DEL.
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in changed.items())
    return f'command = "{command}"\n' + "".join(lines).replace("\x7f", "\\u007f")


def _load(path: Path) -> dict[str, Any]:
    try:
        with reading(path):
            return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None


def _job(path: Path, table: Any, commands_keys: Collection[str] = ()) -> JobOptions:
    if not isinstance(table, dict):
        raise InputError(f"{path}: job must be one table, which begins with the line [job].")
    declared = JobOptions.declared()
    for key in table:
        if key not in declared:
            hint = "Move it above [job]." if key in commands_keys else suggest(key, list(declared), "keys")
            raise InputError(f"{path}: [job] has no key {quoted(key)}. {hint}")
    job = JobOptions(**{key: declared[key].parse(value, f"{path}: [job] {key}") for key, value in table.items()})
    if job.time and job.notice >= job.time:
        raise InputError(f"{path}: [job] warning is how long before the limit a job stops. Make it less than time.")
    return job
