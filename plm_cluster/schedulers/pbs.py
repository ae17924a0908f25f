"""OpenPBS and PBS Professional. Only operators may requeue there, so a job that stops submits its own successor."""

import re
from collections.abc import Sequence

from .base import Scheduler, Task, ask
from .request import Request, clock, megabytes, word
from .roster import IDS

_NOT_ENDING = "BHQRSTUW"  # the states of a job that has work ahead


class Pbs(Scheduler):
    sign, prefix, canceller = "pbs_rstat", "#PBS", "qdel"
    id_pattern = r"^(\d+(?:\[\])?(?:\.\S+)?)$"
    index_variable = "PBS_ARRAY_INDEX"

    def directives(self, request: Request) -> list[str]:
        job = request.job
        node = {
            "ncpus": job.node_ranks * job.cpus,
            "mpiprocs": job.node_ranks,
            "ompthreads": job.cpus,
            "ngpus": 0 if job.has_gpu_directive else job.gpus,
            "mem": job.memory and f"{megabytes(job.memory)}mb",
        }
        resources = {
            "select": f"{job.nodes}:" + ":".join(f"{name}={value}" for name, value in node.items() if value),
            "place": job.nodes > 1 and "scatter",
            "walltime": clock(job.time),
        }
        values = {"N": request.name, "A": job.account, "q": job.queue, "S": "/bin/bash", "j": "oe", "o": "/dev/null"}
        if len(request.parts) > 1:  # an array of one is refused
            values |= {"J": f"1-{len(request.parts)}", "r": "y"}
        theirs = " ".join(job.directives)
        return [
            *(f"-{name} {value}" for name, value in values.items() if value),
            *(f"-l {name}={value}" for name, value in resources.items() if value and f"{name}=" not in theirs),
        ]

    def submit_command(self, request: Request, after: Sequence[str]) -> list[str]:
        return ["qsub", *(["-W", f"depend={request.dependency(after)}"] if after else []), str(request.script)]

    def opening(self, request: Request) -> list[str]:
        lines = [*super().opening(request), "PATH=$PATH:${PBS_O_PATH:-$PATH}  # for qsub"]
        if request.role != "merge":
            return lines
        return [
            *lines,
            "",
            "# Parts that stopped have gone on as new jobs. The merge then does so too, behind them.",
            f'plm_others=$(qselect -N {request.name} -s {_NOT_ENDING} | grep -v "^${{PBS_JOBID%%.*}}\\.")',
            "if [[ $plm_others ]]; then",
            '  plm_after=$(paste -sd: <<<"$plm_others")',
            '  echo "Waiting for $plm_after."',
            f'  plm_id=$(qsub -W "depend=afterany:$plm_after" {word(request.script)}) || exit',
            f"  {_note(request)}",
            "  exit",
            "fi",
        ]

    def requeue(self, request: Request) -> list[str]:
        alone = """sed -e '/^#PBS -J /d' -e "s/^plm_part=.*/plm_part=$plm_part/" """ if request.parts else "cat "
        return [f"plm_id=$({alone}{word(request.script)} | qsub) || exit", _note(request)]

    def tasks(self, name: str) -> set[Task]:
        ids = ask(["qselect", "-T", "-N", name, "-s", _NOT_ENDING]).split()
        indices = (re.search(r"\[(\d+)\]", own) for own in ids)
        return {
            (re.sub(r"\[\d+\]", "[]", own), int(index[1]) if index else None)
            for own, index in zip(ids, indices, strict=True)
        }


def _note(request: Request) -> str:
    """The line that enters the new job in the roster."""
    return f'echo {request.role}{" $plm_part" if request.parts else ""} >{word(request.folder / IDS)}/"$plm_id"'
