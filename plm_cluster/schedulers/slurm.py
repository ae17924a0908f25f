"""Slurm."""

from collections.abc import Sequence

from ..errors import InputError, ranges_text
from ..options.job import JobOptions
from .base import Scheduler, Task, ask
from .request import Request, clock, megabytes

_LONGEST_WARNING = 65535


class Slurm(Scheduler):
    sign, prefix, canceller = "sbatch", "#SBATCH", "scancel"
    id_pattern = r"^(\d+)(?:;\S+)?$"
    index_variable = "SLURM_ARRAY_TASK_ID"
    warns = True
    requeue_count = "${SLURM_RESTART_COUNT:-0}"

    def directives(self, request: Request) -> list[str]:
        job = request.job
        values = {
            "job-name": request.name,
            "account": job.account,
            "partition": job.queue,
            "array": ranges_text(request.parts),
            "nodes": job.nodes,
            "ntasks-per-node": job.node_ranks,
            "gpus-per-node": 0 if job.has_gpu_directive else job.gpus,
            "cpus-per-task": job.cpus,
            "mem": job.memory and f"{megabytes(job.memory)}M",
            "time": clock(job.time),
            "signal": request.continues and f"B:USR1@{min(job.notice, _LONGEST_WARNING)}",
            "open-mode": "append",
        }
        return [f"--{name}={value}" for name, value in values.items() if value] + ["--requeue"] * request.continues

    def submit_command(self, request: Request, after: Sequence[str]) -> list[str]:
        if "\\" in str(request.folder):
            raise InputError(
                f"Slurm cannot keep a log in {request.folder}, which has a backslash. Choose another --out."
            )
        words = ["sbatch", "--parsable", f"--output={str(request.folder).replace('%', '%%')}/{request.log('%a')}"]
        if after:
            words += [f"--dependency={request.dependency(after)}", "--kill-on-invalid-dep=yes"]
        return [*words, str(request.script)]

    def requeue(self, request: Request) -> list[str]:
        # The last task to start has the array's own ID, and that alone would requeue every task.
        own = "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID" if request.parts else "$SLURM_JOB_ID"
        return [f'scontrol requeue "{own}"']

    def tasks(self, name: str) -> set[Task]:
        lines = ask(["squeue", "--all", "--array", "--noheader", f"--name={name}", "--format=%F %K"]).splitlines()
        return {(job, int(index) if index.isdecimal() else None) for job, index in map(str.split, lines)}

    def part_at(self, parts: Sequence[int], index: int) -> int:
        return index

    def opening(self, request: Request) -> list[str]:
        return [f"plm_part=${self.index_variable}"] if request.parts else []

    def launchers(self, job: JobOptions) -> tuple[str, str]:
        # A killed rank would leave the others waiting, and some releases of srun do not inherit the cores.
        flags = '--kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK"'
        return f"srun --mpi=pmix {flags}", f"srun --mpi=pmi2 {flags}"
