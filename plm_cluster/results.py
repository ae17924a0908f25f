"""Result folders. Files get their final names only when all are whole, and `run.json` comes last."""

import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import pandas as pd

from .errors import InputError, some
from .files import partial_name, reading, replacing, synced, writing
from .lock import WHOLE, Lock, holders
from .version import __version__

FORMAT_VERSION = 1
RECORD = "run.json"
LOG, LEFT_OUT = "run.log", "left_out.tsv"
REPORT, FIGURES = "report.html", "figures"
_REPORTED = ".report"  # lists the files of a report, and so shows that they are ours
_UNFINISHED = ".unfinished"  # holds the command's name, and shows that files with its names are ours


def run_record(command: str, files: list[str]) -> dict[str, Any]:
    """How every `run.json` begins."""
    return {"format_version": FORMAT_VERSION, "version": __version__, "command": command, "files": files}


class ResultFolder:
    """The folder of one run: `names`, the log and the record. `job` names the part that this job does of it."""

    def __init__(self, path: Path, command: str, names: Collection[str], job: str = WHOLE) -> None:
        self.path, self._command, self._job = path, command, job
        self.lock = Lock(path, job)
        self._names = [*names, LOG]
        self.staged: dict[str, Path] = {}
        self._is_new = self._is_claimed = False

    def check(self, overwrite: bool) -> None:
        """Refuse the folder if anything in it would be lost unasked."""
        record = self.path / RECORD
        with writing(self.path):
            if self.path.exists() and not self.path.is_dir():
                raise InputError(f"{self.path} is a file, and --out must name a folder.")
            owner, ours = self._read_record() if record.exists() else (self._command, [])
            if record.exists() and owner == self._command and not overwrite:
                raise InputError(f"{self.path} holds a finished run. Choose another --out, or add --overwrite.")
            if (begun := unfinished_command(self.path)) is not None:
                owner, ours = begun or owner, self._names
            if owner != self._command:
                raise InputError(f"{self.path} holds a run of `plm {owner}`. Choose another --out.")
            if foreign := [name for name in self._names if name not in ours and (self.path / name).exists()]:
                raise InputError(f"{self.path} has {some(foreign)}, which plm did not write. Choose another --out.")

    def begin(self, overwrite: bool) -> None:
        """Make and claim the folder, and clear away what a killed run left half written."""
        self.check(overwrite)
        with writing(self.path):
            self._is_new = not self.path.exists()
            self.path.mkdir(parents=True, exist_ok=True)
            self._is_claimed = True
            self.lock.take()
            self.check(overwrite)  # the job that had the folder may just have finished
            for name in (RECORD, *self._names) if self._job == WHOLE else ():
                for partial in self.path.glob(f"{name}.{'[0-9a-f]' * 8}.partial"):
                    partial.unlink()
            if not unfinished_command(self.path):
                (self.path / _UNFINISHED).write_text(self._command)

    def stage(self, name: str, keep_if_unfinished: bool) -> Path:
        """Where to write a large file. A finished run's own file of that name stays until `finish`."""
        if keep_if_unfinished and not (self.path / RECORD).exists():
            return self.path / name
        self.staged[name] = partial_name(self.path / name)
        return self.staged[name]

    def close(self, has_saved_work: Callable[[], bool] = bool) -> None:
        """Give up the folder. A run that failed leaves no trace, unless there is work to continue from."""
        if not self._is_claimed:
            return
        with suppress(OSError, InputError):
            is_ours = self.lock.is_held
            self.lock.release()
            for staged in self.staged.values():
                staged.unlink(missing_ok=True)
            finished = self._read_record()[1] if (self.path / RECORD).exists() else []
            kept = [name for name in self._names if name not in finished and (self.path / name).exists()]
            if is_ours and not kept and not has_saved_work() and not holders(self.path):
                (self.path / _UNFINISHED).unlink(missing_ok=True)
            if self._is_new:
                self.path.rmdir()

    def finish(self, texts: Mapping[str, str], record: Mapping[str, Any]) -> None:
        """Write the files, and remove those of an earlier run that this one's record does not list."""
        with ExitStack() as renames:  # last in, first out: the record is renamed last
            for name, text in {RECORD: json.dumps(record, indent=2) + "\n", **texts}.items():
                with synced(renames.enter_context(replacing(self.path / name)), is_text=True) as file:
                    file.write(text)
            self.lock.check()
            _clear_report(self.path)
            for name in (RECORD, *self._names):
                if name not in record["files"]:
                    (self.path / name).unlink(missing_ok=True)
            for name, staged in self.staged.items():
                staged.replace(self.path / name)
        (self.path / _UNFINISHED).unlink(missing_ok=True)

    def _read_record(self) -> tuple[str, list[str]]:
        record = read_record(self.path / RECORD, "choose another --out")
        return record["command"], record["files"]


def write_report(folder: Path, files: Mapping[str, bytes], overwrite: bool) -> None:
    """It replaces an earlier one."""
    with writing(folder / REPORT):
        ours = _reported(folder)
        foreign = [name for name in files if (folder / name).exists() and name not in ours]
        if foreign and not overwrite:
            raise InputError(f"{folder} has {some(foreign)}, which plm did not write. Move it, or add --overwrite.")
        _clear_report(folder)
        (folder / _REPORTED).write_text("\n".join(files))
        (folder / FIGURES).mkdir(exist_ok=True)
    for name, content in files.items():
        with replacing(folder / name) as partial:
            partial.write_bytes(content)


def _reported(folder: Path) -> list[str]:
    text = (folder / _REPORTED).read_text(errors="replace") if (folder / _REPORTED).exists() else ""
    return re.findall(rf"(?m)^(?:{REPORT}|{FIGURES}/[\w-]+\.p(?:ng|df))$", text)


def _clear_report(folder: Path) -> None:
    if names := _reported(folder):
        for name in (*names, _REPORTED):
            (folder / name).unlink(missing_ok=True)
        with suppress(OSError):  # it may hold figures of the user's
            (folder / FIGURES).rmdir()


def unfinished_command(folder: Path) -> str | None:
    """Of the run that has begun in a folder, if one has."""
    with reading(folder), suppress(FileNotFoundError):
        return (folder / _UNFINISHED).read_text(errors="replace")
    return None


def read_record(path: Path, remedy: str) -> dict[str, Any]:
    """A finished run's record, of which the command and the files are sure to be there."""
    try:
        with reading(path):
            record = json.loads(path.read_bytes())
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path.parent} holds a run of a newer plm-cluster. Upgrade, or {remedy}.")
        return record | {"command": str(record["command"]), "files": list(record["files"])}
    except InputError:
        raise
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path.parent} has a {path.name} that plm did not write. {remedy.capitalize()}.") from None


def check_finished(folder: Path, command: str) -> None:
    remedy = f"give the --out folder of a finished `plm {command}`"
    with reading(folder):
        if not (folder / RECORD).is_file():
            raise InputError(f"{folder} holds no finished run. {remedy.capitalize()}.")
        if (owner := read_record(folder / RECORD, remedy)["command"]) != command:
            raise InputError(f"{folder} holds a run of `plm {owner}`. {remedy.capitalize()}.")


def finished_table(folder: Path, command: str, name: str, columns: Sequence[str]) -> pd.DataFrame:
    """Some columns of an earlier run's table, as the text that was written."""
    check_finished(folder, command)
    try:
        with reading(folder / name):
            return pd.read_csv(folder / name, sep="\t", usecols=columns, dtype=str, keep_default_na=False)
    except InputError:
        raise
    except ValueError:
        raise InputError(f"{folder / name} is not as plm wrote it: it needs the columns {some(columns)}.") from None
