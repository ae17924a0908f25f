"""What a scheduler must supply, and the ways that PBS and Grid Engine share."""

import os
import re
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError
from ..options.job import JobOptions
from .request import Request, word

Task = tuple[str, int | None]  # a job's ID, and an index if it is one task of an array
REQUEUED = "Stopped before the time limit, and going back into the queue."


class Scheduler(ABC):
    sign: str  # a command that only this scheduler has; many have a qsub
    prefix: str  # of a directive
    canceller: str
    id_pattern: str  # finds the ID in what the submitting command prints
    index_variable: str
    warns = False  # whether it can be asked to signal the script, and nothing else, ahead of the limit
    requeue_count = f'$(grep -cxF {word(REQUEUED)} "$plm_log")'

    @abstractmethod
    def directives(self, request: Request) -> list[str]:
        """Without the prefix. The user's own follow them."""

    @abstractmethod
    def submit_command(self, request: Request, after: Sequence[str]) -> list[str]:
        """A run waits for its conversion to succeed. A merge waits for any end, and then names the missing parts."""

    @abstractmethod
    def requeue(self, request: Request) -> list[str]:
        """The script's last lines, which have this job's work continued."""

    @abstractmethod
    def tasks(self, name: str) -> set[Task]:
        """What is queued or running under this name."""

    def side_cpus(self, job: JobOptions) -> int:
        """Cores for a conversion or a merge."""
        return job.cpus

    def part_at(self, parts: Sequence[int], index: int) -> int:
        """An array is one range of indices, which count along the list of its parts."""
        return parts[index - 1]

    def opening(self, request: Request) -> list[str]:
        """The script's first lines. They open the log, because qsub would read : , and $ in its path as syntax."""
        lines = [f"plm_part={part}" for part in request.parts]
        if len(lines) > 1:
            numbers = " ".join(map(str, request.parts))
            lines = [f"plm_parts=({numbers})", f"plm_part=${{plm_parts[{self.index_variable} - 1]}}"]
        return [*lines, f"plm_log={word(request.folder)}/{request.log('$plm_part')}", 'exec >>"$plm_log" 2>&1']

    def launchers(self, job: JobOptions) -> tuple[str, str]:
        """For Open MPI, and for MPICH and its kin."""
        return (
            f"{_mpiexec('ompi_info')} -n {job.total_ranks} --map-by ppr:{job.node_ranks}:node --bind-to none",
            f"{_mpiexec('hydra_pmi_proxy')} -n {job.total_ranks} -ppn {job.node_ranks}",
        )

    def submit(self, request: Request, after: Sequence[str]) -> str:
        """Give the new job's ID."""
        command = self.submit_command(request, after)
        try:
            printed = ask(command)
        except InputError as error:
            raise InputError(f"{error}\nThe script is {request.script}. Change [job] to suit the site.") from None
        if not (found := re.findall(self.id_pattern, printed, re.MULTILINE)):
            raise InputError(f"{command[0]} gave no job ID. Look in the queue for {request.name}. It said: {printed}")
        return found[-1]

    def cancel(self, ids: Sequence[str]) -> None:
        ask([self.canceller, *ids])


def ask(command: Sequence[str]) -> str:
    """What one of the scheduler's commands prints."""
    # A user's own filters for squeue and scancel would hide jobs from us.
    env = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", env=env)
    except OSError as error:
        raise InputError(
            f"{command[0]} cannot be run: {error.strerror}. Submit from a login node, or check scheduler in [job]."
        ) from None
    if done.returncode:
        raise InputError(f"{command[0]} failed with status {done.returncode}: {(done.stderr or done.stdout).strip()}")
    print(done.stderr, end="", file=sys.stderr)  # a site's warnings
    return done.stdout


def _mpiexec(sign: str) -> str:
    """A library in Python's own environment hides the site's, and `sign` is a program that comes with it."""
    folder = Path(sys.executable).parent
    return word(folder / "mpiexec") if folder != Path("/usr/bin") and (folder / sign).exists() else "mpiexec"
