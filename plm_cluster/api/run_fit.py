"""`fit`: write each trait's coefficients, ANOVA and fitted values."""

from contextlib import ExitStack

import numpy as np
import pandas as pd

from ..analysis.design import Designs
from ..analysis.forward_tables import say_redundant
from ..analysis.left_out import joined_keys, say_counts
from ..analysis.linear_fit import ANOVA, FITTED, Formula
from ..analysis.named import MODEL
from ..analysis.places import sample_columns
from ..comm import Comm
from ..engine.machine import threads_of
from ..errors import count
from ..log import Log
from ..options import FitOptions
from ..results import CONVERTED, LEFT_OUT
from ..tsv import p_text
from .inputs import open_map, open_samples
from .job import Job
from .outcomes import FitResult


def run(options: FitOptions, comm: Comm, started: float) -> FitResult:
    job = Job("fit", options, comm, started)
    with job.running(options.out, (MODEL, ANOVA, FITTED, LEFT_OUT, CONVERTED)), ExitStack() as stack:
        store, samples, inputs = open_samples(stack, job, options, threads_of(options.threads, comm))
        designs, each, records = Designs(options, samples, job.log), [], {}
        formula = Formula(options, designs, store, open_map(job, options, store) if store else None)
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
        found = {name: pd.concat([own[name] for own in each], ignore_index=True) for name in each[0]}
        if store:
            job.write_left_out(store, designs.left_out_keys, designs.not_genotyped, joined_keys([]), {})
        facts = {"inputs": inputs.record, "n_samples": len(samples), "traits": records}
        return FitResult(found[MODEL], found[ANOVA], found[FITTED], job.finish(found, facts, {"trait": designs.traits}))


def _report(tables: dict[str, pd.DataFrame], r2: float, log: Log) -> None:
    say_redundant(tables[MODEL], log)
    rows = [
        [row.term, row.df, f"{row.sum_sq:.6g}", f"{row.F:.5g}".replace("nan", "NA"), p_text(row.neg_log10_p, 2)]
        for row in tables[ANOVA].itertuples()
    ]
    log.say()
    log.table(("term", "df", "sum_sq", "F", "p"), rows)
    log.say(f"\nEach term is tested after those above it. The model explains {r2:.1%} of the variance.")
