"""The checkpoints and finished parts in a result folder. NAME is `run` or, for example, `3-of-16`.

    NAME.checkpoint, NAME.previous    The last two checkpoints
    NAME.traits-*                     Finished traits, once they are many, so that they are not written again
    NAME.part                         A finished part
    NAME.output                       The matches of a part of `align`, as plain text. The part has their checksum.

All but the last have the format of `saved.py`, which does not depend on the ranks or the mode.
"""

import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError, count, ranges_text
from ..files import checksum, reading, replacing, synced, writing
from ..lock import WHOLE, holders
from . import saved
from .identity import Identity
from .ownership import Journal, is_there
from .saved import Damaged, Saved, read_header
from .split import Part

DONE = "part"
CHECKPOINT = "checkpoint"
PREVIOUS = "previous"
TRAITS = "traits"
OUTPUT = "output"  # what a finished part has made, if that is too large for its entries
_KINDS = f"{DONE}|{CHECKPOINT}|{PREVIOUS}|{OUTPUT}|{TRAITS}-[0-9a-f]{{8}}"
_NAME = re.compile(rf"(?:{WHOLE}|([0-9]+)-of-([0-9]+))\.({_KINDS})(\.[0-9a-f]{{8}}\.partial)?")
_SAMPLED = 3  # other parts' files that a part looks at; were it all, an array would read the square of its size


class WorkFile(NamedTuple):
    """A file of parts/ that has one of our names."""

    path: Path
    part: Part | None
    kind: str
    is_partial: bool  # whether it still has the temporary name under which it is written

    @property
    def n_parts(self) -> int | None:
        return self.part.of if self.part else None


def job_name(part: Part | None) -> str:
    return f"{part.number}-of-{part.of}" if part else WHOLE


class PartsFolder:
    """The folder parts/ within a result folder. A run that is not split keeps its checkpoints there too."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self.path = out / "parts"

    def path_of(self, part: Part | None, kind: str) -> Path:
        return self.path / f"{job_name(part)}.{kind}"

    def files(self) -> list[WorkFile]:
        """The checkpoints and finished parts, which all begin with a header, in the order of their parts."""
        return [file for file in self.all_files() if not file.is_partial and file.kind != OUTPUT]

    def all_files(self) -> list[WorkFile]:
        """The same with the outputs, and with the files that are half written."""
        with reading(self.path):
            paths = list(self.path.glob("*"))
        files = []
        for path in paths:
            if name := _NAME.fullmatch(path.name):
                number, n_parts, kind, partial_ending = name.groups()
                part = Part(int(number), int(n_parts)) if number else None
                files.append(WorkFile(path, part, kind, bool(partial_ending)))
        return sorted(files, key=lambda file: (file.part or (), file.kind))

    def remove(self, files: Iterable[WorkFile], and_folder: bool = False) -> None:
        """Delete those of the files that are ours. An output goes before the part that vouches for it."""
        with writing(self.path):
            for file in sorted(files, key=lambda file: file.kind != OUTPUT):
                if file.is_partial or self.is_ours(file.path):
                    file.path.unlink(missing_ok=True)
        if and_folder:
            with suppress(OSError):
                self.path.rmdir()

    def write_output(self, part: Part, texts: Iterable[bytes]) -> str:
        """Write what a part has made, and give its checksum."""
        path = self.path_of(part, OUTPUT)
        self.check_ours([path])
        with replacing(path) as partial:
            self.path.mkdir(exist_ok=True)
            with synced(partial) as file:
                file.writelines(texts)
            written = checksum(partial)
            Journal(self.out).enter({path.name: written})
            self.check_ours([path])
        return written

    def is_ours(self, path: Path) -> bool:
        """Whether plm wrote the file that has this one of our names."""
        try:
            if path.is_symlink() or not path.is_file():
                return False
            if path.suffix != f".{OUTPUT}":
                return saved.is_ours(path)
            stamp = checksum(path)
            if Journal(self.out).has(path.name, stamp):
                return True
            return stamp.encode() in path.with_suffix(f".{DONE}").read_bytes()  # a finished part records it too
        except (InputError, FileNotFoundError):
            return False

    def check_ours(self, paths: Iterable[Path]) -> None:
        """Refuse to go on if a file that is not ours is where one of ours must go."""
        for path in paths:
            if is_there(path) and not self.is_ours(path):
                raise InputError(
                    f"{path} is a file that plm did not write, or that changed after it did. "
                    "Move it away, or choose another --out."
                )

    def has_work(self) -> bool:
        return any(self.is_ours(file.path) for file in self.files())

    def has_work_of(self, version: str) -> bool:
        """Whether that release of plm-cluster saved any of it."""
        for file in self.files():
            with suppress(InputError):  # a damaged file, or one that its job has just replaced
                if read_header(file.path).get("version") == version:
                    return True
        return False

    def other_command(self, command: str) -> str | None:
        """The command whose work is saved here, if it is not this one."""
        for file in self.files()[:_SAMPLED]:
            with suppress(InputError, KeyError):  # a damaged file, or one that its job has just replaced
                if read_header(file.path)["command"] != command:
                    return Saved(file.path).header["command"]
        return None

    def foreign(self, identity: Identity, n_parts: int | None, files: Iterable[WorkFile]) -> dict[WorkFile, str]:
        """Those of the files that are of another run, and why."""
        found = {}
        for file in files:
            try:
                why = identity.difference(read_header(file.path))
                if why:
                    Saved(file.path)  # which raises Damaged if the difference is a flipped bit
            except InputError as error:
                if isinstance(error, Damaged) or not file.path.exists():  # its job may just have moved on
                    continue
                raise
            if why or file.n_parts != n_parts:
                found[file] = why or f"it {_split_text(file.n_parts)}, and this one {_split_text(n_parts)}"
        return found

    def in_the_way(self, identity: Identity, part: Part | None) -> list[WorkFile]:
        """The files of other runs, which are refused unless they may be discarded."""
        files = self.files()
        n_parts = part.of if part else None
        suspects = [file for file in files if file.part == part or file.n_parts != n_parts] + files[:_SAMPLED]
        foreign = self.foreign(identity, n_parts, suspects)
        if not foreign:
            return []
        if identity.options.overwrite:
            return list(self.foreign(identity, n_parts, files))
        file, why = next(iter(foreign.items()))
        merge = f" (`plm merge {shlex.quote(str(self.out))}` joins its parts)" if file.part and not part else ""
        raise InputError(
            f"{self.out} holds another, unfinished run: {why}. Go on with that one as it was{merge}, "
            "choose another --out, or add --overwrite to discard it."
        )

    def part(self, part: Part) -> Saved:
        found = Saved(self.path_of(part, DONE))
        if found.header["part"] != str(part):
            raise Damaged(f"{found.path} holds part {found.header['part']}.")
        return found

    def finished(self, n_parts: int) -> dict[int, Saved]:
        """The parts that are done, and whose files are whole."""
        found = {}
        for file in self.files():
            if file.kind == DONE and file.part and file.part.of == n_parts:
                with suppress(Damaged):
                    found[file.part.number] = self.part(file.part)
        return found

    def checkpoint(self, part: Part | None) -> tuple[Saved | None, dict[Path, str]]:
        """A job's latest checkpoint that is whole, and what is wrong with any later ones."""
        faults: dict[Path, str] = {}
        for path in (self.path_of(part, kind) for kind in (CHECKPOINT, PREVIOUS)):
            try:
                return Saved(path), faults
            except Damaged as error:
                faults[path] = str(error)
            except InputError:
                if path.exists():
                    raise
        return None, faults

    def n_parts(self) -> int | None:
        """The number of parts of the run that is here, or None if that is not split."""
        sizes = sorted({file.n_parts or 0 for file in self.files()})
        if len(sizes) > 1:
            raise InputError(
                f"{self.path} has files of several runs: one {', one '.join(_split_text(n) for n in sizes)}. "
                "Delete those that you do not want."
            )
        return max(sizes, default=0) or None

    def all_parts(self, n_parts: int) -> list[Saved]:
        """Refuse unless every part is finished."""
        finished = self.finished(n_parts)
        missing = [number for number in range(1, n_parts + 1) if number not in finished]
        if missing:
            damaged = [number for number in missing if self.path_of(Part(number, n_parts), DONE).exists()]
            why = f" (damaged: {ranges_text(damaged)})" if damaged else ""
            lack = f"{self.out} lacks {len(missing):,} of its {count(n_parts, 'part')}{why}."
            raise InputError(f"{lack} {self._advice(missing, n_parts)}")
        return list(finished.values())

    def _advice(self, missing: list[int], n_parts: int) -> str:
        alive = {holder.name for holder in holders(self.out) if holder.is_alive}
        running = [number for number in missing if job_name(Part(number, n_parts)) in alive]
        idle = sorted(set(missing) - set(running))
        sentences = []
        if running:
            sentences.append(f"Wait for those that are running: {ranges_text(running)}.")
        if idle:
            which = "the others" if running else "they"
            sentences.append(
                f"Unless {which} are queued, run them with `plm submit` or your own script: --array={ranges_text(idle)}"
            )
        return " ".join(sentences)


def _split_text(n_parts: int | None) -> str:
    return f"has {count(n_parts, 'part')}" if n_parts else "is not split"
