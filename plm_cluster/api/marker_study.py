"""What `forward`, `scan` and `resample` share: their inputs, each rank's slice, and their record."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from .. import conversion
from ..analysis.bases import Bases
from ..analysis.markers import choose_markers
from ..analysis.permutations import check_strata
from ..analysis.plots import Plots
from ..engine.machine import Machine
from ..engine.plan import Plan, Work
from ..engine.slice import Slice
from ..engine.sweep import Sweeper
from ..engine.teams import MOST_IN_TEAM, Task, in_teams
from ..errors import some
from ..log import Log
from ..options import AnalysisOptions, PartOptions
from ..results import CONVERTED, LEFT_OUT
from ..store import is_store
from ..work.plots import PLOTS
from .inputs import open_map, open_store, preview
from .job import DRY_RUN
from .resumable import Finished, ResumableJob

T = TypeVar("T")


@contextmanager
def started_job(job: ResumableJob, names: Collection[str]) -> Iterator[tuple[ExitStack, Machine]]:
    """Collective. `names` are the command's own files."""
    with (
        job.running(job.options.out, (*names, LEFT_OUT, PLOTS, CONVERTED), getattr(job.options, "dry_run", False)),
        ExitStack() as stack,
    ):
        yield stack, stack.enter_context(job.machine())


def is_preview(options: PartOptions) -> bool:
    """Whether this is a dry run of genotypes that would first be converted, of which less can be checked."""
    return options.dry_run and not (isinstance(options.genotypes, Path) and is_store(options.genotypes))


def dry_run(
    job: ResumableJob, options: AnalysisOptions, machine: Machine, strata: str | None, nest: str | None = None
) -> dict[str, Any]:
    """Check the inputs and make the plan, writing nothing."""
    with preview(job, options, machine.threads) as seen:
        seen.designs(job, options, strata, nest=nest)
    return _planned(job, machine, machine.plan(seen.n_mine, seen, job.log), seen.n_samples, seen.n_markers)


def _planned(job: ResumableJob, machine: Machine, plan: Plan, n_samples: int, n_markers: int) -> dict[str, Any]:
    job.log.say(DRY_RUN)
    return {"n_samples": n_samples, "n_markers": n_markers, "ranks": machine.planned(plan)}


class MarkerStudy:
    """Making one, and its methods, are collective.

    `strata` names the column within which samples are permuted or drawn.
    """

    def __init__(
        self,
        job: ResumableJob,
        options: AnalysisOptions,
        stack: ExitStack,
        machine: Machine,
        strata: str | None,
        nest: str | None = None,
    ) -> None:
        self.job, self.machine, comm, log = job, machine, job.comm, job.log
        job.clock.enter("read")
        self.store, self._inputs = open_store(stack, job, options, machine.threads)
        stack.enter_context(job.keeping(self._inputs.checksums))
        log.say(f"Genotypes: {conversion.summary(self.store)}.")
        self.bases = Bases(options, self.store, comm, log, machine.threads, strata, nest=nest)
        self.designs = self.bases.designs
        for design in self.designs if getattr(options, "permute_within", None) else ():
            check_strata(design.strata)
        self.map = open_map(job, options, self.store)
        self.chosen = choose_markers(self.store, self.map, options, comm, log)
        self.plots = Plots(self.store, self.map, options, self.designs.traits)
        self._markers: Slice | None = None  # until a trait needs them
        self._plan: Plan | None = None
        self._passes = 0

    def dry_run(self, n_models: int, work: Work | None = None) -> dict[str, Any]:
        self.job.check_folder(lambda: self._inputs.checksums)
        plan = self.machine.plan(len(self.chosen.mine), self.store, self.job.log, work, min(n_models, MOST_IN_TEAM))
        return _planned(self.job, self.machine, plan, self.store.n_samples, self.chosen.total)

    def load(self, n_models: int, indices: np.ndarray | None = None, work: Work | None = None) -> None:
        """This rank's slice, unless it is there, or else other markers; with room for some models at once."""
        job, machine = self.job, self.machine
        if self._markers is not None:
            if indices is None:
                return
            self._passes, self._markers = self._passes + self._markers.passes, None
            machine.release()
        job.clock.enter("start")
        mine, n_models = (
            self.chosen.mine if indices is None else indices,
            1 if self.bases.is_mixed else min(n_models, MOST_IN_TEAM),
        )
        plan = machine.plan(len(mine), self.store, Log(speaks=False) if self._plan else job.log, work, n_models)
        self._markers = markers = machine.allocate(self.store, mine, plan, job.log, work)
        self._plan = markers.plan
        machine.call_helper(markers)
        job.clock.enter("read")
        with job.log.progress("Reading genotypes", markers.host_end, "markers") as done:
            markers.load(done)

    def together(self, tasks: Sequence[Callable[[Sweeper], Task[T]]]) -> list[T]:
        """Do some tasks on the markers that are loaded, as many at once as there is room for."""
        markers, job = self._markers, self.job
        assert markers is not None
        # Loading may have brought in SciPy's own BLAS.
        with threadpool_limits(1, "blas"), job.computing():
            results = list(
                in_teams(tasks, markers.plan.n_states, lambda: Sweeper(markers, self.machine.helper, job.log))
            )
            markers.backend.synchronise()
        return results

    def new_passes(self) -> int:
        """Since this was last called."""
        made = self._markers.passes if self._markers is not None else 0
        new, self._passes = self._passes + made, -made
        return round(self.job.comm.max(new))

    def finish_part(self) -> dict[str, Any]:
        return self.job.finish_part(self.machine.usage(self._plan))

    def finish(
        self, tables: Mapping[str, pd.DataFrame], done: Mapping[str, Finished], **resolved: Any
    ) -> dict[str, Any]:
        job, designs, ranks = self.job, self.designs, self.machine.usage(self._plan)
        if shared := [(own["cpu_share"], own["markers_on_host"]) for own in ranks if own["cpu_share"] is not None]:
            share = sum(share * n for share, n in shared) / max(sum(n for _, n in shared), 1)
            job.log.say(f"Of the markers in host memory, CPUs summed {share:.1%} and {1 - share:.1%} streamed to GPUs.")
        if untested := [trait for trait, own in done.items() if not (own.record or {}).get("markers_tested")]:
            job.log.warn(f"No marker could be tested for {some(untested)}. {LEFT_OUT} says why.")
        job.name_left_out(self.store, designs.left_out_keys, designs.not_genotyped, self.chosen, done)
        job.keep_plots(self.plots, done)
        facts = {
            "inputs": self._inputs.record,
            "n_samples": self.store.n_samples,
            "n_markers": self.chosen.total,
            "ranks": ranks,
            "passes": sum(own.passes for own in done.values()),
            "traits": {trait: own.record for trait, own in done.items()},
        }
        return job.finish(tables, facts, {"trait": designs.traits, "threads": self.machine.threads, **resolved})
