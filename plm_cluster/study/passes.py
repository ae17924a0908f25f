"""This rank's slice of a study's markers, in memory, and the passes that tasks make over it."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ..engine.plan import Plan, Workspace
from ..engine.reader import RowSource
from ..engine.rehearsal import Rehearsal
from ..engine.slice import Slice
from ..engine.sweep import Sweeper
from ..engine.teams import MOST_IN_TEAM, Teams
from ..log import Log
from ..models.base import TraitModel
from ..threads import blas_threads
from .batches import ALLOWANCE, Batches, batches_for
from .study import Study
from .traits import Traits


class Passes:
    """Its methods are collective. The markers are read only when a task first needs them, so a merge reads none.

    `rehearse` compiles the tasks' kernels.
    """

    def __init__(self, study: Study[Traits], rehearse: Rehearsal, says_plan: bool = True) -> None:
        self.plan: Plan | None = None  # the last
        self.batches = Batches()
        self.results = Workspace()  # the host memory of what a command collects and keeps, with its words for that
        self._study = study
        self._rehearse = rehearse
        self._says_plan = says_plan
        self._markers: Slice | None = None
        self._n_made = 0  # over slices that are gone
        self._n_counted = 0

    def size_batches(self, model: TraitModel, wanted: int, n_steps: int) -> int:
        """How many of so many such models may share their passes, if each selects up to `n_steps` markers.

        The plans then allow for them.
        """
        study = self._study
        n_steps = min(n_steps, study.chosen.total, len(model.design.values) // len(model.levels))
        self.batches = batches_for(study.job.machine, study.job.comm, model, wanted, len(study.chosen.mine), n_steps)
        return self.batches.n_models

    def planned(self, n_models: int, n_markers: int | None = None) -> Plan:
        """Where the slice will live, with room for some models at once. Only the first plan is said in the log."""
        job = self._study.job
        n_markers = len(self._study.chosen.mine) if n_markers is None else n_markers
        log = job.log if self._says_plan and not self.plan else Log(speaks=False)
        return job.machine.plan(n_markers, self._study.store, log, self._workspace, min(n_models, MOST_IN_TEAM))

    def load(self, n_models: int, indices: np.ndarray | None = None, source: RowSource | None = None) -> None:
        """Read this rank's slice, unless it is there. With `indices`, those markers take its place.

        A `source` stands in for the store.
        """
        job = self._study.job
        if self._markers is not None:
            if indices is None:
                return
            self._n_made += self._markers.passes
            self._markers = None
            job.machine.release()
        indices = self._study.chosen.mine if indices is None else indices
        job.clock.enter("start")
        plan = self.planned(n_models, len(indices))
        source = source or self._study.store
        self._markers = job.machine.allocate(source, indices, plan, job.log, self._workspace, self._rehearse)
        self.plan = self._markers.plan
        job.machine.call_helper(self._markers, self._rehearse)
        job.clock.enter("read")
        with job.log.progress("Reading genotypes", self._markers.host_end, "markers") as done:
            self._markers.load(done)

    @contextmanager
    def teams(self) -> Iterator[Teams]:
        """For running tasks on the markers that are loaded. The time counts as computing."""
        job = self._study.job
        markers = self._markers
        assert markers is not None
        with blas_threads(1), job.computing():  # loading may have brought in SciPy's own BLAS
            yield Teams(markers.plan.n_states, lambda: Sweeper(markers, job.machine.helper, job.log))
            markers.backend.synchronise()

    def n_new(self) -> int:
        """The number of passes since this was last asked."""
        n_made = self._n_made + (self._markers.passes if self._markers is not None else 0)
        n_new = n_made - self._n_counted
        self._n_counted = n_made
        return round(self._study.job.comm.max(n_new))

    def _workspace(self, *_: object) -> Workspace:
        batches = self.batches
        host_bytes = batches.score_bytes + self._study.samples.choice.host_bytes
        host_bytes += max(batches.sample_bytes + self.results.host_bytes - ALLOWANCE, 0)
        work = self.results
        if batches.sample_bytes > max(work.host_bytes, ALLOWANCE):
            work = Workspace(held="the model's columns", remedy="fewer covariates, levels or --steps")
        return work._replace(n_bytes=batches.backend_bytes, host_bytes=host_bytes, n_columns=batches.n_columns)
