"""The jobs that were submitted for one result.

Each submission has a numbered folder. There, ids/ has a file for each job, with its role and its parts. One file each
lets jobs on several nodes add their successors without a lock.
"""

from dataclasses import dataclass
from pathlib import Path

from ..files import reading, writing
from .base import Scheduler
from .request import Request

IDS = "ids"


@dataclass(frozen=True)
class Queued:
    """A job that is waiting or running."""

    id: str
    role: str
    parts: frozenset[int]  # of an array, only those that have not ended
    folder: Path


def next_folder(root: Path) -> Path:
    return root / str(1 + max((int(path.name) for path in root.glob("*") if path.name.isdecimal()), default=0))


def enter(request: Request, job_id: str) -> None:
    with writing(path := request.folder / IDS / job_id):
        path.write_text(" ".join(map(str, (request.role, *request.parts))) + "\n")


def queued(root: Path, scheduler: Scheduler, name: str) -> list[Queued]:
    if not any(root.glob(f"*/{IDS}/*")):
        return []
    indices: dict[str, list[int | None]] = {}
    for job_id, index in scheduler.tasks(name):
        indices.setdefault(_number(job_id), []).append(index)
    found = []
    for path in sorted(root.glob(f"*/{IDS}/*")):  # after the queue, so that a job's successor cannot be missed
        if own := indices.get(_number(path.name)):
            with reading(path):
                role, *numbers = path.read_text().split() or ["run"]
            parts = list(map(int, numbers))
            if None not in own:
                parts = [scheduler.part_at(parts, index) for index in own if index is not None]
            found.append(Queued(path.name, role, frozenset(parts), path.parents[1]))
    return found


def _number(job_id: str) -> str:
    """PBS adds its server's name, and not always in the same form."""
    return job_id.partition(".")[0]
