"""`resample`: select markers in many subsamples, which share their passes, and count how often each is included."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NotRequired

import numpy as np
import pandas as pd

from ..engine.plan import Plan
from ..engine.rehearsal import rehearse_selection
from ..engine.sweep import Sweeper
from ..engine.teams import Task
from ..methods.left_out import Tally, tallied
from ..methods.resample import Draws
from ..methods.stepwise import Selection
from ..models.base import TraitModel, Variances
from ..options import ResampleOptions
from ..run.command import Assignment, Results, TraitResult, Units
from ..run.job import Job
from ..run.ledger import Checkpoint
from ..study.inputs import StoreInputs
from ..tables.resample import (
    DRAWS,
    REPLICATES,
    RMIP,
    WINDOWS,
    Included,
    ReplicateEntry,
    draws_tables,
    report,
    resample_tables,
)
from ..tsv import table_text
from .marker_command import SHARED_FILES, MarkerCommand
from .selecting import StepKeeper, StepsEntry, earlier_steps, rule_of


class SurveyEntry(Tally):
    """What a checkpoint keeps of unit 0. With the variances there, a merge need not estimate them."""

    variances: NotRequired[Variances | None]


class ResampleCommand(MarkerCommand):
    """A trait's units are its replicates, from 1. Unit 0 is a pass over all its samples, for the markers left out."""

    name = "resample"
    files = RMIP, WINDOWS, REPLICATES, DRAWS, *SHARED_FILES

    @classmethod
    def strata(cls, options: ResampleOptions) -> str | None:
        return options.within

    def __init__(self, job: Job, inputs: StoreInputs) -> None:
        super().__init__(job, inputs, rehearse_selection)
        options: ResampleOptions = job.options
        self._options = options
        self._fraction = options.drawn_share
        self._draws = lru_cache(1)(self._draws_of)
        most_draws = 1 + options.replicates
        for trait in self.traits.names:
            self._draws(trait)  # which refuses draws that would be of no use
            most_draws = min(most_draws, self.traits.model(trait).most_draws())
        self._at_once = self.room_for_models(most_draws, options.steps)

    def plan(self) -> Plan:
        return self.passes.planned(self._at_once)

    def units(self) -> Units:
        counts = dict.fromkeys(self.traits.names, 1 + self._options.replicates)
        return Units(counts, "Resampling splits only by trait and replicate")

    def compute_batch(self, batch: Sequence[Assignment]) -> Iterator[TraitResult | None]:
        ((trait, share, checkpoint),) = batch
        entries: dict[int, Any] = {number: checkpoint.sub(f"replicate {number}").recall() for number in share.units}
        to_do = [number for number, entry in entries.items() if entry is None]
        model = self.traits.model(trait)
        if to_do:
            self.passes.load(min(len(to_do), self._at_once))
            model = model.estimated()  # once, for all the replicates
        with self.job.log.progress(f"Resampling {trait}", self._options.steps * len(to_do), "steps") as done:
            for start in range(0, len(to_do), self._at_once):
                numbers = to_do[start : start + self._at_once]
                n_before = len(entries) - len(to_do) + start
                stretch = checkpoint.stretch(n_before / len(entries), len(numbers) / len(entries))
                tasks = [partial(self._unit, model, n, stretch.sub(f"replicate {n}"), done) for n in numbers]
                with self.passes.teams() as teams:
                    entries.update(zip(numbers, teams.run(tasks), strict=True))
        if share.is_whole:
            tally, *replicates = entries.values()
            yield self._result(replace(model, variances=tally.get("variances")), tally, replicates)
        else:
            yield None

    def finish(self, found: dict[str, TraitResult]) -> Results:
        def joined(name: str) -> pd.DataFrame:
            return pd.concat([result.tables[name] for result in found.values()], ignore_index=True)

        tables = self.job.comm.on_root(lambda: {name: joined(name) for name in (RMIP, WINDOWS, REPLICATES)})
        pieces = (table_text(table, has_header=not place) for place, table in enumerate(self._draw_tables()))
        self.job.write_text(DRAWS, pieces)
        draws = {} if self.job.is_for_shell else {DRAWS: pd.concat(self._draw_tables(), ignore_index=True)}
        return Results(tables, self.finish_study(found), self.resolved() | {"fraction": self._fraction}, draws)

    def _draws_of(self, trait: str) -> Draws:
        options = self._options
        return Draws(self.traits.model(trait), options.within, self._fraction, options.bootstrap, options.seed)

    def _unit(
        self, model: TraitModel, number: int, checkpoint: Checkpoint, done: Callable[[int], object], sweeper: Sweeper
    ) -> Task[SurveyEntry | ReplicateEntry]:
        """Collective. The unit's entry, which is then in the checkpoint."""
        entry: SurveyEntry | ReplicateEntry
        if number:
            entry = yield from self._replicate(model, number, checkpoint.sub("steps"), done, sweeper)
        else:
            scores = model.scores(model.fit(), sweeper)
            yield
            entry = SurveyEntry(**tallied(self.job.comm, *scores.left_out()), variances=model.variances)
        checkpoint.keep(entry, done=0)
        return entry

    def _replicate(
        self, model: TraitModel, number: int, checkpoint: Checkpoint, done: Callable[[int], object], sweeper: Sweeper
    ) -> Task[ReplicateEntry]:
        comm = self.job.comm
        trait = model.design.trait
        counts = self._draws(trait).counts(number)
        if not np.ptp(model.design.values[counts > 0]):
            return ReplicateEntry(markers=[], is_constant=True)
        model = model.drawn(counts)
        model = replace(model, design=replace(model.design, trait=f"{trait} in replicate {number}"))
        entry: StepsEntry = checkpoint.recall() or StepsEntry(winners=[])
        selection = Selection(model, sweeper, comm, earlier_steps(entry))
        yield
        n_candidates = self.study.chosen.total - sum(comm.allgather(selection.scores.n_filtered()))
        rule = rule_of(self._options, selection.fit.n, n_candidates)
        yield from selection.run(rule, StepKeeper(selection, rule, entry, checkpoint, done))
        markers = zip(selection.inside, selection.terms(only_markers=True), strict=True)
        return ReplicateEntry(
            markers=[
                Included(winner.index, term.beta[0], winner.f, winner.neg_log10_p, winner.nominal_score)
                for winner, term in markers
            ]
        )

    def _result(self, model: TraitModel, tally: Tally, replicates: list[ReplicateEntry]) -> TraitResult:
        study = self.study
        design = model.design
        draws = self._draws(design.trait)
        record = {
            "n": len(design.values),
            "n_drawn": draws.n,
            "within": draws.within,
            **model.record(),
            "markers_tested": study.chosen.total - sum(tally["left_out"].values()),
            "samples_left_out": design.left_out,
            "markers_left_out": study.chosen.left_out | tally["left_out"],
            "n_constant": sum("is_constant" in replicate for replicate in replicates),
        }
        self.job.log.begin_report()
        tables = {}
        if self.job.comm.is_root:
            tables = resample_tables(model, replicates, study.store, study.map, self._options.window)
            record["mean_markers"] = len(tables[REPLICATES]) / self._options.replicates
            report(design.trait, record, tables, self._options, self.job.log)
            if design.trait in self.plots.traits:
                indices = (tables[RMIP]["index"] - 1).tolist()
                tables |= self.plots.of_markers(self.traits.model(design.trait), indices)
        return TraitResult(tables, record, self.passes.n_new(), tally["left_out_keys"])

    def _draw_tables(self) -> Iterator[pd.DataFrame]:
        for design in self.traits.designs:
            draws = self._draws(design.trait)
            yield from draws_tables(design, draws, self._options.replicates, self.study.store.samples)


COMMAND = ResampleCommand
