"""What a run decides for itself, such as each trait's model. All the jobs of one run must decide alike.

A choice is a JSON value with a name. It stands in the header of every checkpoint and part, and in run.json.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from ..errors import InputError, ranges_text
from .job import Job

Choice = TypeVar("Choice")


def chosen_once(job: Job, name: str, choose: Callable[[], Choice]) -> Choice:
    """Collective. The choice that an earlier start or a finished part has made. Failing those, `choose` makes it."""
    choice = job.comm.on_root(lambda: _earlier_choice(job, name))
    job.ledger.choices[name] = choose() if choice is None else choice
    return job.ledger.choices[name]


def _earlier_choice(job: Job, name: str) -> Any:
    choices = [saved.header.get("choices", {}).get(name) for saved in job.saved_work]
    if job.is_merge:
        if unlike := [number for number, choice in enumerate(choices, 1) if choice != choices[0]]:
            raise InputError(
                f"In {job.out}, part {ranges_text(unlike)} made another choice of {name} than part 1, as another "
                "release of plm-cluster may. Delete the parts of one release, and run them again with the other."
            )
    elif all(choice is None for choice in choices) and job.part and job.ledger.writer:
        choices = [part.header.get("choices", {}).get(name) for part in job.ledger.writer.finished_neighbours]
    return next((choice for choice in choices if choice is not None), None)
