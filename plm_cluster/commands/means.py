"""`means`: write each line's value in a trial, with the variances and the outlying plots."""

from collections import defaultdict
from typing import Any

import numpy as np

from ..errors import InputError, count, quoted, some
from ..formats import roles, text
from ..formats.columns import LIKELY_ID
from ..formats.frames import Cells
from ..formats.phenotypes import check_rows_are_samples, read_samples_table
from ..methods.trials.fit import TrialFit
from ..options import MeansOptions
from ..options.shared import SampleFilters
from ..run.command import Command, Results
from ..run.identity import Inputs
from ..run.job import Job
from ..study.checksums import plain_inputs
from ..study.field_book import AUTO, NONE, FieldBook, names_a_layout
from ..study.samples import sifted, unwanted_samples
from ..study.trait_names import check_terms_differ, check_traits_are_no_terms
from ..study.unfitted import UnfittedColumns
from ..tables.labels import stacked
from ..tables.means import FILES, MEANS, TraitMeans, means_table, say_trait, trait_means


class MeansCommand(Command[list[TraitMeans]]):
    """The ranks share out the traits."""

    name = "means"
    files = FILES

    @classmethod
    def check(cls, options: MeansOptions) -> None:
        check_terms_differ(options.covariates, options.factors)

    @classmethod
    def open_inputs(cls, job: Job) -> Inputs:
        return plain_inputs(job.options, has_checksums=job.out is not None)

    def __init__(self, job: Job, inputs: Inputs) -> None:
        self._job = job
        options: MeansOptions = job.options
        cells = read_samples_table(options.pheno, "pheno", options.id_column, options.sheet, job.log)
        id_column = options.id_column or _column_of_lines(cells)
        check_rows_are_samples(cells, id_column)
        self._book = FieldBook(cells, id_column, options.missing_value, job.log)
        self._say_lines()
        filters = SampleFilters(keep=options.keep, remove=options.remove)
        self._chosen = sifted(len(self._book.lines), unwanted_samples(filters, self._book.lines, job.log))
        self._factors = self._factor_names()
        self._book.has_all(self._factors, options.covariates)  # which checks those columns
        taken = {column for name in self._factors for column in self._book.table.columns_of(name)}
        taken.update(options.covariates)
        self._traits = self._trait_names(taken)
        self._values = {trait: self._book.numbers(trait) for trait in self._traits}
        self._unfitted = UnfittedColumns(self._book, {*taken, *self._traits})

    def compute(self) -> list[TraitMeans]:
        with self._job.computing():
            mine = [self._means(self._traits[place]) for place in self._job.comm.share(len(self._traits))]
            return [means for of_rank in self._job.comm.allgather(mine) for means in of_rank]

    def ranks(self) -> list[dict[str, Any]]:
        return []

    def finish(self, found: list[TraitMeans]) -> Results:
        for means in found:
            say_trait(means, self._job.log)
        tables = {MEANS: means_table(found, self._book.lines, self._chosen.analysed)}
        tables |= stacked([means.tables for means in found], FILES[1:])
        facts = {"n_samples": len(self._book.lines), "traits": {means.trait: means.record for means in found}}
        return Results(tables, facts, {"trait": self._traits, "factors": self._factors})

    def _means(self, trait: str) -> TraitMeans:
        options: MeansOptions = self._job.options
        values = self._values[trait]
        is_wanted = self._chosen.analysed
        plots = self._book.plots(trait, values, is_wanted, self._factors, options.covariates, options.environment)
        if plots.n_lines < 2:
            raise InputError(
                f"{trait} has values for {count(plots.n_lines, 'line')}, in plots that have every factor and "
                "covariate, and needs at least 2."
            )
        if np.ptp(plots.values) == 0:
            raise InputError(f"{trait} is {plots.values[0]:g} in all its plots, so there is nothing to estimate.")
        if mover := self._unfitted.mover(plots, len(self._traits)):
            raise InputError(f"{mover} Add {mover.name} to --factors, or delete it if it is no part of the design.")
        fit = TrialFit(plots)
        n_incomplete = np.count_nonzero(is_wanted[self._book.line_of_plot] & ~np.isnan(values)) - len(plots.values)
        left_out = self._chosen.left_out | {"missing_trait": int(is_wanted.sum()) - plots.n_lines}
        return trait_means(fit, self._book, left_out, int(n_incomplete))

    def _factor_names(self) -> list[str]:
        """With none named, they are those that TASSEL's header declares and that vary within lines."""
        options: MeansOptions = self._job.options
        table = self._book.table
        names = list(options.factors)
        if not names:
            names = [name for name in table.columns if table.is_declared(name, "factor") and self._book.varies(name)]
            if names:
                self._job.log.say(f"The table's header declares {some(names)} a factor. --factors names others.")
        if options.environment not in (AUTO, NONE, *names):
            names.insert(0, options.environment)
        return names

    def _trait_names(self, taken: set[str]) -> list[str]:
        table = self._book.table
        named = list(self._job.options.trait)
        check_traits_are_no_terms(named, taken)
        if named and (named != ["all"] or table.has_column("all")):
            return named
        others = [name for name in table.columns if name not in taken]
        traits = [
            name for name in others if table.is_trait(name) and not table.is_constant(name) and not _is_design(name)
        ]
        if not traits:
            raise InputError(f"Say which columns of {table.name} are traits, with --trait. It has {some(others, 12)}.")
        self._job.log.say(f"Traits: {some(traits, 12)}.")
        if passed_over := [name for name in others if name not in traits]:
            self._job.log.say(f"Not taken as traits: {some(passed_over, 12)}.")
        return traits

    def _say_lines(self) -> None:
        book = self._book
        log = self._job.log
        id_column = book.cells.header[book.table.match.id_place]
        named_in = f", which {quoted(id_column)} names" if id_column else ""
        log.say(f"{book.table.name}: {count(len(book.rows), 'plot')} of {count(len(book.lines), 'line')}{named_in}.")
        if n_nameless := len(book.cells.rows) - len(book.rows):
            first = int(np.setdiff1d(np.arange(len(book.cells.rows)), book.rows)[0])
            log.warn(f"{book.cells.where(first)} names no line. In all, that leaves out {count(n_nameless, 'row')}.")
        spellings = defaultdict(list)
        for name in dict.fromkeys(book.lines.ids):
            spellings["".join(name.casefold().split())].append(name)
        if twins := [names for names in spellings.values() if len(names) > 1]:
            log.warn(
                f"{book.table.name}: {count(len(twins), 'name')} of lines can be found in several spellings, such as "
                f"{some(twins[0])}. Those are taken as different lines. If they are one, write them alike."
            )


COMMAND = MeansCommand


def _is_design(column: str) -> bool:
    key = text.key(column)
    return names_a_layout(column) or key in LIKELY_ID or key.removesuffix("no").removesuffix("id") in ("plot", "entry")


def _column_of_lines(cells: Cells) -> str | None:
    """A field book often begins with the plot or the site. None leaves the column that any table would have."""
    usual, _ = roles.named_id_columns(cells.header)
    named = [place for place, name in enumerate(cells.header) if text.key(name) in LIKELY_ID]
    usual_repeats = len(set(cells.column(usual))) < len(cells.rows)
    if cells.types or (usual_repeats and (usual in named or not cells.header[usual])):
        return None
    others = [cells.header[place] for place in named if place != usual]
    if len(others) == 1:
        return others[0]
    if others or (usual not in named and _is_design(cells.header[usual])):
        raise InputError(
            f"Say which column of {cells.name} names the lines, with --id-column. It has {some(cells.header, 12)}."
        )
    return None
