"""One job or array to submit, and how its values become text."""

import dataclasses
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..errors import InputError, quoted, suggest
from ..options.job import JobOptions

Role = Literal["convert", "run", "merge"]
_PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")  # ${NAME} is the shell's


@dataclass(frozen=True)
class Request:
    role: Role
    job: JobOptions
    arguments: tuple[str, ...]  # of plm
    name: str  # in the queue, where all the jobs of one result share it
    folder: Path  # for the script and the logs
    home: Path  # where the set-up lines run
    continues: bool = False  # whether it can stop at a checkpoint, and go on in another job
    parts: tuple[int, ...] = ()  # those to do, of job.array

    @property
    def script(self) -> Path:
        return self.folder / f"{self.role}.sh"

    def dependency(self, after: Sequence[str]) -> str:
        """On some jobs, as Slurm and PBS both write it."""
        return ":".join(["afterany" if self.role == "merge" else "afterok", *after])

    def log(self, part: str) -> str:
        """The log's name, given the text that stands for the part's number."""
        return f"part-{part}.log" if self.parts else f"{self.role}.log"


def without_gpus(job: JobOptions, cpus: int) -> JobOptions:
    """One rank, for a conversion or a merge. A directive with a placeholder sizes the analysis, so it is left out."""
    directives = job.cpu_directives
    if directives is None:
        directives = tuple(line for line in job.directives if not _PLACEHOLDER.search(line))
    queue = job.cpu_queue or job.queue
    return dataclasses.replace(
        job, nodes=1, gpus=0, ranks=1, cpus=cpus, array=None, launcher=None, queue=queue, directives=directives
    )


def filled(line: str, job: JobOptions) -> str:
    """A user's directive or launcher, with the job's sizes in it."""
    sizes = {name: getattr(job, name) for name in ("nodes", "gpus", "cpus", "total_ranks", "total_cpus")}
    sizes["ranks"] = job.node_ranks
    for name in _PLACEHOLDER.findall(line):
        if name not in sizes:
            raise InputError(f"[job] has {{{name}}} in {quoted(line)}. {suggest(name, list(sizes), 'placeholders')}")
    return _PLACEHOLDER.sub(lambda match: str(sizes[match[1]]), line)


def word(text: str | Path) -> str:
    """One word of bash, on one line: a line that began inside a path could be taken for a directive."""
    if str(text).isprintable():
        return shlex.quote(str(text))
    plain = (chr(byte) if 32 <= byte < 127 and byte not in b"\\'" else f"\\x{byte:02x}" for byte in os.fsencode(text))
    return f"$'{''.join(plain)}'"


def clock(seconds: int) -> str:
    """The one form of a time that all the schedulers read alike."""
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def megabytes(size: int, shares: int = 1) -> int:
    return -(-size // (shares << 20))
