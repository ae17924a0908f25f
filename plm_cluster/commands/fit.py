"""`fit`: write each trait's coefficients, ANOVA and fitted values."""

from typing import Any

import numpy as np
import pandas as pd

from ..errors import count
from ..log import Log
from ..results import CONVERTED, LEFT_OUT
from ..run.command import Command, Results
from ..run.job import Job
from ..study.designs import Designs
from ..study.inputs import SampleInputs, open_samples
from ..study.named import MODEL
from ..study.study import open_map
from ..tables.labels import sample_columns
from ..tables.left_out import LeftOut, say_counts
from ..tables.linear_fit import ANOVA, FITTED, Formula
from ..tables.model import say_redundant
from ..tsv import p_text


class FitCommand(Command[tuple[list[dict[str, pd.DataFrame]], dict[str, Any]]]):
    name = "fit"
    files = MODEL, ANOVA, FITTED, LEFT_OUT, CONVERTED

    @classmethod
    def open_inputs(cls, job: Job) -> SampleInputs:
        return open_samples(job)

    def __init__(self, job: Job, inputs: SampleInputs) -> None:
        self._job = job
        self._inputs = inputs
        self._designs = Designs(job.options, inputs.samples, job.log)
        marker_map = open_map(job, inputs.store) if inputs.store else None
        self._formula = Formula(job.options, self._designs, inputs.store, marker_map)

    def compute(self) -> tuple[list[dict[str, pd.DataFrame]], dict[str, Any]]:
        job, samples, designs, formula = self._job, self._inputs.samples, self._designs, self._formula
        each, records = [], {}
        is_wanted = ~np.any([np.zeros(len(samples), bool), *designs.unwanted.values()], axis=0)
        for design in designs:
            with job.computing():
                tables, fitted = formula.fit(design)
            observed, is_shown = np.full(len(samples), np.nan), is_wanted & ~np.isnan(fitted)
            observed[design.analysed] = design.values
            table = sample_columns(samples, is_shown).assign(observed=observed[is_shown], fitted=fitted[is_shown])
            table.insert(0, "trait", pd.array([design.trait] * len(table), "string"))
            each.append(tables | {FITTED: table.assign(residual=table["observed"] - table["fitted"])})
            squares, n = tables[ANOVA]["sum_sq"].to_numpy(), len(design.values)
            record = {"n": n, "n_predicted": len(table) - n, "r2": 1 - squares[-1] / squares.sum()}
            records[design.trait] = record | {"samples_left_out": design.left_out}
            job.log.say(f"\n{design.trait}: {count(n, 'sample')} analysed, and {len(table) - n:,} more predicted.")
            say_counts(records[design.trait], job.log)
            _report(tables, record["r2"], job.log)
        return each, records

    def ranks(self) -> list[dict[str, Any]]:
        return []

    def finish(self, found: tuple[list[dict[str, pd.DataFrame]], dict[str, Any]]) -> Results:
        each, records = found
        designs = self._designs
        tables = {name: pd.concat([own[name] for own in each], ignore_index=True) for name in each[0]}
        if self._inputs.store:
            LeftOut(designs.left_out_keys, designs.not_genotyped).write(self._job, self._inputs.store)
        return Results(tables, {"n_samples": len(self._inputs.samples), "traits": records}, {"trait": designs.traits})


COMMAND = FitCommand


def _report(tables: dict[str, pd.DataFrame], r2: float, log: Log) -> None:
    say_redundant(tables[MODEL], log)
    rows = [
        [row.term, row.df, f"{row.sum_sq:.6g}", f"{row.F:.5g}".replace("nan", "NA"), p_text(row.neg_log10_p, 2)]
        for row in tables[ANOVA].itertuples()
    ]
    log.say()
    log.table(("term", "df", "sum_sq", "F", "p"), rows)
    log.say(f"\nEach term is tested after those above it. The model explains {r2:.1%} of the variance.")
