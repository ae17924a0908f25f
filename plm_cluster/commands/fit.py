"""`fit`: write each trait's coefficients, ANOVA and fitted values."""

from typing import Any

import numpy as np
import pandas as pd

from ..methods.linear_fit import fit_linear
from ..models.design import Design
from ..results import CONVERTED, LEFT_OUT
from ..run.command import Command, Results
from ..run.job import Job
from ..study.designs import Designs
from ..study.formula import Formula
from ..study.inputs import SampleInputs, open_samples
from ..study.named import MODEL
from ..study.study import open_map
from ..tables.labels import marker_labels
from ..tables.left_out import LeftOut
from ..tables.linear_fit import ANOVA, FITTED, FittedTrait, fit_tables, report_fit


class FitCommand(Command[list[FittedTrait]]):
    """Every rank fits every trait."""

    name = "fit"
    files = MODEL, ANOVA, FITTED, LEFT_OUT, CONVERTED

    @classmethod
    def open_inputs(cls, job: Job) -> SampleInputs:
        return open_samples(job)

    def __init__(self, job: Job, inputs: SampleInputs) -> None:
        self._job = job
        self._store = inputs.store
        self._samples = inputs.samples
        self._designs = Designs(job.options, inputs.samples, job.log)
        self._map = open_map(job, inputs.store) if inputs.store else None
        self._formula = Formula(job.options, self._designs, inputs.store)

    def compute(self) -> list[FittedTrait]:
        found = []
        for design in self._designs:
            with self._job.computing():  # which is also a point at which all the ranks can stop
                found.append(self._fit(design))
        return found

    def ranks(self) -> list[dict[str, Any]]:
        return []

    def finish(self, found: list[FittedTrait]) -> Results:
        marker_cells = {}
        if self._store:
            markers = [marker for marker in found[0].markers if marker is not None]  # All the traits have the same.
            marker_cells = marker_labels(self._store, self._map, markers)
        of_traits = []
        for fitted in found:
            tables = fit_tables(fitted, self._samples, marker_cells)
            report_fit(fitted, tables, self._job.log)
            of_traits.append(tables)
        if self._store:
            LeftOut(self._designs.left_out_keys, self._designs.not_genotyped).write(self._job, self._store)
        joined = {name: pd.concat([tables[name] for tables in of_traits], ignore_index=True) for name in of_traits[0]}
        facts = {"n_samples": len(self._samples), "traits": {fitted.trait: fitted.record() for fitted in found}}
        return Results(joined, facts, {"trait": self._designs.traits})

    def _fit(self, design: Design) -> FittedTrait:
        terms = self._formula.terms(design)
        fit = fit_linear(design, [term.columns for term in terms])
        observed = np.full(len(self._samples), np.nan)
        observed[design.analysed] = design.values
        is_shown = self._formula.has_known_levels(design) & ~np.isnan(fit.fitted)
        for is_unwanted in self._designs.unwanted.values():
            is_shown &= ~is_unwanted
        return FittedTrait(
            design.trait,
            terms=[term.term for term in terms],
            markers=[term.marker for term in terms],
            fit=fit,
            observed=observed,
            is_shown=is_shown,
            samples_left_out=design.left_out,
        )


COMMAND = FitCommand
