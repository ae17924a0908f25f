"""Slurm."""

import os
import re
from collections.abc import Sequence

from ..errors import InputError, ranges_text
from ..gpu_start import VISIBLE_DEVICES
from ..options.job import JobOptions
from .base import ANY_LIBRARY, QueueEntry, Scheduler, run_command
from .request import JobRequest, megabytes, time_text

_LONGEST_WARNING = 65535  # seconds, which is the limit of --signal
_OF_A_JOB = "SLURM_", "SRUN_", "PMI_", "PMIX_", VISIBLE_DEVICES  # how the names of a running job's variables begin
_OF_THE_SITE = "SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT", "SLURM_MPI_TYPE", "PMIX_MCA_"

# For sbatch a variable outranks a directive. Most are named after the long option, and the others are listed.
_OPTION = re.compile(r"(?<!\S)--?([A-Za-z][\w-]*)")
_NEVER_WANTED = "SBATCH_ARRAY_INX", "SBATCH_WAIT"
_MEMORY = ["SBATCH_MEM_PER_NODE", "SBATCH_MEM_PER_CPU", "SBATCH_MEM_PER_GPU"]  # sbatch takes only one of these
_GPUS = ["SBATCH_GPUS", "SBATCH_GPUS_PER_NODE", "SBATCH_GPUS_PER_TASK", "SBATCH_GRES"]
_VARIABLES = {
    **dict.fromkeys(["mem", "mem-per-cpu", "mem-per-gpu"], _MEMORY),
    **dict.fromkeys(["gpus", "G", "gpus-per-node", "gpus-per-task", "gres"], _GPUS),
    "time": ["SBATCH_TIMELIMIT"],
    "t": ["SBATCH_TIMELIMIT"],
    "requeue": ["SBATCH_NO_REQUEUE"],
    "A": ["SBATCH_ACCOUNT"],
    "C": ["SBATCH_CONSTRAINT"],
    "p": ["SBATCH_PARTITION"],
    "q": ["SBATCH_QOS"],
}


class Slurm(Scheduler):
    unique_command = "sbatch"
    directive_prefix = "#SBATCH"
    canceller = "scancel"
    id_pattern = r"^(\d+)(?:;\S+)?$"
    index_variable = "SLURM_ARRAY_TASK_ID"
    can_warn = True
    requeue_count = "${SLURM_RESTART_COUNT:-0}"

    def directives(self, request: JobRequest) -> list[str]:
        job = request.job
        values = {
            "job-name": request.name,
            "account": job.account,
            "partition": job.queue,
            "array": ranges_text(request.parts),
            "nodes": job.nodes,
            "ntasks-per-node": job.node_ranks,
            "gpus-per-node": None if job.has_gpu_directive else job.gpus,
            "cpus-per-task": job.cpus,
            "mem": f"{megabytes(job.memory)}M" if job.memory else None,
            "time": time_text(job.time),
            "signal": f"B:USR1@{min(job.notice, _LONGEST_WARNING)}" if request.continues else None,
            "open-mode": "append",
        }
        lines = [f"--{name}={value}" for name, value in values.items() if value]
        if request.continues:
            lines.append("--requeue")
        return lines

    def submit_command(self, request: JobRequest, after: Sequence[str]) -> list[str]:
        if "\\" in str(request.folder):
            raise InputError(
                f"Slurm cannot keep a log in {request.folder}, which has a backslash. Choose another --out."
            )
        folder = str(request.folder).replace("%", "%%")  # Slurm expands % in the log's path, as in %a for the index.
        command = ["sbatch", "--parsable", f"--output={folder}/{request.log_name('%a')}"]
        if after:
            command += [f"--dependency={request.dependency(after)}", "--kill-on-invalid-dep=yes"]
        return [*command, str(request.script)]

    def requeue_lines(self, request: JobRequest) -> list[str]:
        # The last task to start has the whole array's ID, and that ID alone would requeue every task.
        job_id = "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID" if request.parts else "$SLURM_JOB_ID"
        return [f'scontrol requeue "{job_id}"']

    def queue_entries(self, name: str) -> set[QueueEntry]:
        printed = run_command(["squeue", "--all", "--array", "--noheader", f"--name={name}", "--format=%F %K"])
        entries = set()
        for line in printed.splitlines():
            job_id, index = line.split()
            entries.add(QueueEntry(job_id, int(index) if index.isdecimal() else None))
        return entries

    def part_at(self, parts: Sequence[int], index: int) -> int:
        """Slurm takes any list of indices, so a task's index is its part's number."""
        return index

    def opening_lines(self, request: JobRequest) -> list[str]:
        lines = [f"plm_part=${self.index_variable}"] if request.parts else []
        if request.job.total_ranks > 1:
            lines.append("export SLURM_EXPORT_ENV=ALL  # or a site's --export=NONE keeps the set-up from the ranks")
        return lines

    def environment(self, request: JobRequest) -> dict[str, str]:
        """Without the variables that would overrule the script, or that describe a job from which this is submitted."""
        directives = " ".join([*self.directives(request), *request.job.directives])
        overruling = set(_NEVER_WANTED)
        for option in _OPTION.findall(directives):
            overruling.update(_VARIABLES.get(option, [f"SBATCH_{option.upper().replace('-', '_')}"]))
        if "SLURM_JOB_ID" in os.environ:
            of_a_job = (name for name in os.environ if name.startswith(_OF_A_JOB))
            overruling.update(name for name in of_a_job if not name.startswith(_OF_THE_SITE))
        return {name: value for name, value in os.environ.items() if name not in overruling}

    def launchers(self, job: JobOptions) -> dict[str, str]:
        # A killed rank would leave the others waiting, and some releases of srun do not inherit the cores.
        flags = '--kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK"'
        intel = 'env I_MPI_PMI_LIBRARY="${I_MPI_PMI_LIBRARY:-libpmi2.so.0}"'
        return {
            "Open MPI": f"srun --mpi=pmix {flags}",
            "Intel MPI": f"{intel} srun --mpi=pmi2 {flags}",
            "Cray MPICH": f"srun --mpi=cray_shasta {flags}",
            ANY_LIBRARY: f"srun --mpi=pmi2 {flags}",
        }
