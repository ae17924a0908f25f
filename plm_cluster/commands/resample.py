"""`resample`: select markers in many subsamples, which share their passes, and count how often each is included."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .. import stopping
from ..engine.plan import Plan
from ..engine.rehearsal import rehearse_selection
from ..log import Log
from ..methods.inclusion import Tests, limit_by_formula, limit_by_permutations
from ..methods.left_out import joined_keys, n_filtered
from ..methods.permutations import threshold
from ..methods.resample import Draws
from ..models.base import TraitModel
from ..options import ResampleOptions
from ..remembering import last_remembered
from ..run.command import Assignment, Results, TraitResult, Units
from ..run.job import Job
from ..run.ledger import Checkpoint
from ..study.background import Background, read_backgrounds, with_linkage_model
from ..study.hits import CHROMOSOME_RESIDUALS
from ..study.inputs import StoreInputs
from ..study.sections import Section, chromosome_sections, rows_of
from ..tables.labels import stacked
from ..tables.resample import (
    CHROMOSOMES,
    DRAWS,
    REPLICATES,
    RMIP,
    WINDOWS,
    ReplicateEntry,
    chromosome_table,
    draws_tables,
    joined_replicates,
    report,
    resample_tables,
    residual_table,
)
from ..tsv import table_text
from .marker_command import SHARED_FILES, MarkerCommand
from .permuting import check_permutations
from .resample_section import SectionEntry, SectionWork
from .selecting import rule_of

_Done = Callable[[int], object]


class _Found(NamedTuple):
    """For one trait in one section."""

    section: Section
    survey: SectionEntry
    replicates: list[ReplicateEntry]

    @property
    def n_tested(self) -> int:
        return self.section.n_markers - sum(self.survey["left_out"].values())


class ResampleCommand(MarkerCommand):
    """The markers are one section, or one for each chromosome. A trait's units go section by section.

    A section's unit 0 is a pass over all the samples, with any permutations. Its other units are the replicates.
    """

    name = "resample"
    files = RMIP, WINDOWS, REPLICATES, DRAWS, CHROMOSOMES, CHROMOSOME_RESIDUALS, *SHARED_FILES

    @classmethod
    def check(cls, options: ResampleOptions) -> None:
        check_permutations(options, options.alpha)

    @classmethod
    def strata(cls, options: ResampleOptions) -> str | None:
        return options.within

    @classmethod
    def trait_options(cls, options: ResampleOptions, log: Log) -> ResampleOptions:
        return with_linkage_model(options, log)

    def __init__(self, job: Job, inputs: StoreInputs) -> None:
        super().__init__(job, inputs, rehearse_selection)
        options: ResampleOptions = job.options
        self._options = options
        self._fraction = options.drawn_share
        self._draws = last_remembered(self._draws_of)
        self._residuals = last_remembered(self._residuals_of)
        self._backgrounds: dict[str, Background] = {}
        if options.by_chromosome and options.condition is not None:
            self._backgrounds = read_backgrounds(self.study, self._sections)
        most_draws = 1 + options.replicates
        for trait in self.traits.names:
            self._draws(trait)  # which refuses draws that would be of no use
            most_draws = min(most_draws, self.traits.model(trait).most_draws())
        self._at_once = self.room_for_models(most_draws, options.steps)

    @cached_property
    def _sections(self) -> list[Section]:
        """Collective."""
        if self.job.options.by_chromosome:
            return chromosome_sections(self.study)
        return [Section(None, self.study.chosen.total, self.study.chosen.mine)]

    def n_sections(self) -> int:
        return len(self._sections)

    def plan(self) -> Plan:
        return self.passes.planned(self._at_once, max(len(section.mine) for section in self._sections))

    def units(self) -> Units:
        counts = dict.fromkeys(self.traits.names, len(self._sections) * (1 + self._options.replicates))
        chromosome = ", chromosome" if self._options.by_chromosome else ""
        return Units(counts, f"Resampling splits only by trait{chromosome} and replicate")

    def compute_batch(self, batch: Sequence[Assignment]) -> Iterator[TraitResult | None]:
        ((trait, share, checkpoint),) = batch
        in_section = 1 + self._options.replicates
        found = []
        n_before = 0
        with self._progress(trait, len(share.units)) as (step_done, unit_done):
            for place, section in enumerate(self._sections):
                numbers = [number for number in range(in_section) if place * in_section + number in share.units]
                stretch = checkpoint.stretch(n_before / len(share.units), len(numbers) / len(share.units))
                n_before += len(numbers)
                entries = self._entries(trait, section, numbers, stretch, step_done)
                unit_done(len(numbers))
                if share.is_whole:
                    survey, *replicates = entries
                    found.append(_Found(section, survey, replicates))
        yield self._result(trait, found) if share.is_whole else None

    def finish(self, found: dict[str, TraitResult]) -> Results:
        of_traits = [result.tables for result in found.values()]
        names = RMIP, WINDOWS, REPLICATES, CHROMOSOMES, CHROMOSOME_RESIDUALS
        tables = self.job.comm.on_root(lambda: stacked(of_traits, names))
        pieces = (table_text(table, has_header=not place) for place, table in enumerate(self._draw_tables()))
        self.job.write_text(DRAWS, pieces)
        draws = {} if self.job.is_for_shell else {DRAWS: pd.concat(self._draw_tables(), ignore_index=True)}
        return Results(tables, self.finish_study(found), self.resolved(), draws)

    def resolved(self) -> dict[str, Any]:
        fitted = self.trait_options(self._options, Log(speaks=False)).record()
        of_linkage_run = {name: fitted[name] for name in ("factors", "covariates", "transform")}
        return super().resolved() | {"fraction": self._fraction} | of_linkage_run

    def _draws_of(self, trait: str) -> Draws:
        options = self._options
        return Draws(self.traits.model(trait), options.within, self._fraction, options.bootstrap, options.seed)

    @contextmanager
    def _progress(self, trait: str, n_units: int) -> Iterator[tuple[_Done, _Done]]:
        """Counters of steps and of units. A chromosome's models stop far short of --steps, so only its units count."""
        options = self._options
        total, unit = (n_units, "models") if options.by_chromosome else (n_units * options.steps, "steps")
        with self.job.log.progress(f"Resampling {trait}", total, unit) as done:
            yield (lambda _: stopping.check(), done) if options.by_chromosome else (done, lambda _: None)

    def _entries(
        self, trait: str, section: Section, numbers: list[int], checkpoint: Checkpoint, done: _Done
    ) -> list[Any]:
        """Collective. Those of some of a section's units, which are done unless they were saved."""
        options = self._options
        if section.chromosome is not None:
            checkpoint = checkpoint.sub(f"chrom {section.chromosome}")
        entries = {number: checkpoint.sub(f"replicate {number}").recall() for number in numbers}
        to_do = [number for number, entry in entries.items() if entry is None]
        if not to_do:
            return list(entries.values())

        n_models = min(len(to_do), self._at_once)
        if options.by_chromosome:
            self.passes.load(n_models, section.mine, rows_of(section, self.study))
        else:
            self.passes.load(n_models)
        model = self._model_of(trait, section).estimated()  # once, for all the replicates
        n_columns = self.passes.batches.n_columns
        work = SectionWork(self.study, model, self._draws(trait), n_columns, bool(self._backgrounds), done)
        if options.permutations:
            of_survey = checkpoint.sub("replicate 0") if 0 in to_do else None
            with self.passes.teams() as teams:
                (survey,) = teams.run([partial(work.permute, checkpoint, of_survey)])
            if of_survey:
                entries[to_do.pop(0)] = survey
        for start in range(0, len(to_do), self._at_once):
            some = to_do[start : start + self._at_once]
            n_before = len(entries) - len(to_do) + start
            stretch = checkpoint.stretch(n_before / len(entries), len(some) / len(entries))
            works = [partial(work.replicate, number) if number else work.survey for number in some]
            tasks = [partial(one, stretch.sub(f"replicate {n}")) for one, n in zip(works, some, strict=True)]
            with self.passes.teams() as teams:
                entries.update(zip(some, teams.run(tasks), strict=True))
        return list(entries.values())

    def _model_of(self, trait: str, section: Section) -> TraitModel:
        model = self.traits.model(trait)
        if trait not in self._backgrounds:
            return model
        residuals = self._residuals(trait)[section.chromosome or ""]
        return replace(model, design=replace(model.design, values=residuals), conditioned=[])

    def _residuals_of(self, trait: str) -> dict[str, np.ndarray]:
        """Collective. By chromosome."""
        design = self.traits.model(trait).design
        chromosomes = [section.chromosome or "" for section in self._sections]
        return self.job.comm.on_root(lambda: self._backgrounds[trait].residuals(design, chromosomes))

    def _result(self, trait: str, found: list[_Found]) -> TraitResult:
        study = self.study
        options = self._options
        model = self.traits.model(trait)
        design = model.design
        draws = self._draws(trait)
        replicates = joined_replicates([one.replicates for one in found])
        left_out: Counter[str] = Counter()
        for one in found:
            left_out.update(one.survey["left_out"])
        tests = [self._tests(one, draws) for one in found]
        record: dict[str, Any] = {"n": len(design.values), "n_drawn": draws.n, "within": draws.within}
        if not options.by_chromosome:
            record |= replace(model, variances=found[0].survey.get("variances")).record()
            record["enter"] = 10.0 ** -tests[0].entry_score
        record |= {
            "markers_tested": sum(one.n_tested for one in found),
            "samples_left_out": design.left_out,
            "markers_left_out": study.chosen.left_out | dict(left_out),
            "n_constant": sum("is_constant" in replicate for replicate in replicates),
            **self._limits(found, tests, draws),
        }
        self.job.log.begin_report()
        tables = {}
        if self.job.comm.is_root:
            tables = resample_tables(model, replicates, study.store, study.map, options.window)
            if options.by_chromosome:
                rows = [self._chromosome_row(trait, *both) for both in zip(found, tests, strict=True)]
                tables[CHROMOSOMES] = chromosome_table(rows)
            if self._backgrounds:
                residuals = {one.section.chromosome: one.survey["residuals"] for one in found}
                tables[CHROMOSOME_RESIDUALS] = residual_table(design, residuals, study.store.samples)
            record["mean_markers"] = len(tables[REPLICATES]) / options.replicates
            report(trait, record, tables, options, self.job.log)
            indices = (tables[RMIP]["index"] - 1).tolist()
            n_hits = max(int((tables[RMIP]["rmip"] >= (record["rmip_limit"] or np.inf)).sum()), 1)
            self.suspects.warn(design, indices[:n_hits], self.job.log)
            if trait in self.plots.traits:
                tables |= self.plots.of_markers(model, indices)
        return TraitResult(
            tables, record, self.passes.n_new(), joined_keys([one.survey["left_out_keys"] for one in found])
        )

    def _tests(self, found: _Found, draws: Draws) -> Tests:
        """A threshold from permutations says how many of the markers' tests are independent."""
        options = self._options
        least_score = threshold(found.survey.get("null_scores", np.empty(0)), options.alpha)
        n_candidates = self.study.chosen.total - n_filtered(found.survey["left_out"])
        rule = rule_of(options, draws.n, n_candidates, least_score)
        n_tests = found.n_tested if least_score is None else min(options.alpha / rule.enter, found.n_tested)
        return Tests(n_tests, rule.least_score(draws.n, n_markers=0, df=1))

    def _limits(self, found: list[_Found], tests: list[Tests], draws: Draws) -> dict[str, float | None]:
        """The least inclusion of a marker, a window and a whole locus that is beyond chance in the whole run."""
        n_replicates = self._options.replicates
        alpha = self._options.alpha
        if "null_inclusions" in found[0].survey:
            counts = np.stack([one.survey["null_inclusions"] for one in found], axis=1)
            of_marker, of_window, of_locus = (limit_by_permutations(row, n_replicates, alpha) for row in counts)
            if not counts[1].any():  # as with no map
                of_window = None
        else:
            of_marker = of_locus = limit_by_formula(tests, draws, n_replicates, alpha)
            of_window = None
        limits = {"rmip_limit": of_marker, "window_rmip_limit": of_window, "locus_rmip_limit": of_locus}
        return {name: limit and limit / n_replicates for name, limit in limits.items()}

    def _chromosome_row(self, trait: str, found: _Found, tests: Tests) -> dict[str, Any]:
        chromosome = found.section.chromosome or ""
        return {
            "trait": trait,
            "chrom": chromosome or None,
            "markers_tested": found.n_tested,
            "n_conditioned": len(self._backgrounds[trait].others(chromosome)) if self._backgrounds else 0,
            "enter": 10.0**-tests.entry_score,
            "mean_markers": np.mean([len(replicate["markers"]) for replicate in found.replicates]),
            **(found.survey.get("variances") or {}),
        }

    def _draw_tables(self) -> Iterator[pd.DataFrame]:
        for design in self.traits.designs:
            draws = self._draws(design.trait)
            yield from draws_tables(design, draws, self._options.replicates, self.study.store.samples)


COMMAND = ResampleCommand
