"""The options of the commands that take up an earlier run."""

from pathlib import Path
from typing import Any

from . import kinds
from .base import REQUIRED, Options, option, options_class
from .shared import DeviceOptions

LOCUS_WINDOW = 2_000_000
USUAL_LOCI = 100
_MOVED = "The same input as the run had, if it is no longer where that found it."


@options_class
class MovedInputs(Options):
    genotypes: Path | None = option(kinds.PATH, None, _MOVED)
    map: Any = option(kinds.DATA, None, "Likewise.")
    pheno: Any = option(kinds.DATA, None, "Likewise.")
    covariate_file: Any = option(kinds.DATA, None, "Likewise.")
    keep: Any = option(kinds.LIST, None, "Likewise.")
    remove: Any = option(kinds.LIST, None, "Likewise.")
    extract: Any = option(kinds.LIST, None, "Likewise.")
    exclude: Any = option(kinds.LIST, None, "Likewise.")
    kinship: Any = option(kinds.KINSHIP, None, "Likewise.")


@options_class
class _LocusOptions(Options):
    run: Path = option(
        kinds.PATH, REQUIRED, "The --out folder of a scan, forward, resample or epistasis run.", positional=True
    )
    out: Path | None = option(kinds.PATH, None, "The result folder.", scientific=False, required_in_shell=True)
    genes: Path | None = option(kinds.PATH, None, "A GFF3 or GTF file, for the genes in each interval.")
    trait: tuple[str, ...] = option(kinds.NAMES, (), "The traits to map; by default all of the run's.")
    max_p: float | None = option(
        kinds.number(0, 1, above=True), None, "Take the hits with at most this p, in place of the run's threshold."
    )
    window: int = option(
        kinds.whole(0, 2_000_000_000), LOCUS_WINDOW, "Base pairs within which hits are one locus, whatever their LD."
    )
    top: int = option(kinds.whole(1, 1000), USUAL_LOCI, "Report at most this many loci for each trait.")
    whole_chromosome: bool = option(kinds.FLAG, False, "Take a chromosome's hits as one locus, and fine-map all of it.")
    plain: bool = option(
        kinds.FLAG, False, "Fit the run's model as --plain would, and fine-map each locus without the others."
    )


@options_class
class LociOptions(MovedInputs, DeviceOptions, _LocusOptions):
    """Group a run's hits into loci, with intervals, credible sets and genes."""
