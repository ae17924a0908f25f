"""The options that several commands share."""

from pathlib import Path
from typing import Any

from . import kinds
from .base import REQUIRED, Options, option, options_class

FORMATS = "VCF, BCF, PLINK .bed or .pgen, BGEN, HapMap, or a table of numbers or letters"


@options_class
class CommonOptions(Options):
    """The options of every command that computes and writes a result."""

    threads: int | None = option(
        kinds.whole(1, 4096), None, "CPU threads per rank; by default its share of the cores.", scientific=False
    )
    overwrite: bool = option(
        kinds.FLAG, False, "Replace a finished result, or the unfinished work of another run.", scientific=False
    )
    quiet: bool = option(kinds.FLAG, False, "Show only warnings and errors.", scientific=False)


@options_class
class GenotypeOptions(Options):
    """Where the genotypes are, and how to read them."""

    genotypes: Any = option(kinds.DATA, REQUIRED, f"A store, or a file of genotypes: {FORMATS}.", positional=True)
    map: Any = option(kinds.DATA, None, "Table of marker, chrom and pos, for genotypes that carry none.")
    markers_in: str | None = option(
        kinds.choice("rows", "columns"), None, "Where a table has its markers; by default its names tell."
    )
    id_column: str | None = option(
        kinds.TEXT, None, "The column of sample IDs in each table that has it, if not the first."
    )
    missing_call: str | None = option(
        kinds.TEXT, None, "What marks a missing call in a table; NA if every number is a dosage."
    )
    vcf_field: str = option(
        kinds.choice("GT", "DS", "HDS", "GP"), "GT", "The field to read, where a VCF or BCF record has several."
    )
    sheet: tuple[str, ...] = option(
        kinds.NAMES, (), "Sheets to read: each workbook gives the first of these that it has. By default its first."
    )


@options_class
class TableOptions(CommonOptions, GenotypeOptions):
    """The options of a command that reads a table of traits."""

    pheno: Any = option(kinds.DATA, REQUIRED, "Table of traits, joined to the genotypes by sample ID.")
    trait: tuple[str, ...] = option(
        kinds.NAMES, (), "Columns to analyse, or 'all' for every other numeric one. Not needed if there is only one."
    )
    missing_value: str | None = option(
        kinds.TEXT, None, "A mark for missing traits and covariates, such as -999; NA if no number is one."
    )
    average_repeats: bool = option(kinds.FLAG, False, "Take the mean of a sample's rows, if it has several.")


@options_class
class TraitOptions(TableOptions):
    """The options of a command that fits traits with covariates and factors."""

    covariates: tuple[str, ...] = option(kinds.NAMES, (), "Numeric columns to fit as fixed effects.")
    factors: tuple[str, ...] = option(kinds.NAMES, (), "Categorical columns to fit as fixed effects.")
    covariate_file: Any = option(kinds.DATA, None, "A second table that holds covariates or factors.")


@options_class
class ModelOptions(Options):
    """The choice of a trait's model."""

    plain: bool = option(
        kinds.FLAG, False, "The textbook test, with nothing that was not asked for, and variances fitted once."
    )
    kinship: Any = option(
        kinds.KINSHIP,
        "auto",
        "auto fits a mixed model if the samples are related. "
        "The folder of a kinship run, or a square table with IDs, always fits one.",
    )
    sex: str = option(
        kinds.choice("auto", "none"), "auto", "auto fits sex as a factor if the genotypes have a sex chromosome."
    )
    transform: str | None = option(
        kinds.choice("log", "rank"), None, "Analyse each trait's logarithm, or its rank-normal scores."
    )

    @property
    def takes_factors(self) -> bool:
        """Whether the analysis can fit any."""
        return True

    @property
    def given_kinship(self) -> Any:
        """The path or table that --kinship names, or None if it is a word."""
        return None if isinstance(self.kinship, str) else self.kinship

    @property
    def against_kinship(self) -> list[str]:
        """The options that were given, and that keep the genotypes from choosing a mixed model."""
        is_given = {"--plain": self.plain, "--kinship none": self.given_kinship is None and self.kinship == "none"}
        return [words for words in is_given if is_given[words]]


@options_class
class SampleFilters(Options):
    keep: Any = option(kinds.LIST, None, "File of the sample IDs to use.")
    remove: Any = option(kinds.LIST, None, "File of sample IDs to leave out.")
    max_sample_missing: float = option(
        kinds.number(0, 1), 1.0, "Leave out samples that lack a larger share of their calls."
    )


@options_class
class MarkerFilters(Options):
    extract: Any = option(kinds.LIST, None, "File of the marker names to use.")
    exclude: Any = option(kinds.LIST, None, "File of marker names to leave out.")
    chrom: tuple[str, ...] = option(kinds.NAMES, (), "Chromosomes to use.")
    min_maf: float = option(kinds.number(0, 0.5), 0.0, "Leave out markers whose minor allele is rarer than this.")
    min_mac: int = option(kinds.whole(0, 2**31 - 1), 0, "Leave out markers with fewer copies of their minor allele.")
    max_missing: float = option(kinds.number(0, 1), 1.0, "Leave out markers with a larger share of missing calls.")
    max_het: float = option(kinds.number(0, 1), 1.0, "Leave out markers with a larger share of heterozygous calls.")
    hwe: float = option(kinds.number(0, 1), 0.0, "Leave out markers whose exact Hardy-Weinberg p is smaller.")

    @property
    def judges_heterozygotes(self) -> bool:
        return self.max_het < 1 or self.hwe > 0


@options_class
class SampleOptions(SampleFilters, CommonOptions, GenotypeOptions):
    """The options of a run over the samples that pass the filters."""

    out: Path | None = option(kinds.PATH, None, "The result folder.", scientific=False, required_in_shell=True)


@options_class
class HostOptions(CommonOptions):
    """The cap on a rank's host memory."""

    host_memory: int | None = option(
        kinds.SIZE, None, "Most host memory per rank; what does not fit is read on each pass.", scientific=False
    )


@options_class
class DeviceOptions(HostOptions):
    """Where to compute, and with how much memory."""

    mode: str = option(
        kinds.MODE,
        "auto",
        "auto takes gpu where a slice fits, hybrid where not, and cpu with no GPU.",
        scientific=False,
    )
    device_memory: int | None = option(
        kinds.SIZE,
        None,
        "Most GPU memory per rank, such as 8G; by default its share of what is free.",
        scientific=False,
    )


@options_class
class SplitOptions(DeviceOptions):
    """The options of a run that can be split into parts."""

    part: str | None = option(
        kinds.PART, None, "Do part I of N, for a job array. `plm merge` then joins the parts.", scientific=False
    )
    out: Path | None = option(kinds.PATH, None, "The result folder.", scientific=False, required_in_shell=True)


@options_class
class MarkerOptions(MarkerFilters, DeviceOptions, SampleOptions):
    """The options of a run over the markers and samples that pass the filters."""


@options_class
class PartOptions(SplitOptions, MarkerOptions):
    """The options of a run over genotypes that can be split, and also stopped and continued."""

    checkpoint_interval: float = option(
        kinds.number(0, 1e6),
        60,
        "Seconds between checkpoints, from which the same command continues.",
        scientific=False,
    )
    dry_run: bool = option(kinds.FLAG, False, "Check the inputs, show the memory plan, and stop.", scientific=False)


@options_class
class AnalysisOptions(ModelOptions, PartOptions, TraitOptions):
    """The options of every analysis that tests markers against traits."""

    seed: int = option(kinds.SEED, 0, "Seed of any random draws.")
    condition: str | Path | tuple[str, ...] | None = option(
        kinds.GIVEN, None, "Markers to fit as covariates: their names, a file of them, or the folder of a forward run."
    )

    @property
    def given_markers(self) -> Path | tuple[str, ...] | None:
        """What --condition names, or None if it is a word."""
        return None if isinstance(self.condition, str) else self.condition


@options_class
class ScanningOptions(AnalysisOptions):
    """The options of an analysis that can set its threshold by permutation."""

    permutations: int = option(
        kinds.whole(0, 100_000), 0, "Scan this many permuted traits, for a genome-wide threshold."
    )
    permute_within: str | None = option(kinds.TEXT, None, "A categorical column, within whose levels to permute.")
