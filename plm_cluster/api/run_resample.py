"""`resample`: select markers in many subsamples at once, and write how often each was included."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..analysis.design import Design
from ..analysis.places import sample_columns
from ..analysis.resample import DRAWS, NAMES, REPLICATES, RMIP, Draws, Resampling, fraction_of, report, tables_of
from ..comm import Comm
from ..engine.teams import MOST_IN_TEAM
from ..options import ResampleOptions
from ..tsv import table_text
from ..work.ledger import Page
from ..work.split import Duty, duties
from . import is_for_shell
from .marker_study import MarkerStudy, dry_run, is_preview, started_job
from .outcomes import ResampleResult
from .resumable import Finished, ResumableJob


def run(options: ResampleOptions, comm: Comm, started: float, is_merge: bool = False) -> ResampleResult:
    job, none = ResumableJob("resample", options, comm, started, is_merge), pd.DataFrame()
    with started_job(job, NAMES) as (opened, machine):
        if is_preview(options):
            return ResampleResult(none, none, none, none, dry_run(job, options, machine, options.within))
        study = MarkerStudy(job, options, opened, machine, options.within)
        draws = {design.trait: Draws(study.bases.plain(design), options) for design in study.designs}
        if options.dry_run:
            return ResampleResult(none, none, none, none, study.dry_run(1 + options.replicates))
        n_units = [1 + options.replicates] * len(draws)
        job.warn_of_idle_parts(sum(n_units), "Resampling splits only by trait and replicate")
        done = job.each_trait(study.designs, duties(job.part, n_units, None), partial(_trait, study, options, draws))
        if job.part:
            return ResampleResult(none, none, none, none, study.finish_part())

        def stacked(name: str) -> pd.DataFrame:
            return comm.on_root(lambda: pd.concat([own.tables[name] for own in done.values()], ignore_index=True))

        tables = {name: stacked(name) for name in NAMES if name != DRAWS}
        job.write_text(
            DRAWS, (table_text(own, not place) for place, own in enumerate(_draw_tables(study, options, draws)))
        )
        drawn = none if is_for_shell() else pd.concat(_draw_tables(study, options, draws), ignore_index=True)
        record = study.finish(tables, done, fraction=fraction_of(options))
        return ResampleResult(
            **{name.removesuffix(".tsv"): own for name, own in tables.items()}, draws=drawn, run=record
        )


def _trait(
    study: MarkerStudy, options: ResampleOptions, draws: dict[str, Draws], design: Design, duty: Duty, page: Page
) -> Finished | None:
    job, own, numbers = study.job, draws[design.trait], list(duty.units)
    resampling = Resampling(study.bases.plain(design), own, study.chosen, options, job.comm)
    entries: dict[int, Any] = {number: page.sub(f"replicate {number}").recall() for number in numbers}
    rest = [number for number in numbers if entries[number] is None]
    with job.log.progress(f"Resampling {design.trait}", options.steps * len(rest), "steps") as done:
        for start in range(0, len(rest), MOST_IN_TEAM):
            team, before = rest[start : start + MOST_IN_TEAM], len(numbers) - len(rest) + start
            study.load(len(team))
            stretch = page.stretch(before / len(numbers), len(team) / len(numbers))
            tasks = [partial(resampling.replicate, number, stretch.sub(f"replicate {number}"), done) for number in team]
            entries |= dict(zip(team, study.together(tasks), strict=True))
    if not duty.is_whole:
        return None

    survey, *replicates = entries.values()
    record = {"n": len(design.values), "n_drawn": own.n, "within": own.within, **resampling.base.record()}
    record |= {"markers_tested": study.chosen.total - sum(survey["left_out"].values())}
    record |= {"samples_left_out": design.left_out, "markers_left_out": study.chosen.left_out | survey["left_out"]}
    record["n_constant"] = sum("is_constant" in entry for entry in replicates)
    job.log.begin_report()
    tables = tables_of(design.trait, replicates, study.store, study.map, options.window) if job.comm.is_root else {}
    if tables:
        record["mean_markers"] = len(tables[REPLICATES]) / options.replicates
        report(design.trait, record, tables, options, job.log)
        if design.trait in study.plots.traits:
            tables |= study.plots.of_markers(resampling.base, (tables[RMIP]["index"] - 1).tolist())
    return Finished(tables, record, study.new_passes(), survey["left_out_keys"])


def _draw_tables(study: MarkerStudy, options: ResampleOptions, draws: dict[str, Draws]) -> Iterator[pd.DataFrame]:
    numbers = range(1, options.replicates + 1)
    for design in study.designs:
        counts = np.array([draws[design.trait].counts(number) for number in numbers], np.int32)
        samples = sample_columns(study.store.samples, design.analysed)
        samples.insert(0, "trait", pd.array([design.trait] * len(samples), "string"))
        yield pd.concat([samples, pd.DataFrame(counts.T, columns=[f"replicate{own}" for own in numbers])], axis=1)
