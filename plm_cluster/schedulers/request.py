"""One job or array to submit, and how its values become text."""

import dataclasses
import math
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
_PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")  # ${NAME} is left for the shell.


@dataclass(frozen=True)
class JobRequest:
    """A job to submit. With `parts`, it is an array that has a task for each part."""

    role: Role
    job: JobOptions
    arguments: tuple[str, ...]  # of plm
    name: str  # the job's name in the queue, which all the jobs of one result share
    folder: Path  # for the script and the logs
    home: Path  # where the set-up lines run
    continues: bool = False  # whether the job can stop at a checkpoint, and go on in another job
    parts: tuple[int, ...] = ()  # the numbers of the parts to do, out of job.array

    @property
    def script(self) -> Path:
        return self.folder / f"{self.role}.sh"

    def dependency(self, after: Sequence[str]) -> str:
        """A dependency on the jobs with these IDs, as Slurm and PBS both write it."""
        condition = "afterany" if self.role == "merge" else "afterok"
        return ":".join([condition, *after])

    def log_name(self, part: str) -> str:
        """The log's name, given the text that stands for the part's number."""
        return f"part-{part}.log" if self.parts else f"{self.role}.log"


def without_gpus(job: JobOptions, cpus: int) -> JobOptions:
    """The options for a conversion or a merge, which has one rank and no GPU.

    A directive with a placeholder gives the size of the analysis, so it is left out.
    """
    directives = job.cpu_directives
    if directives is None:
        directives = tuple(line for line in job.directives if not _PLACEHOLDER.search(line))
    queue = job.cpu_queue or job.queue
    return dataclasses.replace(
        job, nodes=1, gpus=0, ranks=1, cpus=cpus, array=None, launcher=None, queue=queue, directives=directives
    )


def fill_placeholders(line: str, job: JobOptions) -> str:
    """A user's directive or launcher, with the job's sizes in place of {nodes} and the like."""
    sizes = {
        "nodes": job.nodes,
        "gpus": job.gpus,
        "cpus": job.cpus,
        "total_ranks": job.total_ranks,
        "total_cpus": job.total_cpus,
        "ranks": job.node_ranks,
    }
    for name in _PLACEHOLDER.findall(line):
        if name not in sizes:
            raise InputError(f"[job] has {{{name}}} in {quoted(line)}. {suggest(name, list(sizes), 'placeholders')}")
    return _PLACEHOLDER.sub(lambda match: str(sizes[match[1]]), line)


def shell_word(text: str | Path) -> str:
    """Quote a text as one word of bash.

    The word stays on one line, because a line that began inside a path could be taken for a directive.
    """
    if str(text).isprintable():
        return shlex.quote(str(text))
    escaped = "".join(_escaped(byte) for byte in os.fsencode(text))
    return f"$'{escaped}'"


def _escaped(byte: int) -> str:
    """A byte as it is written inside bash's $'...'."""
    is_plain = 32 <= byte < 127 and byte not in b"\\'"
    return chr(byte) if is_plain else f"\\x{byte:02x}"


def time_text(seconds: int) -> str:
    """A time as HH:MM:SS, which is the one form that all the schedulers read alike."""
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def megabytes(n_bytes: int, n_shares: int = 1) -> int:
    """The megabytes in one of several equal shares, rounded up."""
    return math.ceil(n_bytes / (n_shares * 2**20))
