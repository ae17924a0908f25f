"""What a command tells the driver: its inputs, its units of work, how to compute them, and its tables.

`driver.run_command` calls the methods of a `Command` that a job needs, in their order here, on every rank.
"""

import itertools
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, NamedTuple, NotRequired, TypedDict, TypeVar

import numpy as np
import pandas as pd

from ..store import Store
from .identity import Inputs
from .job import Job
from .ledger import Checkpoint
from .split import PartShare, shares_of

Found = TypeVar("Found")
Tables = Mapping[str, pd.DataFrame]  # by the names of their files


@dataclass
class Results:
    """What a finished run leaves. Large files are written beforehand, with `Job.write_text` or `Job.stage`."""

    written: Tables  # the driver writes these to the folder, and Python callers get them
    facts: Mapping[str, Any]  # for run.json
    resolved: Mapping[str, Any] = field(default_factory=dict)  # the values of options that the run chose
    returned: Tables = field(default_factory=dict)  # what else Python callers get, or get in place of a written table


class Command(ABC, Generic[Found]):
    """One run of a command. `Found` is whatever its `compute` hands to its `finish`."""

    name: ClassVar[str]
    files: ClassVar[tuple[str, ...]]  # all that it may write, beside run.log and run.json

    @classmethod
    def check(cls, options: Any) -> None:
        """Refuse options that do not go together. Nothing has been opened yet."""

    @classmethod
    def check_traits(cls, options: Any, store: Store) -> None:
        """For `plm submit`, which starts no job: read the traits as a run would, in one process and in silence."""

    @classmethod
    def preview(cls, job: Job) -> dict[str, Any] | None:
        """For a dry run that must not open the inputs, as when that would convert them: check them, and give the plan.

        With None, the dry run opens them as any run does, and asks for `planned`.
        """
        return None

    @classmethod
    def empty_tables(cls, options: Any) -> Tables:
        """What Python callers get from a dry run or a part, if the tables are to have their columns."""
        return {}

    @classmethod
    @abstractmethod
    def open_inputs(cls, job: Job) -> Inputs:
        """Find the inputs' checksums, by which the driver then looks for saved work of the same run."""

    @abstractmethod
    def __init__(self, job: Job, inputs: Any) -> None:
        """Open the study, and refuse whatever can be found wrong before the long work. `inputs` are those above."""

    def planned(self) -> dict[str, Any]:
        """What a dry run gives. Only a command whose options have --dry-run is asked."""
        raise NotImplementedError

    @abstractmethod
    def compute(self) -> Found:
        """Do this job's share of the work: all of it, unless `job.part` is set."""

    def merge(self) -> Found:
        """Join the parts' work. By default `compute` does that, since it finds all its entries in the checkpoints."""
        return self.compute()

    @abstractmethod
    def ranks(self) -> list[dict[str, Any]]:
        """Each rank's entry in run.json, or none."""

    @abstractmethod
    def finish(self, found: Found) -> Results:
        """Make the tables. A part is never asked for them."""


class TraitResult(NamedTuple):
    """One trait's share of the result. The tables are the root's."""

    tables: dict[str, pd.DataFrame]
    record: dict[str, Any] | None  # its entry in run.json, or None if there was nothing to test
    passes: int = 0
    left_out_keys: np.ndarray | None = None  # of markers, packed; None in saved work that has only their counts


class _TraitEntry(TypedDict):
    """A finished trait in a checkpoint: its result, and what the log said of it."""

    tables: dict[str, pd.DataFrame]
    record: dict[str, Any] | None
    passes: int
    left_out_keys: NotRequired[np.ndarray | None]
    lines: list[str]
    warnings: list[str]


class Units(NamedTuple):
    """A run's work, as `split.shares_of` divides it among the parts."""

    counts: dict[str, int]  # of each trait
    why_so_few: str | None  # the start of the warning for a run that has more parts than units
    batch_size: int = 1  # the most traits that are computed together
    aspect: float | None = None  # of a unit that can be cut into pieces


class Assignment(NamedTuple):
    """What this job must do of one trait, and where that work is saved."""

    trait: str
    share: PartShare
    checkpoint: Checkpoint


class TraitCommand(Command[dict[str, TraitResult]]):
    """A command whose work goes trait by trait. A trait that an earlier job finished is not computed again."""

    job: Job

    @abstractmethod
    def units(self) -> Units: ...

    def group_of(self, trait: str) -> Hashable:
        """Traits of one group share costly work. So they are computed one after another, and a batch has no others."""
        return None

    @abstractmethod
    def compute_batch(self, batch: Sequence[Assignment]) -> Iterable[TraitResult | None]:
        """Give each trait's result, or None if other parts have a share of the trait.

        What the log says of a trait, from `Log.begin_report` until its result is given, is saved with it.
        """

    def retained(self, result: TraitResult) -> TraitResult:
        """A finished trait as it is held until the end. A command may move its tables out of memory."""
        return result

    def compute(self) -> dict[str, TraitResult]:
        units = self.units()
        results: dict[str, TraitResult] = {}
        alike = itertools.groupby(
            self._assignments(units), lambda one: (one.checkpoint.is_known, self.group_of(one.trait))
        )
        for (is_known, _), group in alike:
            if is_known:
                results |= {one.trait: self.retained(self._recalled(one.checkpoint)) for one in group}
                continue
            while batch := _sharing_progress(list(itertools.islice(group, units.batch_size))):
                for assignment, result in zip(batch, self.compute_batch(batch), strict=True):
                    if result:
                        results[assignment.trait] = self.retained(result)
                        self._keep(assignment.checkpoint, results[assignment.trait])
        return {trait: results[trait] for trait in units.counts if trait in results}

    def _assignments(self, units: Units) -> list[Assignment]:
        """The traits of which this job has a share, group by group."""
        job = self.job
        job.warn_of_idle_parts(sum(units.counts.values()), units.why_so_few)
        shares = shares_of(job.part, list(units.counts.values()), units.aspect)
        by_group = defaultdict(list)
        for trait, share in zip(units.counts, shares, strict=True):
            if share.units:
                by_group[self.group_of(trait)].append((trait, share))
        mine = list(itertools.chain(*by_group.values()))
        return [
            Assignment(trait, share, job.checkpoint().sub(trait, place, len(mine)))
            for place, (trait, share) in enumerate(mine)
        ]

    def _keep(self, checkpoint: Checkpoint, result: TraitResult) -> None:
        lines, warnings = self.job.log.report()
        checkpoint.keep(_TraitEntry(**result._asdict(), lines=lines, warnings=warnings))  # type: ignore[typeddict-item]

    def _recalled(self, checkpoint: Checkpoint) -> TraitResult:
        """Collective. The tables stay on the root."""
        comm = self.job.comm
        on_root: Any = next(checkpoint.pieces()) if comm.is_root else {}
        tables = on_root.pop("tables", {})
        entry = comm.broadcast(on_root)
        self.job.log.repeat(entry["lines"], entry["warnings"])
        return TraitResult(tables, entry["record"], entry["passes"], entry.get("left_out_keys"))


def _sharing_progress(batch: list[Assignment]) -> list[Assignment]:
    """Traits that advance together each stand for the whole batch's stretch of the run."""
    stretched = (one.checkpoint.stretch(-place, len(batch)) for place, one in enumerate(batch))
    return [one._replace(checkpoint=checkpoint) for one, checkpoint in zip(batch, stretched, strict=True)]
