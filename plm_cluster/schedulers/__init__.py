"""Batch schedulers. `script` writes a job's script, and each scheduler supplies its directives and commands."""

import shutil

from ..errors import InputError, some
from .base import Scheduler
from .grid_engine import GridEngine
from .pbs import Pbs
from .slurm import Slurm

SCHEDULERS: dict[str, Scheduler] = {"slurm": Slurm(), "pbs": Pbs(), "sge": GridEngine()}


def find_scheduler(name: str | None) -> Scheduler:
    """The scheduler that is named, or else the only one whose commands are on the PATH."""
    if name:
        return SCHEDULERS[name]
    found = [known for known, scheduler in SCHEDULERS.items() if shutil.which(scheduler.unique_command)]
    if len(found) > 1:
        raise InputError(
            f'The PATH has the commands of {some(found)}. Choose one in [job], as in scheduler = "{found[0]}".'
        )
    if not found:
        raise InputError(
            "No scheduler was recognised on the PATH. Submit from a login node, "
            f"or set scheduler in [job] to one of {some(SCHEDULERS)}."
        )
    return SCHEDULERS[found[0]]
