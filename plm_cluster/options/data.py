"""The options of the commands that make and check genotypes."""

from pathlib import Path
from typing import Any

from . import kinds
from .base import REQUIRED, option, options_class
from .shared import FORMATS, CommonOptions, GenotypeOptions, MarkerFilters, MarkerOptions, SampleFilters


@options_class
class ConvertOptions(MarkerFilters, SampleFilters, CommonOptions, GenotypeOptions):
    """Convert genotypes to a store, or to PLINK, VCF, HapMap or a table."""

    genotypes: Any = option(
        kinds.FILES,
        REQUIRED,
        f"A store, {FORMATS}. Several files of the same samples are joined, in order.",
        positional=True,
    )
    out: Path = option(
        kinds.PATH,
        REQUIRED,
        "The file to write: NAME.bed, NAME.vcf.gz, NAME.hmp.txt, NAME.tsv or, by any other name, a store.",
        scientific=False,
    )

    @property
    def has_filters(self) -> bool:
        filters = SampleFilters.declared() | MarkerFilters.declared()
        return any(getattr(self, name) != declared.default for name, declared in filters.items())


@options_class
class QcOptions(MarkerOptions):
    """Check the genotypes: missing calls, heterozygotes, duplicates and sex."""


@options_class
class ProjectOptions(CommonOptions, GenotypeOptions):
    """Project founders' genotypes onto the lines of their families, as a small store."""

    genotypes: Any = option(
        kinds.FILES, REQUIRED, f"The founders' calls, with their places: a store, {FORMATS}.", positional=True
    )
    linkage: Any = option(
        kinds.DATA, REQUIRED, "The lines' linkage markers, from lowest for parent0's genome to highest for parent1's."
    )
    linkage_map: Any = option(kinds.DATA, None, "Table of marker, chrom and pos or cm, for the linkage markers.")
    lines: Any = option(kinds.DATA, REQUIRED, "Table of sample IDs with a column `family`. A table of traits will do.")
    parents: Any = option(kinds.DATA, REQUIRED, "Table with the columns family, parent0 and parent1.")
    out: Path = option(kinds.PATH, REQUIRED, "The store to write.", scientific=False)


@options_class
class SimulateOptions(CommonOptions):
    """Simulate genotypes and a trait with planted loci."""

    design: str = option(
        kinds.choice("nam", "panel", "related"),
        "nam",
        "Inbred families with one common parent, unrelated samples with LD, or sibships in subpopulations.",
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
    linkage_markers: int | None = option(
        kinds.whole(2, 65_535),
        None,
        "Write the inputs of `plm project`, with this many linkage markers, for genotypes.",
    )
    seed: int = option(kinds.SEED, 0, "Seed of the random draws.")
    out: Path = option(kinds.PATH, REQUIRED, "The folder to write.", scientific=False)
