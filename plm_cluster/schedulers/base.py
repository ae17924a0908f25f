"""What a scheduler must supply, with the defaults that PBS and Grid Engine share."""

import os
import re
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from ..gpu_start import VISIBLE_DEVICES
from ..options.job import JobOptions
from .request import JobRequest, shell_word

ANY_LIBRARY = ""
REQUEUED = "Stopped before the time limit, and going back into the queue."


class QueueEntry(NamedTuple):
    """A job in the scheduler's queue, or one task of an array."""

    job_id: str
    array_index: int | None


class Scheduler(ABC):
    unique_command: str  # Only this scheduler has it, whereas many have a qsub.
    directive_prefix: str
    canceller: str  # the command that cancels jobs
    id_pattern: str  # finds the job's ID in what the submitting command prints
    index_variable: str  # tells a task of an array its index
    can_warn = False  # whether the scheduler can signal the script, and no other process, ahead of the time limit
    requeue_count = f'$(grep -cxF {shell_word(REQUEUED)} "$plm_log")'  # bash for how often the job has been requeued

    @abstractmethod
    def directives(self, request: JobRequest) -> list[str]:
        """The script's directives, without their prefix. The user's directives will follow them."""

    @abstractmethod
    def submit_command(self, request: JobRequest, after: Sequence[str]) -> list[str]:
        """The command that submits the script, to start after the jobs with these IDs.

        A run waits for its conversion to succeed. A merge waits for the parts to end in any way, and then names those
        that are missing.
        """

    @abstractmethod
    def requeue_lines(self, request: JobRequest) -> list[str]:
        """The script's last lines, which put the rest of this job's work back into the queue."""

    @abstractmethod
    def queue_entries(self, name: str) -> set[QueueEntry]:
        """The jobs and tasks that are waiting or running under this job name."""

    def side_cpus(self, job: JobOptions) -> int:
        """The number of cores for a conversion or a merge."""
        return job.cpus

    def part_at(self, parts: Sequence[int], index: int) -> int:
        """The part that an array's task does. The indices go from 1 up, along the list of the array's parts."""
        return parts[index - 1]

    def opening_lines(self, request: JobRequest) -> list[str]:
        """The script's first lines. They open the log, because qsub would read : , and $ in its path as syntax."""
        lines = []
        if len(request.parts) == 1:
            lines.append(f"plm_part={request.parts[0]}")
        elif request.parts:
            numbers = " ".join(map(str, request.parts))
            lines.append(f"plm_parts=({numbers})")
            lines.append(f"plm_part=${{plm_parts[{self.index_variable} - 1]}}")
        lines.append(f"plm_log={shell_word(request.folder)}/{request.log_name('$plm_part')}")
        lines.append('exec >>"$plm_log" 2>&1')
        return lines

    def launchers(self, job: JobOptions) -> dict[str, str]:
        """The command that starts the ranks, by the MPI library's name in `plm doctor`. `ANY_LIBRARY` comes last."""
        open_mpi = f"{_mpiexec('ompi_info')} -n {job.total_ranks} --map-by ppr:{job.node_ranks}:node --bind-to none"
        mpich = f"{_mpiexec('hydra_pmi_proxy')} -n {job.total_ranks} -ppn {job.node_ranks}"
        is_users_own = any(VISIBLE_DEVICES in line for line in job.setup)
        if job.nodes > 1 and not is_users_own:
            mpich += f' -genvlist "$(compgen -e | grep -vx {VISIBLE_DEVICES} | paste -sd,)"'  # each node has its own
        return {"Open MPI": open_mpi, ANY_LIBRARY: mpich}

    def environment(self, request: JobRequest) -> dict[str, str]:
        """The variables with which a script is submitted."""
        return dict(os.environ)

    def submit(self, request: JobRequest, after: Sequence[str]) -> str:
        """Submit a script that has been written, and return the new job's ID."""
        command = self.submit_command(request, after)
        try:
            printed = run_command(command, self.environment(request))
        except InputError as error:
            raise InputError(f"{error}\nThe script is {request.script}. Change [job] to suit the site.") from None
        ids = re.findall(self.id_pattern, printed, re.MULTILINE)
        if not ids:
            raise InputError(f"{command[0]} gave no job ID. Look in the queue for {request.name}. It said: {printed}")
        return ids[-1]

    def cancel(self, ids: Sequence[str]) -> None:
        run_command([self.canceller, *ids])


def run_command(command: Sequence[str], environment: Mapping[str, str] = os.environ) -> str:
    """Run one of the scheduler's commands, and return what it prints."""
    # A user's own filters for squeue and scancel would hide jobs from us.
    env = {name: value for name, value in environment.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", env=env)
    except OSError as error:
        raise InputError(
            f"{command[0]} cannot be run: {error.strerror}. Submit from a login node, or check scheduler in [job]."
        ) from None
    if done.returncode:
        raise InputError(f"{command[0]} failed with status {done.returncode}: {(done.stderr or done.stdout).strip()}")
    print(done.stderr, end="", file=sys.stderr)  # The user should see a site's warnings.
    return done.stdout


def _mpiexec(companion: str) -> str:
    """The mpiexec of an MPI library, which is known by a `companion` program that comes with it.

    A library in Python's environment hides the site's library, so its mpiexec is named by its full path.
    """
    folder = Path(sys.executable).parent
    if folder != Path("/usr/bin") and (folder / companion).exists():
        return shell_word(folder / "mpiexec")
    return "mpiexec"
