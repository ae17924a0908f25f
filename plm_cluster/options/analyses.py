"""The options of the analyses."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from ..errors import InputError
from . import kinds
from .base import Options, option, options_class
from .shared import (
    FORMATS,
    AnalysisOptions,
    HostOptions,
    MarkerOptions,
    ModelOptions,
    PartOptions,
    SampleOptions,
    ScanningOptions,
    TableOptions,
    TraitOptions,
)

_CASE_HELP = "The trait's value in the cases; by default the higher number, or a word such as case or yes."


@options_class
class LevelOptions(Options):
    """The significance level, for the analyses that have thresholds."""

    alpha: float = option(kinds.number(0, 0.5, above=True), 0.05, "The genome-wide level of the thresholds.")


@options_class
class StatusOptions(ModelOptions):
    """How a trait of cases and controls is read and fitted."""

    model: str = option(
        kinds.choice("auto", "linear", "logistic"),
        "auto",
        "auto takes logistic for a trait of two values, unless --plain is given.",
    )
    case: str | None = option(kinds.TEXT, None, _CASE_HELP)

    @property
    def may_be_logistic(self) -> bool:
        return self.model == "logistic" or (self.model == "auto" and not self.plain)


@options_class
class StepOptions(LevelOptions):
    """When forward regression stops, and when it drops a marker."""

    steps: int = option(kinds.whole(1, 10_000), 50, "Stop once the model has this many markers.")
    enter: float | None = option(
        kinds.number(0, 1, above=True),
        None,
        "Stop when the best p exceeds this; by default --alpha over the number of markers. 1 never stops.",
    )
    exit: float | None = option(
        kinds.number(0, 1, above=True), None, "After each step, drop markers whose p given the others exceeds this."
    )
    criterion: str = option(
        kinds.choice("p", "bic", "ebic"), "p", "bic and ebic stop when the best marker does not lower that criterion."
    )


@options_class
class TermOptions(TraitOptions):
    """What a marker adds to the model, if that is more than one slope."""

    coding: str = option(
        kinds.choice("additive", "dominance", "genotypic"),
        "additive",
        "dominance tests the heterozygotes' deviation given the additive effect, and genotypic tests both together.",
    )

    interact: str | None = option(
        kinds.TEXT,
        None,
        "A factor, such as sex, family or site: test whether a marker's effect differs between levels.",
    )

    @property
    def term_flag(self) -> str:
        """The option that gives a marker several columns, as a message names it, or nothing."""
        if self.interact:
            return "--interact"
        return "" if self.coding == "additive" else f"--coding {self.coding}"

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """The factor of --interact becomes the first of --factors."""
        options = super().of(given)
        if not options.interact:
            return options
        if options.coding != "additive":
            raise InputError(f"--interact tests the additive effect, so it cannot go with --coding {options.coding}.")
        if options.interact in options.covariates:
            raise InputError(f"--interact fits {options.interact} as a factor, so leave it out of --covariates.")
        return replace(options, factors=tuple(dict.fromkeys((options.interact, *options.factors))))


@options_class
class ForwardOptions(TermOptions, StepOptions, StatusOptions, ScanningOptions):
    """Select markers by forward regression."""

    nest: str | None = option(
        kinds.TEXT, None, "A factor, such as family, in each level of which a marker has a slope."
    )
    support: bool = option(kinds.FLAG, False, "Give each marker a support interval.")
    residuals: bool = option(kinds.FLAG, False, "Write each chromosome's residuals: those without its markers.")


@options_class
class ScanOptions(TermOptions, LevelOptions, StatusOptions, ScanningOptions):
    """Test each marker alone, for one trait or many."""

    max_p: float = option(kinds.number(0, 1, above=True), 1.0, "Report only markers with at most this p.")
    loco: bool = option(kinds.FLAG, False, "Fit a mixed model whose kinship leaves the tested chromosome out.")


@options_class
class ResampleOptions(StepOptions, StatusOptions, AnalysisOptions):
    """Select markers in many subsamples, and give how often each is included."""

    replicates: int = option(kinds.whole(1, 10_000), 100, "Number of subsamples.")
    fraction: float | None = option(
        kinds.number(0, 1, above=True), None, "Share of each family to draw; by default 0.8, or 1 with --bootstrap."
    )
    bootstrap: bool = option(kinds.FLAG, False, "Draw with replacement.")
    within: str | None = option(
        kinds.TEXT, None, "The column of families; by default the first of --factors, or those of a projected store."
    )
    window: int = option(kinds.whole(1, 2_000_000_000), 2_000_000, "Base pairs in a window.")
    by_chromosome: bool = option(
        kinds.FLAG, False, "Analyse each chromosome alone, on the residuals of --condition's model without it."
    )
    permutations: int = option(
        kinds.whole(0, 100_000), 0, "Scan this many permuted traits, for the threshold of entry and the limit of rmip."
    )

    @property
    def drawn_share(self) -> float:
        """--fraction, or its default."""
        return self.fraction or (1.0 if self.bootstrap else 0.8)


@options_class
class EpistasisOptions(ScanningOptions):
    """Test every pair of markers for an interaction."""

    test: str = option(
        kinds.choice(
            *("auto", "linear", "genotype-full", "genotype-interaction"),
            *("boost", "logistic", "mdr", "odds-ratio", "correlation", "hsic"),
        ),
        "auto",
        "auto is logistic for a trait of two values, and otherwise linear. The next three are for a quantitative "
        "trait, hsic for either kind, and the rest for cases and controls.",
    )
    condition: str | Path | tuple[str, ...] | None = option(
        kinds.MAIN_LOCI,
        "auto",
        "Markers to fit as covariates: their names, a file of them, or the folder of a forward run. "
        "auto selects the main loci, for a test of interaction that takes covariates.",
    )
    case: str | None = option(kinds.TEXT, None, _CASE_HELP)
    folds: int | None = option(kinds.whole(1, 100), None, "Folds of mdr's cross-validation; 10 by default, 1 for none.")
    top: int = option(kinds.whole(1, 10_000_000), 1000, "Report at most this many pairs for each trait.")
    max_p: float = option(kinds.number(0, 1, above=True), 1.0, "Report only pairs with at most this p.")
    set1: Any = option(kinds.LIST, None, "File of marker names: test only pairs with one marker among them.")
    set2: Any = option(kinds.LIST, None, "File of marker names: test only pairs with the other marker among them.")
    min_distance: int = option(
        kinds.whole(0, 2_000_000_000), 0, "Leave out pairs that are fewer base pairs apart on one chromosome."
    )
    max_ld: float = option(kinds.number(0, 1), 1.0, "Leave out pairs with a larger squared correlation.")
    min_cell: int = option(
        kinds.whole(0, 2_000_000), 0, "Leave out pairs whose genotypes of so many samples cannot show an interaction."
    )
    round_dosages: bool = option(
        kinds.FLAG, False, "Round dosages to the nearest call, as every test but linear needs."
    )
    pair_steps: int = option(
        kinds.whole(0, 100), 0, "Select this many pairs in turn, each given those before it. A step is a scan."
    )
    window: int = option(
        kinds.whole(0, 2_000_000_000), 2_000_000, "Base pairs within which hits are grouped, and markers are nearby."
    )
    candidates: int | None = option(
        kinds.whole(1, 200_000_000),
        None,
        "Pairs that the screen keeps for exact tests; by default several times --top, and more if that is shallow.",
    )

    @property
    def takes_factors(self) -> bool:
        return self.test not in ("mdr", "odds-ratio")

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """A plain run chooses nothing, so its default test is the linear one."""
        options = super().of(given)
        return replace(options, test="linear") if options.plain and options.test == "auto" else options


@options_class
class KinshipOptions(PartOptions):
    """Compute the samples' relationship matrix and principal components."""

    components: int = option(kinds.whole(0, 1000), 10, "Number of principal components.")
    loco: bool = option(kinds.FLAG, False, "Also save the matrix without each chromosome, for `plm scan --loco`.")


@options_class
class FitOptions(HostOptions, StatusOptions, SampleOptions, TraitOptions):
    """Fit a linear or logistic model of named terms, and predict the samples that lack the trait."""

    genotypes: Any = option(kinds.DATA, None, f"Needed for markers: a store, {FORMATS}.", positional=True)
    marker_terms: tuple[str, ...] = option(kinds.NAMES, (), "Markers to fit, by name.")
    products: tuple[str, ...] = option(
        kinds.NAMES, (), "Products of two markers, covariates or factors, as in R: a:b alone, or a*b with a and b."
    )


@options_class
class CorOptions(MarkerOptions, TableOptions):
    """Correlate traits or, with no --pheno, markers."""

    genotypes: Any = option(kinds.DATA, None, f"Needed for markers: a store, {FORMATS}.", positional=True)
    pheno: Any = option(kinds.DATA, None, "Table of traits.")
    trait: tuple[str, ...] = option(kinds.NAMES, (), "Columns to correlate; by default every numeric one.")
    method: str = option(kinds.choice("pearson", "spearman", "kendall"), "pearson", "Kendall's is tau-b.")


@options_class
class DistOptions(PartOptions):
    """Compute the distances between samples."""

    metric: str = option(
        kinds.choice("euclidean", "manhattan", "maximum", "minkowski", "ibs"),
        "euclidean",
        "ibs is 1 less the share of alleles that are identical by state.",
    )
    power: float | None = option(kinds.number(1, 20), None, "The power of minkowski, which needs one.")
