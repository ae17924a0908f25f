"""Grid Engine.

Grid Engine's warning of the time limit, s_rt, is not used. The job would be killed a queue's `notify` time after that
warning, however much time was left.
"""

from collections.abc import Sequence
from xml.etree import ElementTree

from ..errors import InputError
from ..options.job import JobOptions
from .base import QueueEntry, Scheduler, run_command
from .request import JobRequest, megabytes, time_text


class GridEngine(Scheduler):
    unique_command = "qconf"
    directive_prefix = "#$"
    canceller = "qdel"
    id_pattern = r"^(\d+)(?:\.[\d:-]+)?$"
    index_variable = "SGE_TASK_ID"

    def directives(self, request: JobRequest) -> list[str]:
        job = request.job
        _check_site_directives(job)
        lines = [f"-N {request.name}"]
        if job.account:
            lines.append(f"-A {job.account}")
        if job.queue:
            lines.append(f"-q {job.queue}")
        lines += ["-S /bin/bash", "-j y", "-o /dev/null"]
        if len(request.parts) > 1:
            lines.append(f"-t 1-{len(request.parts)}")
        if request.continues:
            lines.append("-r y")
        lines.append(f"-l h_rt={time_text(job.time)}")
        if job.memory:
            # mem_free counts for each slot. h_vmem would limit addresses, of which CUDA reserves far more than it uses.
            lines.append(f"-l mem_free={megabytes(job.memory, job.node_ranks * job.cpus)}M")
        return lines

    def submit_command(self, request: JobRequest, after: Sequence[str]) -> list[str]:
        command = ["qsub", "-terse"]
        if after:
            command += ["-hold_jid", ",".join(after)]
        return [*command, str(request.script)]

    def requeue_lines(self, request: JobRequest) -> list[str]:
        """Grid Engine requeues a job that ends with this status."""
        return ["exit 99"]

    def side_cpus(self, job: JobOptions) -> int:
        """More than one core would need a parallel environment that keeps to one node."""
        return 1

    def queue_entries(self, name: str) -> set[QueueEntry]:
        printed = run_command(["qstat", "-xml", "-g", "d", "-u", "*"])
        try:
            queue = ElementTree.fromstring(printed)
        except ElementTree.ParseError as error:
            raise InputError(f"What `qstat -xml` prints cannot be read: {error}. Check scheduler in [job].") from None
        entries = set()
        for element in queue.iterfind(f".//job_list[JB_name='{name}']"):
            job_id = element.findtext("JB_job_number", "")
            if "E" in element.findtext("state", ""):
                raise InputError(
                    f"Job {job_id} is stuck in an error state. See why with `qstat -j {job_id}`, and qdel it."
                )
            index = element.findtext("tasks", "")
            entries.add(QueueEntry(job_id, int(index) if index.isdecimal() else None))
        return entries


def _check_site_directives(job: JobOptions) -> None:
    """Each site has its own names for several cores and for GPUs, so the user must give those directives."""
    has_parallel_environment = "-pe" in " ".join(job.directives).split()
    if job.total_cpus > 1 and not has_parallel_environment:
        raise InputError(
            f"For {job.total_cpus} cores, Grid Engine needs one of the site's parallel environments, which "
            '`qconf -spl` lists. Add it to [job], as in directives = ["-pe mpi {total_cpus}"].'
        )
    if job.gpus and not job.has_gpu_directive:
        raise InputError(
            "Each Grid Engine site has its own name for GPUs, which `qconf -sc` lists. "
            'Add it to [job], as in directives = ["-l gpu={gpus}"].'
        )
