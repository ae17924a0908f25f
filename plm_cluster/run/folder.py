"""Write a result folder. Files get their final names only when all are whole, and `run.json` comes last."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import InputError, some
from ..files import partial_name, synced, writing
from ..lock import WHOLE, Lock, holders
from ..options import RUNS
from ..results import CONVERTED, LOG, RECORD, UNFINISHED, read_record, sealed, unfinished_command
from ..store import Store
from .ownership import ANY_CONTENTS, Journal, has_stamp, is_there, stamp_of
from .parts_folder import PartsFolder
from .report_files import clear_report


class ResultFolder:
    """The folder of one run, which may write the files in `names`, the log and the record.

    `job` names the part of the run that this job does, and `inputs` are the paths that it reads.
    """

    def __init__(
        self, path: Path, command: str, names: Collection[str], job: str = WHOLE, inputs: Collection[Path] = ()
    ) -> None:
        self.path = path
        self.lock = Lock(path, job)
        self._command = command
        self._job = job
        self._names = [*names, LOG]
        self._inputs = {source.resolve() for source in inputs}
        self._journal = Journal(path)
        self._parts_folder = PartsFolder(path)
        self.staged: dict[str, Path] = {}
        self._is_new = False
        self._is_claimed = False

    def check(self, overwrite: bool) -> None:
        """Refuse the folder if anything in it would be lost unasked."""
        with writing(self.path):
            self._check_runs(overwrite)
            self._check_inputs()
            # A part replaces none of these files, so it leaves the reading of recorded ones to the merge.
            recorded = {} if self._job == WHOLE else self._finished_stamps()
            self._check_files([name for name in self._names if name not in recorded])

    def begin(self, overwrite: bool) -> None:
        """Make and claim the folder, and clear away what a killed run left half written."""
        with writing(self.path):
            self._check_runs(overwrite)
            self._is_new = not self.path.exists()
            self.path.mkdir(parents=True, exist_ok=True)
            self.lock.take()
            self.check(overwrite)  # under the lock: the job that had the folder may just have finished
            begun = unfinished_command(self.path)
            if begun is not None and self._job == WHOLE:
                for partial in self.path.glob(f"*.{'[0-9a-f]' * 8}.partial"):
                    if partial.name.rsplit(".", 2)[0] in (RECORD, *self._names):
                        partial.unlink()
            if older := self._older_stamps():
                self._journal.enter(older)
            self._is_claimed = True
            if begun != self._command:
                (self.path / UNFINISHED).write_text(self._command)

    def stage(self, name: str) -> Path:
        """Where to write a file, which gets its name when the run finishes."""
        assert name in (RECORD, *self._names), f"{name} is not among the `files` of {self._command}"
        self.staged[name] = partial_name(self.path / name)
        return self.staged[name]

    def place_early(self, name: str) -> Path:
        """Give a staged file its name now, so that a later start can use it, and say where the file is.

        Beside a finished run it stays staged, since that run must stay whole until this one has succeeded.
        """
        if (self.path / RECORD).exists():
            return self.staged[name]
        with writing(self.path / name):
            self._check_files([name])
            self._journal.enter({name: stamp_of(self.staged[name], name)})
            return self.staged.pop(name).replace(self.path / name)

    def finish(self, texts: Mapping[str, str], record: Mapping[str, Any]) -> dict[str, Any]:
        """Write the files, remove those of an earlier run, and give the record with the files' checksums."""
        for name, text in texts.items():
            self._write(name, text)
        stamps = {name: stamp_of(self.staged.get(name, self.path / name), name) for name in record["files"]}
        record = sealed({**record, "checksums": stamps})
        self._write(RECORD, json.dumps(record, indent=2) + "\n")
        with writing(self.path):
            self.lock.check()
            self._check_files([name for name in self.staged if name != RECORD])
            # While there is no record, the journal speaks for the old files and the new.
            self._journal.enter(self._finished_stamps())
            self._journal.enter(stamps)
            clear_report(self.path)
            (self.path / RECORD).unlink(missing_ok=True)
            for name, known in self._stamps().items():
                path = self.path / name
                if name not in stamps and path.resolve() not in self._inputs and has_stamp(path, known):
                    path.unlink()
            for name, staged in self.staged.items():  # the record was staged last
                staged.replace(self.path / name)
        with suppress(InputError):  # the result is whole
            self._parts_folder.remove(self._parts_folder.all_files(), and_folder=True)
        self._journal.clear()
        return record

    def close(self) -> None:
        """Give up the folder. It stays claimed only while it has saved work to continue from, or another live job."""
        with suppress(OSError, InputError):
            is_ours = self._is_claimed and self.lock.is_held
            self.lock.release()
            for staged in self.staged.values():
                staged.unlink(missing_ok=True)
            if is_ours and not self._parts_folder.has_work() and not holders(self.path):
                (self.path / UNFINISHED).unlink(missing_ok=True)
            if self._is_new:
                self.path.rmdir()

    def _write(self, name: str, text: str) -> None:
        with synced(self.stage(name), is_text=True) as file:
            file.write(text)

    def _check_runs(self, overwrite: bool) -> None:
        """Refuse a folder that another run has finished in, or has work in."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file, and --out must name a folder.")
        if record := self._record():
            self._check_command(record["command"])
            if not overwrite:
                raise InputError(f"{self.path} holds a finished run. Choose another --out, or add --overwrite.")
        self._check_command(self._parts_folder.other_command(self._command) or self._command)
        begun = unfinished_command(self.path)
        if not begun or begun == self._command:
            return
        if begun not in RUNS and not begun.startswith("bench "):
            raise self._not_ours([UNFINISHED])
        if any(holder.is_alive for holder in self.lock.others()):
            self._check_command(begun)

    def _check_command(self, command: str) -> None:
        if command != self._command:
            raise InputError(f"{self.path} holds a run of `plm {command}`. Choose another --out.")

    def _check_inputs(self) -> None:
        """The conversion is no such danger: a run that is given it as its store keeps it."""
        for path in (self.path, *(self.path / name for name in self._names if name != CONVERTED)):
            if path.resolve() in self._inputs:
                raise InputError(f"{path} is an input of this run, which would replace it. Choose another --out.")

    def _check_files(self, names: Collection[str]) -> None:
        """Refuse to go on if a file that is not ours has one of the names."""
        stamps = self._stamps()
        there = [name for name in names if is_there(self.path / name)]
        if foreign := [name for name in there if not has_stamp(self.path / name, stamps.get(name, ()))]:
            raise self._not_ours(foreign)

    def _not_ours(self, names: list[str]) -> InputError:
        return InputError(
            f"{self.path} has {some(names)}, which plm did not write, or which changed after it did. "
            f"Move {'it' if len(names) == 1 else 'them'} away, or choose another --out."
        )

    def _record(self) -> dict[str, Any]:
        """The finished run's, or an empty one."""
        return read_record(self.path / RECORD, "choose another --out") if is_there(self.path / RECORD) else {}

    def _finished_stamps(self) -> dict[str, str]:
        if not (record := self._record()):
            return {}
        return {name: record["checksums"].get(name, ANY_CONTENTS) for name in self._names if name in record["files"]}

    def _stamps(self) -> dict[str, set[str]]:
        """All that are recorded, by name."""
        stamps = self._journal.stamps()
        for name, stamp in self._finished_stamps().items():
            stamps.setdefault(name, set()).add(stamp)
        for name, stamp in self._older_stamps().items():
            stamps.setdefault(name, set()).add(stamp)
        return stamps

    def _older_stamps(self) -> dict[str, str]:
        """An unfinished run of 0.1.0 has no journal. Its conversion has an origin, or has saved work beside it."""
        path = self.path / CONVERTED
        if not (self.path / UNFINISHED).exists() or self._is_claimed or not path.exists():
            return {}
        with suppress(InputError), Store(path) as store:
            if store.written_by == "plm-cluster 0.1.0" and (store.origin != "none" or self._parts_folder.has_work()):
                return {CONVERTED: stamp_of(path, CONVERTED)}
        return {}
