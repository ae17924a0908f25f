"""The work of `resample` on one section of the markers: a chromosome with --by-chromosome, or else all of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NotRequired

import numpy as np
import pandas as pd

from ..engine.sweep import Sweeper
from ..engine.teams import Task
from ..methods.inclusion import NullInclusions
from ..methods.left_out import Tally, tallied
from ..methods.permutations import Permuter, batches_of, threshold
from ..methods.resample import Draws, RepeatedDraws
from ..methods.stepwise import Selection
from ..models.base import Scores, TraitModel, Variances
from ..options import ResampleOptions
from ..run.ledger import Checkpoint
from ..stats.least_squares import LinearFit
from ..study.study import Study
from ..study.traits import Traits
from ..tables.labels import marker_columns
from ..tables.resample import Included, ReplicateEntry, window_starts
from .permuting import null_scores
from .selecting import StepKeeper, StepsEntry, earlier_steps, rule_of


class SectionEntry(Tally):
    """What a checkpoint keeps of unit 0. With the variances there, a merge need not estimate them."""

    variances: NotRequired[Variances | None]
    residuals: NotRequired[np.ndarray]  # that stood in for the trait
    null_scores: NotRequired[np.ndarray]  # the best -log10 p of each permutation
    null_inclusions: NotRequired[np.ndarray]  # as `NullInclusions` gives them


@dataclass
class SectionWork:
    """Its methods are collective tasks on the loaded markers. With permutations, `permute` must come first."""

    study: Study[Traits]
    model: TraitModel  # which is estimated
    draws: Draws
    n_columns: int  # of weights, that may be made at once
    is_of_residuals: bool
    done: Callable[[int], object]
    threshold: float | None = None

    @property
    def _options(self) -> ResampleOptions:
        return self.study.job.options

    def survey(self, checkpoint: Checkpoint, sweeper: Sweeper) -> Task[SectionEntry]:
        """Unit 0 with no permutations: a pass over all the samples, for the markers that are left out."""
        model = self.model
        scores = model.scores(model.fit(), sweeper)
        yield
        entry = self._surveyed(scores)
        checkpoint.keep(entry, done=0)
        return entry

    def permute(self, checkpoint: Checkpoint, of_survey: Checkpoint | None, sweeper: Sweeper) -> Task[SectionEntry]:
        """Find the threshold. With a checkpoint for that, also do all of unit 0."""
        job = self.study.job
        options = self._options
        model = self.model
        selection = Selection(model, sweeper, job.comm)
        yield
        fit = selection.fit
        scores = selection.scores
        strata = model.design.strata
        best_of_each = selection.calibration().best_of_each(scores, fit.residual)
        are_drawn = model.draws_permutations
        permuter = Permuter(best_of_each, fit, options.seed, job.comm, job.threads, are_drawn, self.n_columns)
        null = yield from null_scores(permuter, fit.residual, strata, batches_of(options.permutations), checkpoint)
        self.threshold = threshold(null, options.alpha)

        entry = self._surveyed(scores)
        entry["null_scores"] = null
        if of_survey is None:
            return entry
        if isinstance(fit, LinearFit) and not model.allows_for_relatedness:
            inclusions = NullInclusions(model, fit, scores, self.draws, options.replicates, self._windows_of, job.comm)
            permuted = partial(permuter.shuffled, fit.residual, strata)
            entry["null_inclusions"] = yield from inclusions.run(permuted, null, options.alpha)
        of_survey.keep(entry, done=0)
        return entry

    def replicate(self, number: int, checkpoint: Checkpoint, sweeper: Sweeper) -> Task[ReplicateEntry]:
        counts = self.draws.counts(number)
        entry = ReplicateEntry(markers=[], is_constant=True)
        if np.ptp(self.model.design.values[counts > 0]):
            included = yield from self._select(number, counts, checkpoint.sub("steps"), sweeper)
            entry = ReplicateEntry(markers=included)
        checkpoint.keep(entry, done=0)
        return entry

    def _select(
        self, number: int, counts: np.ndarray, checkpoint: Checkpoint, sweeper: Sweeper
    ) -> Task[list[Included]]:
        comm = self.study.job.comm
        model = self.model.drawn(counts)
        model = replace(model, design=replace(model.design, trait=f"{model.design.trait} in replicate {number}"))
        entry: StepsEntry = checkpoint.recall() or StepsEntry(winners=[])
        selection = Selection(model, sweeper, comm, earlier_steps(entry))
        yield
        n_candidates = self.study.chosen.total - sum(comm.allgather(selection.scores.n_filtered()))
        rule = rule_of(self._options, selection.fit.n, n_candidates, self.threshold)
        repeats = RepeatedDraws(self.draws.design_effect, model.test_df(selection.fit) + len(selection.inside) - 1)
        yield from selection.run(repeats.stricter(rule), StepKeeper(selection, rule, entry, checkpoint, self.done))
        return [
            Included(winner.index, term.beta[0], winner.f, repeats.fair(winner.neg_log10_p), winner.nominal_score)
            for winner, term in zip(selection.inside, selection.terms(only_markers=True), strict=True)
        ]

    def _surveyed(self, scores: Scores) -> SectionEntry:
        entry = SectionEntry(**tallied(self.study.job.comm, *scores.left_out()), variances=self.model.variances)
        if self.is_of_residuals:
            entry["residuals"] = self.model.design.values
        return entry

    def _windows_of(self, indices: np.ndarray) -> np.ndarray:
        markers = marker_columns(self.study.store, self.study.map, indices)
        windows = pd.DataFrame({"chrom": markers["chrom"], "start": window_starts(markers, self._options.window)})
        return windows.groupby(["chrom", "start"]).ngroup().fillna(-1).to_numpy(np.int64)
