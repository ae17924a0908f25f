"""What `scan`, `forward` and `resample` share: a study of traits, passes over its markers, and their record."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

from ..comm import Comm
from ..engine.plan import Plan
from ..engine.rehearsal import Rehearsal, rehearse_status, rehearse_survey
from ..errors import some
from ..log import Log
from ..methods.outline import Spacing
from ..models.base import TraitModel
from ..options.analyses import StatusOptions
from ..results import CONVERTED, LEFT_OUT
from ..run.command import TraitCommand, TraitResult
from ..run.job import Job
from ..run.plot_data import PLOTS
from ..store import Store
from ..study.expected_time import say_expected_time
from ..study.inputs import StoreInputs, open_genotypes
from ..study.passes import Passes
from ..study.preview import has_store, preview
from ..study.status import Status
from ..study.study import open_study
from ..study.traits import Traits
from ..tables.left_out import LeftOut
from ..tables.plots import PlotData
from ..tables.suspects import Suspects
from .permuting import check_strata

SHARED_FILES = LEFT_OUT, PLOTS, CONVERTED


class MarkerCommand(TraitCommand):
    """A command that tests single markers, trait by trait.

    Its `files` must include `SHARED_FILES`, and its `finish` must call `finish_study`, which writes them.
    """

    @classmethod
    def strata(cls, options: Any) -> str | None:
        """The column within whose levels the samples are permuted or drawn."""
        return getattr(options, "permute_within", None)

    @classmethod
    def trait_options(cls, options: Any, log: Log) -> Any:
        """The options by which the traits and their fixed effects are read."""
        return options

    @classmethod
    def check_traits(cls, options: Any, store: Store) -> None:
        cls._checked_traits(options, store, Comm(), Log(speaks=False))

    @classmethod
    def open_inputs(cls, job: Job) -> StoreInputs:
        return open_genotypes(job)

    def __init__(self, job: Job, inputs: StoreInputs, rehearse: Rehearsal = rehearse_survey) -> None:
        """`rehearse` uses the command's kernels on a toy problem, to compile them before the genotypes are read."""
        self.job = job
        self.study = open_study(
            job, inputs.store, partial(self._checked_traits, job.options, inputs.store, job.comm, job.log)
        )
        self.traits = self.study.samples
        self.traits.choose_models(job, self.study.map)
        self.plots = PlotData(self.study)
        self.suspects = Suspects(self.study)
        if all(map(self.traits.choice.is_logistic, self.traits.names)):
            rehearse = rehearse_status
        self.passes = Passes(self.study, rehearse)
        self.first_model = self.traits.most_demanding()
        say_expected_time(self.study, n_sections=self.n_sections())

    @classmethod
    def preview(cls, job: Job) -> dict[str, Any] | None:
        if has_store(job):
            return None
        seen = preview(job)
        seen.designs(job, cls.strata(job.options), _status(job.options))
        plan = job.machine.plan(seen.n_mine, seen, job.log)
        return {"n_samples": seen.n_samples, "n_markers": seen.n_markers, "ranks": job.machine.planned(plan)}

    def n_sections(self) -> int:
        """Collective. For how many sections of the markers all the models are made again."""
        return 1

    @abstractmethod
    def plan(self) -> Plan:
        """For a dry run, where the markers would live."""

    def planned(self) -> dict[str, Any]:
        return self.study.record() | {"ranks": self.job.machine.planned(self.plan())}

    def ranks(self) -> list[dict[str, Any]]:
        return self.job.machine.usage(self.passes.plan)

    def group_of(self, trait: str) -> int | None:
        return self.traits.choice.group(trait)

    def room_for_models(self, wanted: int, n_steps: int = 0) -> int:
        """Collective. How many of so many models may share their passes. The plan then allows for them."""
        return self.passes.size_batches(self.widest_model, wanted if self.first_model.shares_passes else 1, n_steps)

    @cached_property
    def widest_model(self) -> TraitModel:
        """The model that takes the most memory, first for its scores and then for its fit."""
        models = map(self.traits.model, self.traits.names)
        return max(models, key=lambda model: (model.bytes_per_marker(), model.bytes_for_samples(n_steps=1)))

    @cached_property
    def largest_group(self) -> int:
        """The most traits that could be in one batch."""
        return max(Counter(map(self.group_of, self.traits.names)).values())

    def n_to_load(self, n_now: int, most: int) -> int:
        """The models to plan for. The slice is loaded once, and a later group of mixed models may be a larger one."""
        return most if self.first_model.allows_for_relatedness else min(n_now, most)

    def spacing(self, n_loaded: int) -> Spacing:
        """For the outline of so many of the chosen markers, which the ranks share evenly."""
        return Spacing(self.study.chosen.total, self.job.comm.share(n_loaded).start)

    def finish_study(self, results: Mapping[str, TraitResult]) -> dict[str, Any]:
        """Write the files that all these commands have, and give their facts for run.json."""
        log = self.job.log
        helped = [rank for rank in self.ranks() if rank["cpu_share"] is not None]
        if helped:
            n_on_host = sum(rank["markers_on_host"] for rank in helped)
            share = sum(rank["cpu_share"] * rank["markers_on_host"] for rank in helped) / max(n_on_host, 1)
            log.say(f"Of the markers in host memory, CPUs summed {share:.1%} and {1 - share:.1%} streamed to GPUs.")
        untested = [trait for trait, result in results.items() if (result.record or {}).get("markers_tested") == 0]
        if untested:
            log.warn(f"No marker could be tested for {some(untested)}. {LEFT_OUT} says why.")
        LeftOut.of_traits(self.study, results).write(self.job, self.study.store)
        self.plots.write({trait: result.tables for trait, result in results.items()})
        return self.study.record() | {
            "passes": sum(result.passes for result in results.values()),
            "traits": {
                trait: {"model": self.traits.choice.name(trait), **(result.record or {})}
                for trait, result in results.items()
            },
        }

    def resolved(self) -> dict[str, Any]:
        return {"trait": self.traits.names, "threads": self.job.threads}

    @classmethod
    def _checked_traits(cls, options: Any, store: Store, comm: Comm, log: Log) -> Traits:
        traits = Traits(cls.trait_options(options, log), store, comm, log, cls.strata(options), _status(options))
        if getattr(options, "permute_within", None):
            for design in traits.designs:
                check_strata(design.strata)
        return traits


def _status(options: Any) -> Status | None:
    return Status.of(options) if isinstance(options, StatusOptions) else None
