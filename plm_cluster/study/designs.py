"""From tables of traits and covariates to the samples and fixed effects of each trait's model."""

import contextlib
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from ..errors import InputError, count, quoted
from ..formats.phenotypes import SampleTable
from ..genotypes import Samples, sex_words
from ..log import Log
from ..methods.left_out import reasons_text
from ..models.design import Design, Factor
from ..options import AnalysisOptions, FitOptions
from ..remembering import last_remembered
from ..scratch import Kept, Scratch
from ..stats.transforms import rank_normal
from .remarks import Remarks
from .sample_tables import holder_of, holder_of_factor, read_tables
from .samples import ChosenSamples, sifted, unwanted_samples
from .status import Status
from .trait_names import MOST_STATUS_VALUES, check_terms_differ, trait_names

if TYPE_CHECKING:
    from .repeats import RepeatedRows

MAX_LEVELS = 2000
_TINY_RANGE = 1e-90  # `Design.fit` may refuse a trait whose values differ by less


class Designs:
    """The traits that the options ask for. Making this checks all of them, before any long work.

    `strata` names a column within which samples are permuted, drawn or held out. A sample with no level there is left
    out, unless the design `keeps_unlabelled`. With `status`, a trait may be one of cases and controls. `in_kinship`
    flags the samples that a relationship matrix has.
    """

    def __init__(
        self,
        options: AnalysisOptions | FitOptions,
        samples: Samples,
        log: Log,
        strata: str | None = None,
        status: Status | None = None,
        in_kinship: np.ndarray | None = None,
        keeps_unlabelled: bool = False,
    ) -> None:
        self._options = options
        self._n_genotyped = len(samples)
        self._status = status
        tables = read_tables(options, samples, log, needs_strata=bool(strata))
        self._pheno = tables[-1]
        self.not_genotyped = self._pheno.not_genotyped
        check_terms_differ(options.covariates, options.factors)
        for name in options.covariates:
            holder_of(tables, name).take_as_fixed_effect(name)

        self.unwanted = unwanted_samples(options, samples, log)
        self._reasons = self.unwanted | {"no_phenotype_row": ~self._pheno.has_row}  # that hold for every trait
        if in_kinship is not None:
            self._reasons["not_in_kinship"] = ~in_kinship
        self._of_genotypes = _sex_factor(options, samples, tables)
        self.repeats = self._repeats_in(tables, log)
        self.of_plots = [*self.repeats.factors, *self.repeats.covariates] if self.repeats else []
        covariates = [name for name in options.covariates if name not in self.of_plots]
        factors = [name for name in options.factors if name not in {*self.of_plots, *self._of_genotypes}]
        self.covariates = {name: holder_of(tables, name).numbers(name) for name in covariates}
        self.factors = self._of_genotypes | {name: holder_of_factor(tables, name).labels(name) for name in factors}
        self._strata = {strata: holder_of_factor(tables, strata).labels(strata)} if strata else {}
        self._coded = {name: _coded(labels) for name, labels in (self.factors | self._strata).items()}
        self._lacking = self._missing_effects(keeps_unlabelled)
        # Successive traits that have the same samples share these. Flags are given as bytes, which a cache can compare.
        self._chosen = last_remembered(self._choose)
        self._effects = last_remembered(self._effects_of)
        terms = [*self.covariates, *self.factors, *self._strata, *self.of_plots]
        self.traits = trait_names(list(options.trait), self._pheno, terms, status, log)
        self._scratch = Scratch()  # for the traits' values, which thousands of traits could not keep in memory
        self._columns = {name: self._kept_column(name) for name in self.traits}
        self.sizes: dict[str, int] = {}  # each trait's number of samples
        self.left_out_keys: dict[str, Callable[[], np.ndarray]] = {}  # each trait's are read when they are wanted
        self.statuses: list[str] = []  # the traits that are read as cases and controls
        self.sample_sets: dict[str, int] = {}  # a number for each trait, which those with the same samples share
        numbers: dict[bytes, int] = {}
        remarks = Remarks(log, options)
        for design in self:
            flags = np.packbits(design.analysed).tobytes()
            if flags not in numbers or np.ptp(design.values) < _TINY_RANGE:
                design.fit()  # which refuses a design that leaves nothing to test
            self.sample_sets[design.trait] = numbers.setdefault(flags, len(numbers))
            self.sizes[design.trait] = len(design.values)
            self.left_out_keys[design.trait] = partial(self._scratch.read, self._scratch.keep(design.left_out_keys))
            if design.classes:
                self.statuses.append(design.trait)
            remarks.note(design)
        remarks.finish(self.covariates)

    def __iter__(self) -> Iterator[Design]:
        return (self[trait] for trait in self.traits)

    def __getitem__(self, trait: str) -> Design:
        """It is made anew each time, since thousands of traits' designs would take too much memory."""
        kept, words = self._columns[trait]
        values = self._scratch.read(kept)
        analysed, left_out, left_out_keys = self._chosen(np.isnan(values).tobytes())
        values = values[analysed]
        self._check_varies(trait, values, words, left_out)
        classes = None
        if self._status:
            samples = np.flatnonzero(analysed)
            values, classes = self._status.read(trait, values, words, lambda at: self._pheno.where(trait, samples[at]))
        if self._options.transform:
            values = self._transformed(trait, values, analysed, is_status=classes is not None)
        covariates, factors, strata = self._effects(analysed.tobytes())
        return Design(trait, analysed, left_out, left_out_keys, values, covariates, factors, strata, classes)

    def add_factor(self, name: str, labels: np.ndarray) -> None:
        """Fit one more factor in every design. It has a label for each genotyped sample, and so loses none."""
        self.factors[name] = labels
        self._coded[name] = _coded(labels)
        self._effects.cache_clear()

    def strata_of(self, design: Design) -> Factor:
        """The column of strata among a design's samples, with the names of its levels. One with none has -1."""
        (name,) = self._strata
        is_labelled = self._strata[name] != ""
        levels, of_labelled = _factor(name, self._coded[name], design.analysed & is_labelled)
        codes = np.full(len(design.values), -1)
        codes[is_labelled[design.analysed]] = of_labelled
        return Factor(levels, codes)

    def pass_over(self, trait: str) -> None:
        """Take a trait out again."""
        self.traits.remove(trait)
        self.statuses = [name for name in self.statuses if name != trait]
        del self.sizes[trait], self.left_out_keys[trait], self.sample_sets[trait]

    @cached_property
    def n_usable(self) -> int:
        """The samples that a trait with no missing value has."""
        return int(self._usable.analysed.sum())

    def of_usable_samples(self) -> Design:
        """The fixed effects of those samples. The values only stand in for a trait's."""
        analysed, left_out, left_out_keys = self._usable
        values = np.arange(self.n_usable, dtype=np.float64)
        return Design("the traits", analysed, left_out, left_out_keys, values, *self._effects(analysed.tobytes()), None)

    @cached_property
    def _usable(self) -> ChosenSamples:
        return self._chosen(bytes(self._n_genotyped))

    def _repeats_in(self, tables: list[SampleTable], log: Log) -> "RepeatedRows | None":
        """None if no sample has several rows of traits. The factor of --nest must be a sample's own."""
        if not self._pheno.match.has_repeats:
            return None
        from .repeats import RepeatedRows  # which most runs never need

        options = self._options
        of_samples = {getattr(options, "nest", None), *self._of_genotypes}
        factors = [name for name in options.factors if name not in of_samples]
        factors = [name for name in factors if holder_of_factor(tables, name) is self._pheno]
        covariates = [name for name in options.covariates if holder_of(tables, name) is self._pheno]
        is_unwanted = ~sifted(self._n_genotyped, self.unwanted).analysed
        return RepeatedRows(options, self._pheno, factors, covariates, is_unwanted, log)

    def _choose(self, lacks_trait: bytes) -> ChosenSamples:
        reasons = self._reasons | {"missing_trait": np.frombuffer(lacks_trait, bool)} | self._lacking
        return sifted(self._n_genotyped, reasons)

    def _effects_of(self, is_analysed: bytes) -> tuple[dict[str, np.ndarray], dict[str, Factor], np.ndarray]:
        """The covariates, factors and strata of some samples."""
        analysed = np.frombuffer(is_analysed, bool)
        covariates = {name: column[analysed] for name, column in self.covariates.items()}
        factors = {name: _factor(name, self._coded[name], analysed) for name in self.factors}
        strata = np.zeros(analysed.sum(), np.intp)
        for name in self._strata:
            strata = np.unique(self._coded[name].codes[analysed], return_inverse=True)[1]
        return covariates, factors, strata

    def _missing_effects(self, keeps_unlabelled: bool) -> dict[str, np.ndarray]:
        """Flags for the samples that lack a covariate or a factor."""
        nobody = np.zeros(self._n_genotyped, bool)
        categories = (self.factors if keeps_unlabelled else self.factors | self._strata).values()
        return {
            "missing_covariate": np.any([nobody, *map(np.isnan, self.covariates.values())], axis=0),
            "missing_factor": np.any([nobody, *(labels == "" for labels in categories)], axis=0),
        }

    def _check_varies(self, trait: str, values: np.ndarray, words: list[str] | None, left_out: dict[str, int]) -> None:
        if len(values) < 3:
            raise InputError(
                f"{trait} has {count(len(values), 'sample')} to analyse, and needs at least 3. "
                f"Of {self._n_genotyped:,} genotyped, left out were: {reasons_text(left_out)}."
            )
        if (values == values[0]).all():
            only = quoted(words[int(values[0])]) if words else f"{values[0]:g}"
            why = "there is nothing to explain"
            if self._status and self._status.is_required:
                why = f"it lacks either cases or controls. Left out were: {reasons_text(left_out)}"
            raise InputError(f"{trait} is {only} in all {len(values):,} samples, so {why}.")

    def _transformed(self, trait: str, values: np.ndarray, analysed: np.ndarray, is_status: bool) -> np.ndarray:
        """Among several traits, a status is left as it is."""
        if is_status and len(self.traits) == 1:
            raise InputError(f"{trait} has only two values, so --transform can change nothing. Leave it out.")
        if is_status:
            return values
        if self._options.transform == "rank":
            return rank_normal(values)
        if values.min() <= 0:
            sample = np.flatnonzero(analysed)[values.argmin()]
            raise InputError(
                f"{self._pheno.where(trait, sample)}, and --transform log needs values above 0. Use --transform rank."
            )
        return np.log(values)

    def _kept_column(self, name: str) -> tuple[Kept, list[str] | None]:
        values, words = self._column(name)
        return self._scratch.keep(values), words

    def _column(self, name: str) -> tuple[np.ndarray, list[str] | None]:
        """A trait's numbers or, for a status in words, each sample's place among those words."""
        table = holder_of([self._pheno], name)
        is_status = self._status is not None and self._status.is_required
        if self._status and table.has_words(name) and (is_status or self._has_few_words(name)):
            return table.words(name)
        if self.repeats and not is_status:
            return self.repeats.line_values(name, len(self.traits)), None
        return table.numbers(name, is_status), None

    def _has_few_words(self, name: str) -> bool:
        """Any other column with words is taken as numbers, and its first word is reported."""
        return not self._pheno.is_trait(name) and len(self._pheno.distinct_words(name)) <= MOST_STATUS_VALUES


def _sex_factor(
    options: AnalysisOptions | FitOptions, samples: Samples, tables: list[SampleTable]
) -> dict[str, np.ndarray]:
    """For --interact sex with no such column, the sexes in the genotypes' file. An unknown one is missing."""
    if getattr(options, "interact", None) != "sex" or any(table.has_column("sex") for table in tables):
        return {}
    return {"sex": sex_words(samples.sexes, if_unknown="")} if samples.sexes else {}


def _coded(labels: np.ndarray) -> Factor:
    """A factor of all the genotyped samples, with its levels sorted as text."""
    levels, codes = np.unique(labels, return_inverse=True)
    return Factor(levels.tolist(), codes)


def _factor(name: str, coded: Factor, analysed: np.ndarray) -> Factor:
    """A factor of the analysed samples. Its levels are sorted, as numbers if all of them are numbers."""
    codes = coded.codes[analysed]
    levels = np.flatnonzero(np.bincount(codes)).tolist()
    if len(levels) > MAX_LEVELS:
        raise InputError(
            f"The factor {name} has {len(levels):,} levels, and the limit is {MAX_LEVELS:,}. "
            "If it is a number, give it in --covariates."
        )
    with contextlib.suppress(ValueError):
        levels = sorted(levels, key=lambda level: float(coded.levels[level]))
    new_codes = np.zeros(len(coded.levels), np.intp)
    new_codes[levels] = np.arange(len(levels))
    return Factor([coded.levels[level] for level in levels], new_codes[codes])
