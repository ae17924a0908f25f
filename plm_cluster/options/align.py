"""The options of `align`. The short flags are MUMmer's."""

from pathlib import Path
from typing import Any

from . import kinds
from .base import REQUIRED, option, options_class
from .shared import SplitOptions


@options_class
class AlignOptions(SplitOptions):
    """Find maximal exact matches as MUMmer does, or place markers by their flanking sequences."""

    reference: Path = option(kinds.PATH, REQUIRED, "A FASTA file, or a saved index.", positional=True)
    queries: Any = option(kinds.FILES, None, "FASTA or FASTQ files or, with --markers, one of flanks.", positional=True)
    mumreference: bool = option(
        kinds.FLAG,
        False,
        "Matches that are unique in the reference; the default.",
        aliases=("-mumreference", "-mumcand"),
    )
    mum: bool = option(kinds.FLAG, False, "Matches that are unique in the query's strand too.", aliases=("-mum",))
    maxmatch: bool = option(kinds.FLAG, False, "All maximal matches.", aliases=("-maxmatch",))
    min_length: int = option(kinds.whole(1, 2**31 - 1), 20, "The least length of a match.", aliases=("-l",))
    both: bool = option(kinds.FLAG, False, "Match both strands of each query.", aliases=("-b",))
    reverse: bool = option(kinds.FLAG, False, "Match only the reverse complement.", aliases=("-r",))
    forward_positions: bool = option(
        kinds.FLAG, False, "Give a reverse match's position on the forward strand.", aliases=("-c",)
    )
    acgt: bool = option(
        kinds.FLAG, False, "Match only A, C, G and T, which is always so.", aliases=("-n",), scientific=False
    )
    reference_names: bool = option(
        kinds.FLAG, False, "Name the reference sequence even if there is only one.", aliases=("-F",)
    )
    query_lengths: bool = option(kinds.FLAG, False, "Give each query's length in its header.", aliases=("-L",))
    substrings: bool = option(kinds.FLAG, False, "Show each match's text.", aliases=("-s",))
    max_matches: int | None = option(kinds.whole(1, 2**62), None, "Give only a query's first so many matches.")
    markers: bool = option(kinds.FLAG, False, "QUERIES holds sequences such as ACGT[A/G]TTGC: write a map of them.")
    save_index: Path | None = option(
        kinds.PATH, None, "Write the index there, to give as REFERENCE later.", scientific=False
    )
    out: Path | None = option(kinds.PATH, None, "The result folder; by default, standard output.", scientific=False)
