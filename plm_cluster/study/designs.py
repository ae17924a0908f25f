"""From tables of traits and covariates to the samples and fixed effects of each trait's model."""

import contextlib
from collections.abc import Iterator

import numpy as np

from ..errors import InputError, count, quoted, some, suggest
from ..formats.frames import Cells
from ..formats.phenotypes import SampleTable, read_samples_table
from ..formats.tables import has_id_column
from ..genotypes import Samples
from ..log import Log
from ..methods.left_out import reasons_text
from ..models.design import Design, Factor
from ..options import AnalysisOptions, FitOptions, GenotypeOptions
from .samples import sifted, unwanted_samples
from .status import Status, names_a_status

MAX_LEVELS = 2000


class Designs:
    """The traits that the options ask for. Making this checks all of them, before any long work."""

    def __init__(
        self,
        options: AnalysisOptions | FitOptions,
        samples: Samples,
        log: Log,
        strata: str | None = None,
        status: Status | None = None,
        in_kinship: np.ndarray | None = None,
    ) -> None:
        self._options, self._n, self._status = options, len(samples), status
        files = {"pheno": options.pheno, "covariate_file": options.covariate_file}
        cells = {
            option: read_samples_table(source, option, options.id_column, options.sheet, log)
            for option, source in files.items()
            if source is not None
        }
        check_id_column(options, list(cells.values()))
        self._pheno, *others = (
            SampleTable(own, option, samples, options.id_column, options.missing_value, log, options.average_repeats)
            for option, own in cells.items()
        )
        self.not_genotyped = self._pheno.not_genotyped
        tables = [self._pheno]
        for second in others:
            if not options.covariates and not options.factors and not strata:
                raise InputError(
                    f"--covariate-file needs --covariates or --factors to say which columns to fit. "
                    f"The columns of {second.name} are {some(second.columns, 12)}."
                )
            tables.insert(0, second)
        if both := [name for name in options.covariates if name in options.factors]:
            raise InputError(f"{some(both)} cannot be in both --covariates and --factors. Choose one.")

        self.unwanted = unwanted_samples(options, samples, log)
        self._reasons = self.unwanted | {"no_phenotype_row": ~self._pheno.has_row}
        self._reasons |= {} if in_kinship is None else {"not_in_kinship": ~in_kinship}
        self.covariates = {name: holder_of(tables, name).numbers(name) for name in options.covariates}
        self.factors = {name: holder_of(tables, name).labels(name) for name in options.factors}
        self._strata = {strata: holder_of(tables, strata).labels(strata)} if strata else {}
        self.traits = self._trait_names(log)
        self._columns = {name: self._column(name) for name in self.traits}
        self.sizes = []  # each trait's samples
        self.left_out_keys = {}
        for design in self:
            self.sizes.append(design.fit().n)
            self.left_out_keys[design.trait] = design.left_out_keys
            _say_classes(design, log)
            _warn_of_levels(design, log)
        for name, values in self.covariates.items():
            _warn_of_codes(name, values, log)

    def __iter__(self) -> Iterator[Design]:
        return (self[trait] for trait in self.traits)

    def _column(self, name: str) -> tuple[np.ndarray, list[str] | None]:
        """Its numbers, or its places among some words."""
        table, status = holder_of([self._pheno], name), self._status
        if status and table.has_words(name) and (status.is_required or not table.is_trait(name)):
            return table.words(name)
        return table.numbers(name, bool(status and status.is_required)), None

    def _trait_names(self, log: Log) -> list[str]:
        names, fixed = list(self._options.trait), [*self.covariates, *self.factors, *self._strata]
        if clash := [name for name in names if name in fixed]:
            raise InputError(f"{some(clash)} cannot be both a trait and a covariate or factor.")
        if names and (names != ["all"] or "all" in self._pheno.columns):
            return names
        others = [name for name in self._pheno.columns if name not in fixed]
        found = [name for name in others if self._may_be_trait(name, is_all=bool(names))]
        if not found or (not names and len(found) > 1):
            raise InputError(
                f"Say which column of {self._pheno.name} to analyse, with --trait. It has {some(others, 12)}."
            )
        for name in (name for name in others if name not in found):
            if why := self._pheno.why_not_numbers(name):
                log.warn(f"{why}, which is not a number, so {name} is not taken as a trait. Write it with no unit.")
        if names and len(found) < len(others):
            log.say(f"Not taken as traits: {some((name for name in others if name not in found), 12)}.")
        return found

    def _may_be_trait(self, name: str, is_all: bool) -> bool:
        """A status with a slip or two in it counts, so that they are reported."""
        is_numeric = self._pheno.is_trait(name)
        if is_numeric and is_all and self._pheno.is_constant(name):
            return False
        if not self._status or (is_numeric and not self._status.is_required):
            return is_numeric
        words = self._pheno.distinct_words(name)
        if is_numeric or not self._pheno.has_words(name):
            return is_numeric and len(words) <= 4
        return len(words) <= 4 if names_a_status(words) else len(words) == 2 and not is_all

    def __getitem__(self, trait: str) -> Design:
        none, (values, words) = np.zeros(self._n, bool), self._columns[trait]
        reasons = self._reasons | {
            "missing_trait": np.isnan(values),
            "missing_covariate": np.any([none, *map(np.isnan, self.covariates.values())], axis=0),
            "missing_factor": np.any(
                [none, *(labels == "" for labels in (self.factors | self._strata).values())], axis=0
            ),
        }
        analysed, left_out, keys = sifted(self._n, reasons)
        values, classes = values[analysed], None
        if len(values) < 3:
            raise InputError(
                f"{trait} has {count(len(values), 'sample')} to analyse, and needs at least 3. "
                f"Of {self._n:,} genotyped, left out were: {reasons_text(left_out)}."
            )
        if (values == values[0]).all():
            only = quoted(words[int(values[0])]) if words else f"{values[0]:g}"
            lack = f"it lacks either cases or controls. Left out were: {reasons_text(left_out)}"
            why = lack if self._status and self._status.is_required else "there is nothing to explain"
            raise InputError(f"{trait} is {only} in all {len(values):,} samples, so {why}.")
        if self._status:
            samples = np.flatnonzero(analysed)
            values, classes = self._status.read(trait, values, words, lambda at: self._pheno.where(trait, samples[at]))
        covariates = {name: column[analysed] for name, column in self.covariates.items()}
        factors = {name: _levels(name, labels[analysed]) for name, labels in self.factors.items()}
        labels = next(iter(self._strata.values()), none)[analysed]
        strata = np.unique(labels, return_inverse=True)[1]
        return Design(trait, analysed, left_out, keys, values, covariates, factors, strata, classes)


def check_id_column(options: GenotypeOptions, tables: list[Cells]) -> None:
    """It is used in each table that has it, and at least one must."""
    columns = [name for table in tables for name in table.header]
    if options.id_column is None or options.id_column in columns:
        return
    if options.genotypes is None or not has_id_column(options):
        raise _no_column(tables, columns, options.id_column)


def holder_of(tables: list[SampleTable], column: str) -> SampleTable:
    for table in tables:
        if column in table.columns:
            return table
    raise _no_column(tables, [name for table in tables for name in table.columns], column)


def _no_column(tables: list[SampleTable] | list[Cells], known: list[str], column: str) -> InputError:
    names = " or ".join(table.name for table in tables)
    return InputError(f"There is no column {quoted(column)} in {names}. {suggest(column, known, 'columns')}")


def _levels(name: str, labels: np.ndarray) -> Factor:
    """The sorted levels, numerically if all are numbers, and each sample's."""
    levels = sorted(set(labels))
    if len(levels) > MAX_LEVELS:
        raise InputError(
            f"The factor {name} has {len(levels):,} levels, and the limit is {MAX_LEVELS:,}. "
            "If it is a number, give it in --covariates."
        )
    with contextlib.suppress(ValueError):
        levels = sorted(levels, key=float)
    codes = {level: code for code, level in enumerate(levels)}
    return Factor(levels, np.array([codes[label] for label in labels], np.intp))


def _say_classes(design: Design, log: Log) -> None:
    if classes := design.classes:
        n_cases = int(design.values.sum())
        log.say(
            f"{design.trait}: {quoted(classes.case)} is a case ({count(n_cases, 'sample')}), and "
            f"{quoted(classes.control)} a control ({len(design.values) - n_cases:,})."
        )
        if classes.is_guess:
            log.warn(
                f"{design.trait}: {quoted(classes.case)} is taken as the case because it sorts last. --case chooses."
            )


def _warn_of_codes(name: str, values: np.ndarray, log: Log) -> None:
    """Codes are a few whole numbers, or a run of them from 0 or 1. With just two, a slope is as good as a factor."""
    values = values[~np.isnan(values)]
    distinct = np.unique(values)
    is_run = len(distinct) and distinct[0] in (0, 1) and distinct[-1] - distinct[0] < 1.25 * len(distinct)
    if 3 <= len(distinct) <= len(values) / 2 and not (distinct % 1).any() and (len(distinct) <= 10 or is_run):
        log.warn(
            f"The covariate {name} has only {len(distinct):,} whole values, from {distinct[0]:.0f} to "
            f"{distinct[-1]:.0f}, and is fitted as one slope. If they stand for groups, give it in --factors."
        )


def _warn_of_levels(design: Design, log: Log) -> None:
    for name, (levels, codes) in design.factors.items():
        if 2 * len(levels) > len(codes):
            log.warn(
                f"The factor {name} has {len(levels):,} levels for the {len(codes):,} samples of {design.trait}. "
                "If it is a number, give it in --covariates."
            )
