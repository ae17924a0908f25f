"""Grid Engine.

Its own warning, s_rt, is not used: the job is killed a queue's `notify` time after it, however much time is left.
"""

from collections.abc import Sequence
from xml.etree import ElementTree

from ..errors import InputError
from ..options.job import JobOptions
from .base import Scheduler, Task, ask
from .request import Request, clock, megabytes


class GridEngine(Scheduler):
    sign, prefix, canceller = "qconf", "#$", "qdel"
    id_pattern = r"^(\d+)(?:\.[\d:-]+)?$"
    index_variable = "SGE_TASK_ID"

    def directives(self, request: Request) -> list[str]:
        job = request.job
        theirs = " ".join(job.directives)
        if job.total_cpus > 1 and "-pe" not in theirs.split():
            raise InputError(
                f"For {job.total_cpus} cores, Grid Engine needs one of the site's parallel environments, which "
                '`qconf -spl` lists. Add it to [job], as in directives = ["-pe mpi {total_cpus}"].'
            )
        if job.gpus and not job.has_gpu_directive:
            raise InputError(
                "Each Grid Engine site has its own name for GPUs, which `qconf -sc` lists. "
                'Add it to [job], as in directives = ["-l gpu={gpus}"].'
            )
        values = {
            "-N ": request.name,
            "-A ": job.account,
            "-q ": job.queue,
            "-S ": "/bin/bash",
            "-j ": "y",
            "-o ": "/dev/null",
            "-t ": len(request.parts) > 1 and f"1-{len(request.parts)}",
            "-r ": request.continues and "y",
            "-l h_rt=": clock(job.time),
            # It counts for each slot. h_vmem would limit addresses, of which CUDA reserves far more than it uses.
            "-l mem_free=": job.memory and f"{megabytes(job.memory, job.node_ranks * job.cpus)}M",
        }
        return [f"{name}{value}" for name, value in values.items() if value]

    def submit_command(self, request: Request, after: Sequence[str]) -> list[str]:
        return ["qsub", "-terse", *(["-hold_jid", ",".join(after)] if after else []), str(request.script)]

    def requeue(self, request: Request) -> list[str]:
        return ["exit 99"]

    def side_cpus(self, job: JobOptions) -> int:
        """More would need a parallel environment that keeps to one node."""
        return 1

    def tasks(self, name: str) -> set[Task]:
        try:
            listed = ElementTree.fromstring(ask(["qstat", "-xml", "-g", "d", "-u", "*"]))
        except ElementTree.ParseError as error:
            raise InputError(f"What `qstat -xml` prints cannot be read: {error}. Check scheduler in [job].") from None
        tasks = set()
        for entry in listed.iterfind(f".//job_list[JB_name='{name}']"):
            job, state, index = (entry.findtext(tag, "") for tag in ("JB_job_number", "state", "tasks"))
            if "E" in state:
                raise InputError(f"Job {job} is stuck in an error state. See why with `qstat -j {job}`, and qdel it.")
            tasks.add((job, int(index) if index.isdecimal() else None))
        return tasks
