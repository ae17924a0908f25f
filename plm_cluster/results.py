"""Read a result folder: the record of its finished run, and the tables that the record vouches for."""

import json
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import xxhash

from .errors import InputError, quoted, some, suggest
from .files import checksum, reading
from .version import __version__

FORMAT_VERSION = 1
RECORD = "run.json"
LOG = "run.log"
LEFT_OUT = "left_out.tsv"
EVERY_TRAIT = "NA"  # in the trait column of that table, for what holds for all of them
CONVERTED = "converted.h5"
REPORT = "report.html"
FIGURES = "figures"
_SEAL = "record_checksum"
UNFINISHED = ".unfinished"  # holds the name of the command that has begun in the folder


def run_record(command: str, files: list[str]) -> dict[str, Any]:
    """How every `run.json` begins."""
    return {"format_version": FORMAT_VERSION, "version": __version__, "command": command, "files": files}


def sealed(record: dict[str, Any]) -> dict[str, Any]:
    """The record with a checksum of all its other values. The checksum does not depend on the file's spacing."""
    others = {key: value for key, value in record.items() if key != _SEAL}
    return others | {_SEAL: xxhash.xxh3_64_hexdigest(json.dumps(others).encode())}


def check_sealed(folder: Path, record: dict[str, Any]) -> None:
    """Refuse a record that is no longer as its run wrote it."""
    should_be_sealed = _SEAL in record or record["checksums"]  # a record with no checksums at all has no seal either
    if should_be_sealed and sealed(record)[_SEAL] != record.get(_SEAL):
        raise InputError(f"{folder / RECORD} is damaged or changed. Copy it again, or repeat the run in a new folder.")


def unfinished_command(folder: Path) -> str | None:
    """The command of the run that has begun in a folder, if one has."""
    with reading(folder), suppress(FileNotFoundError):
        return (folder / UNFINISHED).read_text(errors="replace")
    return None


def read_record(path: Path, remedy: str) -> dict[str, Any]:
    """A finished run's record. It is sure to have the command, the files, and whatever checksums the run took."""
    try:
        with reading(path):
            record = json.loads(path.read_bytes())
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path.parent} holds a run of a newer plm-cluster. Upgrade, or {remedy}.")
        return record | {
            "command": str(record["command"]),
            "files": list(record["files"]),
            "checksums": dict(record.get("checksums", {})),
        }
    except InputError:
        raise
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"{path.parent} has a {path.name} that plm did not write, or that is damaged. {remedy.capitalize()}."
        ) from None


def finished_record(folder: Path, *commands: str) -> dict[str, Any]:
    """The record of a folder that must hold a finished run of one of the `commands`."""
    remedy = "give the --out folder of a finished " + " or ".join(f"`plm {command}`" for command in commands)
    with reading(folder):
        if not (folder / RECORD).is_file():
            raise InputError(f"{folder} holds no finished run. {remedy.capitalize()}.")
    record = read_record(folder / RECORD, remedy)
    if record["command"] not in commands:
        raise InputError(f"{folder} holds a run of `plm {record['command']}`. {remedy.capitalize()}.")
    check_sealed(folder, record)
    return record


def named_traits(named: Sequence[str], known: list[str], where: object) -> list[str]:
    """The traits that --trait names, among the `known` of finished runs. `where` is their folder, for a message."""
    if list(named) == ["all"] and "all" not in known:
        return known
    for trait in named:
        if trait not in known:
            raise InputError(f"--trait: {where} has no {quoted(trait)}. {suggest(trait, known, 'traits')}")
    return list(named)


def check_unchanged(path: Path, record: dict[str, Any]) -> None:
    """Refuse a file of a finished run that is no longer as the run wrote it."""
    recorded = record["checksums"].get(path.name)
    if recorded and not (path.exists() and checksum(path) == recorded):
        raise damaged_result(path)


def damaged_result(path: Path) -> InputError:
    repeat = shlex.join(["plm", "run", str(path.with_name(RECORD)), "--overwrite"])
    return InputError(
        f"{path} is damaged, changed or missing. Copy it again, or delete it and make it again with `{repeat}`."
    )


def finished_table(folder: Path, command: str, name: str, columns: Sequence[str]) -> pd.DataFrame:
    """Some columns of an earlier run's table, as the text that was written."""
    check_unchanged(folder / name, finished_record(folder, command))
    try:
        with reading(folder / name):
            return pd.read_csv(folder / name, sep="\t", usecols=columns, dtype=str, keep_default_na=False)
    except InputError:
        raise
    except ValueError:
        raise InputError(f"{folder / name} is not as plm wrote it: it needs the columns {some(columns)}.") from None
