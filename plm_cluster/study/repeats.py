"""A table of traits with several rows for a sample. Its value is then the mean of its rows, or their BLUE."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..errors import InputError, count, quoted, some
from ..formats.phenotypes import SampleTable
from ..log import Log
from ..methods.trials.connection import parts_of, varies_within
from ..methods.trials.fit import TrialFit
from ..methods.trials.plots import Plots
from ..options.shared import TableOptions
from .field_book import AUTO, FieldBook
from .unfitted import UnfittedColumns

_AGREEING_ROWS = 3  # from so many repeats with no difference, a trait is taken to be the sample's and not the plot's


class RepeatedRows:
    """`factors` and `covariates` are those of the table that are fitted to the plots, and so not to the samples.

    The factors are those of `named_factors` that vary within samples. So are any that TASSEL's header declares, unless
    the run is plain. With no such factor, a sample's value is the mean of its rows, as are its covariates.
    `is_unwanted` flags the genotyped samples whose plots are not to count.

    With --transform log, the factors are fitted to the plots' logarithms. The values are given back on the trait's own
    scale, so that their logarithms are the BLUEs.
    """

    def __init__(
        self,
        options: TableOptions,
        table: SampleTable,
        named_factors: Sequence[str],
        named_covariates: Sequence[str],
        is_unwanted: np.ndarray,
        log: Log,
    ) -> None:
        self._options = options
        self._table = table
        self._is_unwanted = is_unwanted
        self._log = log
        self._fits_logs = getattr(options, "transform", None) == "log"
        self._is_plain: bool = getattr(options, "plain", False)
        declared = [name for name in table.columns if table.is_declared(name, "factor") and not self._is_plain]
        self.factors = [name for name in dict.fromkeys([*named_factors, *declared]) if self._is_of_plots(name)]
        if not options.average_repeats:
            self._check_told_apart()
        self.covariates = [name for name in named_covariates if self.factors and self._number_varies(name)]
        self._taken = {*options.trait, *named_covariates}
        self._taken.update(column for name in [*named_factors, *self.factors] for column in table.columns_of(name))
        self._say_method(unasked=[name for name in self.factors if name not in named_factors])

    def line_values(self, trait: str, n_traits: int) -> np.ndarray:
        """The trait's value for each genotyped sample, or NaN. It stops if an unfitted column would bias that."""
        means = self._table.numbers(trait)
        if not self.factors:
            if not self._is_plain and self._unfitted.factors:
                self._refuse_unfitted(self._plots(trait, self._book.numbers(trait)), n_traits)
            return means
        values = self._book.numbers(trait)
        known = np.flatnonzero(~np.isnan(values))
        lines = self._book.line_of_plot[known]
        n_repeats = len(lines) - len(np.unique(lines))
        if not len(known) or (n_repeats >= _AGREEING_ROWS and not varies_within(lines, values[known]).any()):
            return self._of_samples(lines, values[known])  # a mean could differ from them in its last bit
        self._warn_of_incomplete(trait, values)
        plots = self._as_fitted(self._plots(trait, values))
        if not len(plots.values):
            return self._of_samples(lines[:0], plots.values)
        fit = TrialFit(plots)
        if not self._is_plain:
            self._refuse_unfitted(plots, n_traits)
        return self._of_samples(self._book.lines_of(plots), self._on_own_scale(fit.blues))

    def environment_values(self, trait: str, environment: str) -> tuple[list[str], np.ndarray]:
        """The levels of one of the `factors`, and the trait in each: genotyped samples x levels, or NaN."""
        plots = self._as_fitted(self._plots(trait, self._book.numbers(trait), environment))
        levels = plots.factors[environment].levels
        of_lines = np.full((plots.n_lines, len(levels)), np.nan)
        of_lines[plots.cells.lines, plots.cells.environments] = self._on_own_scale(TrialFit(plots).cell_values())
        return levels, self._of_samples(self._book.lines_of(plots), of_lines)

    @cached_property
    def _book(self) -> FieldBook:
        """It is silent, since the table says what there is to say of a column when that is read."""
        table = self._table
        id_column = table.cells.header[table.match.id_place]
        return FieldBook(table.cells, id_column, self._options.missing_value, Log(speaks=False))

    @cached_property
    def _sample_of_line(self) -> np.ndarray:
        """For each line of the book, its place among the genotyped samples, or -1."""
        sample_of_row = np.full(len(self._table.cells.rows), -1)
        sample_of_row[self._table.match.rows] = self._table.match.samples
        samples = np.full(len(self._book.lines), -1)
        samples[self._book.line_of_plot] = sample_of_row[self._book.rows]
        genotyped, n_lines = np.unique(samples[samples >= 0], return_counts=True)
        if (n_lines > 1).any():
            first, second, *_ = np.flatnonzero(samples == genotyped[n_lines.argmax()])
            labels = self._book.lines.labels
            raise InputError(
                f"{self._table.name}: {quoted(labels[first])} and {quoted(labels[second])} are one genotyped sample. "
                "Give all its rows the same FID."
            )
        return samples

    @cached_property
    def _unfitted(self) -> UnfittedColumns:
        return UnfittedColumns(self._book, self._taken)

    def _plots(self, trait: str, values: np.ndarray, environment: str = AUTO) -> Plots:
        """A part of the trial that has no genotyped line is left out, since it need not be connected to the rest."""
        book = self._book
        is_genotyped = self._sample_of_line >= 0
        is_wanted = ~(is_genotyped & self._is_unwanted[self._sample_of_line])
        plots = book.plots(trait, values, is_wanted, self.factors, self.covariates, environment)
        if not len(plots.values):
            return plots
        lines = book.lines_of(plots)
        is_idle = np.zeros(len(lines), bool)
        for name in plots.finest_factors:
            parts, _ = parts_of(plots.lines, plots.factors[name])
            is_idle |= ~np.isin(parts, parts[is_genotyped[lines]])
        if not is_idle.any():
            return plots
        is_wanted[lines[is_idle]] = False
        return book.plots(trait, values, is_wanted, self.factors, self.covariates, environment)

    def _as_fitted(self, plots: Plots) -> Plots:
        if not self._fits_logs:
            return plots
        if (plots.values <= 0).any():
            where = self._book.table.where_in_rows(plots.trait, plots.rows[plots.values.argmin()])
            raise InputError(f"{where}, and --transform log needs values above 0. Use --transform rank.")
        return replace(plots, values=np.log(plots.values))

    def _on_own_scale(self, fitted: np.ndarray) -> np.ndarray:
        return np.exp(fitted) if self._fits_logs else fitted

    def _warn_of_incomplete(self, trait: str, values: np.ndarray) -> None:
        book = self._book
        is_lost = ~np.isnan(values) & ~book.has_all(self.factors, self.covariates)
        if is_lost.any():
            self._log.warn(
                f"{book.cells.where(book.rows[is_lost].min())} has {trait}, but lacks one of "
                f"{some([*self.factors, *self.covariates], 12)}. In all, that leaves out {count(is_lost.sum(), 'row')}."
            )

    def _of_samples(self, lines: np.ndarray, values: np.ndarray) -> np.ndarray:
        samples = self._sample_of_line[lines]
        of_samples = np.full((len(self._is_unwanted), *values.shape[1:]), np.nan)
        of_samples[samples[samples >= 0]] = values[samples >= 0]
        return of_samples

    def _refuse_unfitted(self, plots: Plots, n_traits: int) -> None:
        mover = self._unfitted.mover(plots, n_traits)
        if not mover:
            return
        remedy = "Take the samples' values from `plm means`, with that factor."
        if hasattr(self._options, "factors"):
            remedy = f"Add {mover.name} to --factors, and the samples' BLUEs are analysed. "
            remedy += "If it is not to be fitted, give the means.tsv of `plm means` as --pheno."
        raise InputError(f"{self._table.name}: {mover} {remedy}")

    def _is_of_plots(self, factor: str) -> bool:
        """Whether a factor varies within samples by design. A slip in a sample's sex or family must be refused.

        By design, it varies in most of the samples that have several rows, or else in checks that are replicated.
        """
        self._table.row_labels(factor)  # which warns of doubtful levels
        codes = self._book.factor(factor).codes
        samples = self._book.line_of_plot[codes >= 0]
        codes = codes[codes >= 0]
        n_varying = varies_within(samples, codes).sum()
        if not n_varying:
            return False
        cells, sizes = np.unique(np.column_stack([samples, codes]), axis=0, return_counts=True)
        has_checks = (np.bincount(cells[sizes > 1, 0]) > 1).any()
        return bool(has_checks or 2 * n_varying >= (np.bincount(samples) > 1).sum())

    def _number_varies(self, column: str) -> bool:
        values = self._book.covariate(column)
        is_known = ~np.isnan(values)
        return bool(varies_within(self._book.line_of_plot[is_known], values[is_known]).any())

    def _check_told_apart(self) -> None:
        """Two rows that no factor tells apart may be replicates, or a slip."""
        match = self._table.match
        first_places: dict[tuple[object, ...], int] = {}
        keys = zip(match.samples.tolist(), *map(self._table.row_labels, self.factors), strict=True)
        for place, key in enumerate(keys):
            if first_places.setdefault(key, place) != place:
                remedy = ""
                if hasattr(self._options, "factors"):
                    remedy = "give the columns that tell its rows apart in --factors, "
                raise match.repeated(self._table.cells, first_places[key], place, remedy)

    def _say_method(self, unasked: list[str]) -> None:
        if not self.factors:
            self._log.say("A sample's value is the mean of its rows.")
            return
        lines = count(len(self._book.lines), "line")
        value = f"value is its BLUE, as `plm means` gives it from the rows of all {lines}"
        if (environment := getattr(self._options, "interact", None)) in self.factors:
            value = f"value in each level of {environment} is the adjusted mean of its rows there"
        self._log.say(f"Varying within samples: {some([*self.factors, *self.covariates], 12)}. So a sample's {value}.")
        if unasked:
            self._log.say(f"The table's header declares {some(unasked)} a factor. --plain leaves that unfitted.")
