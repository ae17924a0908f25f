"""Every option, declared once with its kind, default and help. The command line, config files and Python share it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import kinds
from .base import REQUIRED, Options, option

_FORMATS = "VCF, BCF, PLINK .bed or .pgen, BGEN, HapMap, or a table of numbers"


@dataclass(frozen=True, kw_only=True)
class Common(Options):
    threads: int | None = option(
        kinds.whole(1, 4096), None, "CPU threads per rank; by default its share of the cores.", scientific=False
    )
    overwrite: bool = option(
        kinds.FLAG, False, "Replace a finished result, or the unfinished work of another run.", scientific=False
    )
    quiet: bool = option(kinds.FLAG, False, "Show only warnings and errors.", scientific=False)


@dataclass(frozen=True, kw_only=True)
class GenotypeOptions(Options):
    genotypes: Any = option(kinds.DATA, REQUIRED, f"A store, or a file of genotypes: {_FORMATS}.", positional=True)
    map: Any = option(kinds.DATA, None, "Table of marker, chrom and pos, for genotypes that carry none.")
    markers_in: str | None = option(
        kinds.choice("rows", "columns"), None, "Where a numeric table has its markers; by default its header tells."
    )
    missing_call: str | None = option(
        kinds.TEXT, None, "The number that marks a missing call in a numeric table; NA if no number does."
    )
    vcf_field: str = option(
        kinds.choice("GT", "DS"), "GT", "Whether to read calls or dosages, where a VCF or BCF record has both."
    )
    sheet: tuple[str, ...] = option(
        kinds.NAMES, (), "Sheets to read: each workbook gives the first of these that it has. By default its first."
    )


@dataclass(frozen=True, kw_only=True)
class ConvertOptions(Common, GenotypeOptions):
    """Convert genotypes to a store."""

    genotypes: Any = option(
        kinds.FILES, REQUIRED, f"{_FORMATS}. Several files of the same samples are joined, in order.", positional=True
    )
    out: Path = option(kinds.PATH, REQUIRED, "The store to write.", scientific=False)


@dataclass(frozen=True, kw_only=True)
class AnalysisOptions(Common, GenotypeOptions):
    pheno: Any = option(kinds.DATA, REQUIRED, "Table of traits, joined to the genotypes by sample ID.")
    trait: tuple[str, ...] = option(
        kinds.NAMES, (), "Columns to analyse, or 'all' for every other numeric one. Not needed if there is only one."
    )
    covariates: tuple[str, ...] = option(kinds.NAMES, (), "Numeric columns to fit as fixed effects.")
    factors: tuple[str, ...] = option(kinds.NAMES, (), "Categorical columns to fit as fixed effects.")
    covariate_file: Any = option(kinds.DATA, None, "A second table that holds covariates or factors.")
    id_column: str | None = option(kinds.TEXT, None, "The column of --pheno with the sample IDs, if not the first.")
    missing_value: str | None = option(
        kinds.TEXT, None, "A mark for missing traits and covariates, such as -999; NA if no number is one."
    )
    average_repeats: bool = option(kinds.FLAG, False, "Take the mean of a sample's rows, if it has several.")
    keep: Any = option(kinds.LIST, None, "File of the sample IDs to analyse.")
    remove: Any = option(kinds.LIST, None, "File of sample IDs to leave out.")
    extract: Any = option(kinds.LIST, None, "File of the marker names to test.")
    exclude: Any = option(kinds.LIST, None, "File of marker names to leave out.")
    chrom: tuple[str, ...] = option(kinds.NAMES, (), "Chromosomes to test.")
    min_maf: float = option(kinds.number(0, 0.5), 0.0, "Leave out markers whose minor allele is rarer than this.")
    max_missing: float = option(kinds.number(0, 1), 1.0, "Leave out markers with a larger share of missing calls.")
    seed: int = option(kinds.SEED, 0, "Seed of any random draws.")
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
    host_memory: int | None = option(
        kinds.SIZE, None, "Most host memory per rank; what does not fit is read on each pass.", scientific=False
    )
    part: str | None = option(
        kinds.PART, None, "Do part I of N, for a job array. `plm merge` then joins the parts.", scientific=False
    )
    checkpoint_interval: float = option(
        kinds.number(0, 1e6),
        60,
        "Seconds between checkpoints, from which the same command continues.",
        scientific=False,
    )
    dry_run: bool = option(kinds.FLAG, False, "Check the inputs, show the memory plan, and stop.", scientific=False)
    out: Path | None = option(kinds.PATH, None, "The result folder.", scientific=False, required_in_shell=True)


@dataclass(frozen=True, kw_only=True)
class ForwardOptions(AnalysisOptions):
    """Select markers by forward regression."""

    steps: int = option(kinds.whole(1, 10_000), 50, "Stop after this many markers.")
    enter: float | None = option(
        kinds.number(0, 1, above=True),
        None,
        "Stop when the best p exceeds this; by default 0.05 over the number of markers. 1 never stops.",
    )


@dataclass(frozen=True, kw_only=True)
class EpistasisOptions(AnalysisOptions):
    """Test every pair of markers for an interaction."""

    test: str = option(
        kinds.choice(
            *("linear", "genotype-full", "genotype-interaction"),
            *("boost", "logistic", "mdr", "odds-ratio", "correlation", "hsic"),
        ),
        "linear",
        "The first three are for a quantitative trait, hsic for either kind, and the rest for cases and controls.",
    )
    case: str | None = option(
        kinds.TEXT, None, "The trait's value in the cases; by default the higher number, or a word such as case or yes."
    )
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
        kinds.whole(0, 2_000_000), 0, "Leave out pairs with a two-locus genotype that occurs, but in fewer samples."
    )
    round_dosages: bool = option(
        kinds.FLAG, False, "Round dosages to the nearest call, as every test but linear needs."
    )
    condition: Path | None = option(kinds.PATH, None, "The folder of a forward run, whose markers become covariates.")
    pair_steps: int = option(
        kinds.whole(0, 100), 0, "Select this many pairs in turn, each given those before it. A step is a scan."
    )
    permutations: int = option(
        kinds.whole(0, 100_000), 0, "Scan this many permuted traits, for a genome-wide threshold and adjusted p."
    )
    permute_within: str | None = option(kinds.TEXT, None, "A categorical column, within whose levels to permute.")
    window: int = option(
        kinds.whole(0, 2_000_000_000), 2_000_000, "Base pairs within which hits are grouped, and markers are nearby."
    )
    candidates: int | None = option(
        kinds.whole(1, 200_000_000),
        None,
        "Pairs to refit after an approximate screen; by default 5 to 20 times --top, and more if that is shallow.",
    )


@dataclass(frozen=True, kw_only=True)
class SimulateOptions(Common):
    """Simulate genotypes and a trait with planted loci."""

    design: str = option(
        kinds.choice("nam", "panel"), "nam", "Inbred families with one common parent, or unrelated samples with LD."
    )
    markers: int = option(kinds.MARKERS, 100_000, "Number of markers.")
    samples: int = option(kinds.SAMPLES, 5000, "Number of samples.")
    families: int = option(kinds.whole(1, 1000), 26, "Number of families in the nam design.")
    chromosomes: int = option(kinds.whole(1, 1000), 10, "Number of chromosomes, each of 150 cM and 200 Mb.")
    qtl: int = option(kinds.whole(0, 10_000), 20, "Number of markers with an additive effect.")
    pairs: int = option(kinds.whole(0, 1000), 0, "Number of marker pairs with an epistatic effect.")
    heritability: float = option(kinds.number(0, 1), 0.6, "Share of the trait's variance due to the planted effects.")
    missing: float = option(kinds.number(0, 0.9), 0.0, "Share of the calls that are missing.")
    dosages: bool = option(kinds.FLAG, False, "Write fractional dosages in place of calls.")
    binary: bool = option(kinds.FLAG, False, "Make a case/control trait: 1 above the median liability, otherwise 0.")
    seed: int = option(kinds.SEED, 0, "Seed of the random draws.")
    out: Path = option(kinds.PATH, REQUIRED, "The folder to write.", scientific=False)


_MOVED = "The same input as the parts had, if it is no longer where they found it."


@dataclass(frozen=True, kw_only=True)
class MergeOptions(Common):
    """Join the parts of a run into the files of one that was not split."""

    folder: Path = option(kinds.PATH, REQUIRED, "The --out folder of the parts.", positional=True)
    genotypes: Path | None = option(kinds.PATH, None, _MOVED)
    map: Any = option(kinds.DATA, None, "Likewise.")
    pheno: Any = option(kinds.DATA, None, "Likewise.")
    covariate_file: Any = option(kinds.DATA, None, "Likewise.")
    keep: Any = option(kinds.LIST, None, "Likewise.")
    remove: Any = option(kinds.LIST, None, "Likewise.")
    extract: Any = option(kinds.LIST, None, "Likewise.")
    exclude: Any = option(kinds.LIST, None, "Likewise.")
    set1: Any = option(kinds.LIST, None, "Likewise.")
    set2: Any = option(kinds.LIST, None, "Likewise.")
    condition: Path | None = option(kinds.PATH, None, "Likewise.")


@dataclass(frozen=True, kw_only=True)
class InfoOptions(Options):
    """Describe a store, or show how far the run in a folder has come."""

    store: Path = option(kinds.PATH, REQUIRED, "A store, or a result folder.", positional=True)
    verify: bool = option(kinds.FLAG, False, "Read all of a store and check every checksum.")


@dataclass(frozen=True, kw_only=True)
class DoctorOptions(Options):
    """Show the MPI library, and the GPU, cores and memory that each rank would use."""
