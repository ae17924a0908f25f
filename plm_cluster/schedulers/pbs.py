"""OpenPBS and PBS Professional. Only operators may requeue there, so a job that stops submits its own successor."""

import re
from collections.abc import Sequence

from ..options.job import JobOptions
from .base import QueueEntry, Scheduler, run_command
from .request import JobRequest, megabytes, shell_word, time_text
from .roster import IDS

_ACTIVE_STATES = "BHQRSTUW"  # the states of a job that has work ahead
_ARRAY_INDEX = re.compile(r"\[(\d+)\]")  # as in 123[4].server
_AS_SINGLE_JOB = "sed -e '/^#PBS -J /d' -e \"s/^plm_part=.*/plm_part=$plm_part/\""


class Pbs(Scheduler):
    unique_command = "pbs_rstat"
    directive_prefix = "#PBS"
    canceller = "qdel"
    id_pattern = r"^(\d+(?:\[\])?(?:\.\S+)?)$"
    index_variable = "PBS_ARRAY_INDEX"

    def directives(self, request: JobRequest) -> list[str]:
        job = request.job
        lines = [f"-N {request.name}"]
        if job.account:
            lines.append(f"-A {job.account}")
        if job.queue:
            lines.append(f"-q {job.queue}")
        lines += ["-S /bin/bash", "-j oe", "-o /dev/null"]
        if len(request.parts) > 1:  # PBS refuses an array of one.
            lines += [f"-J 1-{len(request.parts)}", "-r y"]
        users_directives = " ".join(job.directives)
        for name, value in _resources(job).items():
            if f"{name}=" not in users_directives:
                lines.append(f"-l {name}={value}")
        return lines

    def submit_command(self, request: JobRequest, after: Sequence[str]) -> list[str]:
        command = ["qsub"]
        if after:
            command += ["-W", f"depend={request.dependency(after)}"]
        return [*command, str(request.script)]

    def opening_lines(self, request: JobRequest) -> list[str]:
        lines = [*super().opening_lines(request), "PATH=$PATH:${PBS_O_PATH:-$PATH}  # for qsub"]
        if request.role != "merge":
            return lines
        return [
            *lines,
            "",
            "# Parts that stopped have gone on as new jobs. The merge then does so too, behind them.",
            f'plm_others=$(qselect -N {request.name} -s {_ACTIVE_STATES} | grep -v "^${{PBS_JOBID%%.*}}\\.")',
            "if [[ $plm_others ]]; then",
            '  plm_after=$(paste -sd: <<<"$plm_others")',
            '  echo "Waiting for $plm_after."',
            f'  plm_id=$(qsub -W "depend=afterany:$plm_after" {shell_word(request.script)}) || exit',
            f"  {_roster_line(request)}",
            "  exit",
            "fi",
        ]

    def requeue_lines(self, request: JobRequest) -> list[str]:
        """Submit the script again. A task of an array first edits it into a single job for the task's part."""
        print_script = _AS_SINGLE_JOB if request.parts else "cat"
        return [f"plm_id=$({print_script} {shell_word(request.script)} | qsub) || exit", _roster_line(request)]

    def queue_entries(self, name: str) -> set[QueueEntry]:
        entries = set()
        for task_id in run_command(["qselect", "-T", "-N", name, "-s", _ACTIVE_STATES]).split():
            index = _ARRAY_INDEX.search(task_id)
            job_id = _ARRAY_INDEX.sub("[]", task_id)
            entries.add(QueueEntry(job_id, int(index[1]) if index else None))
        return entries


def _resources(job: JobOptions) -> dict[str, str]:
    """The values of the -l directives. `select` gives the number of nodes, and then what each node must have."""
    select = f"{job.nodes}:ncpus={job.node_ranks * job.cpus}:mpiprocs={job.node_ranks}:ompthreads={job.cpus}"
    if job.gpus and not job.has_gpu_directive:
        select += f":ngpus={job.gpus}"
    if job.memory:
        select += f":mem={megabytes(job.memory)}mb"
    resources = {"select": select}
    if job.nodes > 1:
        resources["place"] = "scatter"
    resources["walltime"] = time_text(job.time)
    return resources


def _roster_line(request: JobRequest) -> str:
    """The line of bash that enters the new job in the roster."""
    entry = f"{request.role} $plm_part" if request.parts else request.role
    return f'echo {entry} >{shell_word(request.folder / IDS)}/"$plm_id"'
