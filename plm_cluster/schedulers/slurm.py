"""Slurm."""

from collections.abc import Sequence

from ..errors import InputError, ranges_text
from ..options.job import JobOptions
from .base import QueueEntry, Scheduler, run_command
from .request import JobRequest, megabytes, time_text

_LONGEST_WARNING = 65535  # seconds, which is the limit of --signal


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
        return [f"plm_part=${self.index_variable}"] if request.parts else []

    def launchers(self, job: JobOptions) -> tuple[str, str]:
        # A killed rank would leave the others waiting, and some releases of srun do not inherit the cores.
        flags = '--kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK"'
        return f"srun --mpi=pmix {flags}", f"srun --mpi=pmi2 {flags}"
