"""Put a report's files into a result folder, and take them out again, without touching a file of the user's."""

import itertools
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import xxhash

from ..errors import InputError, some
from ..files import reading, replacing, writing
from ..log import Log
from ..results import FIGURES, REPORT
from .ownership import ANY_CONTENTS, has_stamp, is_there

_LIST = ".report"  # has a line for each file of the report: its name and, after a tab, its checksum
_LINE = re.compile(rf"({REPORT}|{FIGURES}/[\w-]+\.p(?:ng|df))(?:\t([0-9a-f]+))?")


def write_report(folder: Path, files: Mapping[str, bytes], overwrite: bool, log: Log) -> None:
    """Replace the last report. With `overwrite`, a user's file that has one of the names is renamed."""
    with writing(folder / REPORT):
        ours = _our_files(folder)
        foreign = [name for name in (*files, _LIST) if is_there(folder / name) and name not in ours]
        if foreign and not overwrite:
            raise InputError(
                f"{folder} has {some(foreign)}, which plm did not write, or which changed after it did. "
                "Move it away, or add --overwrite to have it renamed."
            )
        (folder / FIGURES).mkdir(exist_ok=True)
        for name in foreign:
            log.warn(f"{folder / name} is not as plm wrote it, and is kept as {_move_aside(folder / name)}.")
        for name in ours:
            (folder / name).unlink()
    lines = [f"{name}\t{xxhash.xxh3_64_hexdigest(content)}\n" for name, content in files.items()]
    for name, content in {_LIST: "".join(lines).encode(), **files}.items():
        with replacing(folder / name) as partial:
            partial.write_bytes(content)


def clear_report(folder: Path) -> None:
    """Delete the report of a run that is being replaced."""
    if ours := _our_files(folder):
        for name in ours:
            (folder / name).unlink()
        with suppress(OSError):  # it may hold figures of the user's
            (folder / FIGURES).rmdir()


def _our_files(folder: Path) -> list[str]:
    """The files of the last report that are as it wrote them, and then their list."""
    if not (folder / _LIST).is_file():
        return []
    with reading(folder / _LIST):
        lines = (folder / _LIST).read_text(errors="replace").splitlines()
    entries = [entry for line in lines if (entry := _LINE.fullmatch(line))]
    if len(entries) < len(lines):
        return []
    stamps = {entry[1]: entry[2] or ANY_CONTENTS for entry in entries}
    return [*(name for name, stamp in stamps.items() if has_stamp(folder / name, [stamp])), _LIST]


def _move_aside(path: Path) -> Path:
    names = (path.with_stem(f"{path.stem}.kept-{number}") for number in itertools.count(1))
    return path.rename(next(name for name in names if not is_there(name)))
