"""The jobs that were submitted for one result.

Each submission has a numbered folder. There, ids/ has a file for each job, with its role and its parts. One file each
lets jobs on several nodes add their successors without a lock.
"""

from dataclasses import dataclass
from pathlib import Path

from ..files import reading, writing
from .base import Scheduler
from .request import JobRequest

IDS = "ids"


@dataclass(frozen=True)
class Queued:
    """A job that is waiting or running."""

    id: str
    role: str
    parts: frozenset[int]  # An array's parts that have ended are left out.
    folder: Path  # of its submission


def next_folder(root: Path) -> Path:
    """The folder for a new submission."""
    numbers = [int(path.name) for path in root.glob("*") if path.name.isdecimal()]
    return root / str(max(numbers, default=0) + 1)


def enter(request: JobRequest, job_id: str) -> None:
    """Write the file of a job that has just been submitted."""
    path = request.folder / IDS / job_id
    words = [request.role, *map(str, request.parts)]
    with writing(path):
        path.write_text(" ".join(words) + "\n")


def queued(root: Path, scheduler: Scheduler, name: str) -> list[Queued]:
    """The jobs of the roster that the scheduler still has in its queue."""
    if not any(root.glob(f"*/{IDS}/*")):
        return []
    indices_by_job: dict[str, list[int | None]] = {}
    for entry in scheduler.queue_entries(name):
        indices_by_job.setdefault(_without_server(entry.job_id), []).append(entry.array_index)
    jobs = []
    # The files are listed after the queue has been read, so that a job's successor cannot be missed.
    for path in sorted(root.glob(f"*/{IDS}/*")):
        indices = indices_by_job.get(_without_server(path.name))
        if not indices:
            continue
        role, parts = _read_job_file(path)
        if None not in indices:
            parts = [scheduler.part_at(parts, index) for index in indices if index is not None]
        jobs.append(Queued(path.name, role, frozenset(parts), path.parents[1]))
    return jobs


def _read_job_file(path: Path) -> tuple[str, list[int]]:
    """A job's role and its parts. A file that is still empty is taken for that of a run."""
    with reading(path):
        words = path.read_text().split()
    if not words:
        return "run", []
    return words[0], [int(number) for number in words[1:]]


def _without_server(job_id: str) -> str:
    """PBS adds its server's name to an ID, and not always in the same form."""
    return job_id.partition(".")[0]
