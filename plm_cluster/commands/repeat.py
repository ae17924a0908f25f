"""What it takes to repeat a finished run from its record."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import InputError, some
from ..files import checksum
from ..log import Log
from ..options.base import Options, flag
from ..results import read_record
from ..store import Store, is_store

_NOT_REPEATED = ("threads", "overwrite", "save_index")  # the first was chosen for one machine
_REMEDY = "give a config file, or the run.json of a finished run"


def read_run(path: Path, commands: Mapping[str, type[Options]]) -> tuple[str, dict[str, Any]]:
    """The command and its options."""
    record = read_record(path, _REMEDY)
    command = record["command"]
    if command not in commands or not isinstance(record.get("options"), dict):
        raise InputError(f"{path} is of `plm {command}`, and only {some(commands, len(commands))} can be repeated.")
    recorded = commands[command].as_recorded(record["options"])
    given = {name: value for name, value in recorded.items() if name not in _NOT_REPEATED}
    return command, given | {"out": path.parent}  # the folder may have moved


def check_inputs(path: Path, options_type: type[Options], replaced: Collection[str]) -> None:
    """Warn of each input that has changed, but for those of the options that are `replaced`."""
    record = read_record(path, _REMEDY)
    if lacking := options_type.not_files(record["options"], replaced):
        name, kind = next(iter(lacking.items()))
        raise InputError(f"{path}: {name} was a {kind} in Python. Give a file with {flag(name)}.")
    for file in record.get("inputs", ()):
        if file["option"] not in replaced and file["path"] and _has_changed(Path(file["path"]), file["checksum"]):
            Log().warn(f"{file['path']} has changed since the run in {path.parent}, so the results may differ.")


def _has_changed(path: Path, recorded: str) -> bool:
    """The run itself reports a file that cannot be read."""
    with suppress(InputError):
        if not is_store(path):
            return checksum(path) != recorded
        with Store(path) as store:
            return store.checksum != recorded
    return False
