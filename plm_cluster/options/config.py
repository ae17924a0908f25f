"""Config files: TOML with `command`, that command's options as keys, and perhaps a [job] table."""

import json
import os
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from ..errors import InputError, quoted, some, suggest
from ..files import reading
from .base import Option, Options
from .job import JobOptions
from .kinds import FILES, GIVEN, LIST, MAIN_LOCI, NAMES

_PATH_OR_NAMES = GIVEN, MAIN_LOCI


def read_config(path: Path, commands: Mapping[str, type[Options]]) -> tuple[str, dict[str, Any]]:
    """The command and its options, with paths taken relative to the file."""
    given = _load(path)
    job_table = given.pop("job", {})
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
        _check_value(declared[key], value, f"{path}: {key}")
        given[key] = _with_paths_from(path.parent, declared[key], value)
    _job_options(path, job_table, declared)  # a mistake there is reported even if no job is submitted
    return command, given


def _check_value(option: Option, value: Any, label: str) -> None:
    """TOML's lists and tables can be turned into text, so the kinds alone would let a misplaced one pass."""
    takes_list = option.kind in (NAMES, LIST, FILES, *_PATH_OR_NAMES)
    parts = value if takes_list and isinstance(value, list) else [value]
    if any(isinstance(part, list | dict) for part in parts):
        raise InputError(f"{label} must be {option.kind.wanted}, not {quoted(value)}.")
    option.parse(value, label)


def _with_paths_from(folder: Path, option: Option, value: Any) -> Any:
    """The value, with any paths in it taken relative to `folder`."""

    def from_folder(text: str) -> str | Path:
        return text if text.startswith("~") else folder / text

    if option.kind is FILES and isinstance(value, list):
        return [from_folder(text) for text in value]
    if not option.kind.is_path or not isinstance(value, str) or value in option.kind.words:
        return value
    is_names = option.kind in _PATH_OR_NAMES and not os.path.exists(folder / value)  # noqa: PTH110 (never raises)
    return value if is_names else from_folder(value)


def read_job(path: Path) -> JobOptions:
    """The [job] table."""
    return _job_options(path, _load(path).get("job", {}))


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


def _job_options(path: Path, table: Any, command_keys: Collection[str] = ()) -> JobOptions:
    """Check the [job] table. `command_keys` are the command's own keys, which may have been put there by mistake."""
    if not isinstance(table, dict):
        raise InputError(f"{path}: job must be one table, which begins with the line [job].")
    declared = JobOptions.declared()
    for key in table:
        if key not in declared:
            hint = "Move it above [job]." if key in command_keys else suggest(key, list(declared), "keys")
            raise InputError(f"{path}: [job] has no key {quoted(key)}. {hint}")
    job = JobOptions(**{key: declared[key].parse(value, f"{path}: [job] {key}") for key, value in table.items()})
    if job.time and job.notice >= job.time:
        raise InputError(f"{path}: [job] warning is how long before the limit a job stops. Make it less than time.")
    return job
