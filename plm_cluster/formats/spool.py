"""Files whose markers and coding are known only at their end. They are read once, into a scratch file of pieces."""

import itertools
import operator
import pickle
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from ..errors import InputError
from ..genotypes import Batch, Coding, Markers, Samples, Source, by_ranges, check_count
from ..log import Log
from ..threads import map_in_order
from .joining import joined
from .map_cells import Site, markers_of
from .text import in_groups

T = TypeVar("T")
PIECE_GENOTYPES = 1 << 21
MAX_PLOIDY = 100
_PIECE_MARKERS = 1 << 14
# The code of the highest dosage. It is a multiple of the usual ploidies, so scaling to another ploidy loses nothing.
_TOP_CODE = 60_000
# What the log says of each count that a reader keeps.
FACTS = {
    "split": "records with several ALT alleles, which give a marker for each",
    "unnamed": "records with no ID, which are named CHROM:POS:REF:ALT",
    "half": "half-missing calls, which are taken as missing",
    "unread": "records that also have dosages, which --vcf-field DS reads",
    "no_ds": "records with no DS, whose GT is read",
    "by_DS": "records that lack the field of --vcf-field, whose DS is read",
    "by_HDS": "records that lack the field of --vcf-field, whose HDS is read",
    "by_GP": "records that lack the field of --vcf-field, whose GP is read",
    "no_field": "records with none of GT, DS, HDS and GP, which are missing in every sample",
}


@dataclass
class Piece:
    """Consecutive markers in a coding of their own, with counts for the log of what was met in them."""

    coding: Coding
    has_ploidy: bool
    rows: np.ndarray
    markers: Markers
    facts: Counter[str]

    @classmethod
    def of_calls(cls, sites: Sequence[Site], codes: np.ndarray, high: int, has_ploidy: bool = True) -> "Piece":
        """In `codes`, which is markers x samples, 0, 1 and 2 stand for none, half and all of the dosage `high`."""
        return cls._of(sites, Coding(2, high / 2, 0.0, float(high)), codes, has_ploidy)

    @classmethod
    def of_shares(cls, sites: Sequence[Site], shares: np.ndarray, high: int, has_ploidy: bool = True) -> "Piece":
        """`shares`, which is markers x samples and is overwritten, has each genotype as a share of `high`, or NaN.

        If every share is 0, a half or 1, the piece is one of calls.
        """
        coding = Coding(16, high / _TOP_CODE, 0.0, float(high))
        np.clip(shares, 0, 1, out=shares)
        shares *= _TOP_CODE
        np.rint(shares, out=shares)
        np.fmin(shares, coding.missing, out=shares)  # NaN becomes the code of a missing call
        codes = shares.astype(np.uint16)
        calls = (codes >> 14).astype(np.uint8)  # 0, 1, 3 and 3 for none, half, all and missing
        calls -= codes == _TOP_CODE  # now 0, 1, 2 and 3
        is_call = (codes == calls * np.uint16(_TOP_CODE // 2)) | (codes == coding.missing)
        if is_call.all():
            return cls.of_calls(sites, calls, high, has_ploidy)
        return cls._of(sites, coding, codes, has_ploidy)

    @classmethod
    def _of(cls, sites: Sequence[Site], coding: Coding, codes: np.ndarray, has_ploidy: bool) -> "Piece":
        facts = Counter(
            split=sum(len(site.alts) > 1 for site in sites),
            is_called=int(codes.min() != coding.missing),
            unnamed=sum(site.name in ("", ".") for site in sites),
        )
        return cls(coding, has_ploidy, coding.pack(codes), markers_of(sites), facts)


@dataclass
class Stream:
    """Genotypes that must be read to their end before they can be a `Source`.

    `work()` yields, in file order, functions that make the pieces. Several of those functions may run at once.
    """

    name: str
    samples: Samples
    work: Callable[[], Iterator[Callable[[], list[Piece]]]]
    notes: list[str] = field(default_factory=list)


def groups(records: Iterable[T], n_markers: Callable[[T], int], n_samples: int) -> Iterator[list[T]]:
    """Divide records into lists, each with about as many markers as a piece should hold."""
    return in_groups(records, n_markers, min(PIECE_GENOTYPES // n_samples, _PIECE_MARKERS))


class _SpooledPiece(NamedTuple):
    """What is remembered of a piece whose rows and map lie in the scratch file, from `offset` on."""

    n_markers: int
    coding: Coding
    has_ploidy: bool
    offset: int


@dataclass
class Spool:
    """A scratch file of pieces, with the sum of their counts for the log."""

    path: Path
    pieces: list[_SpooledPiece] = field(default_factory=list)
    facts: Counter[str] = field(default_factory=Counter)

    def source(self, stream: Stream) -> Source:
        """The pieces joined as one source. Any rank that can see the file may call this."""
        sources = []
        for piece in self.pieces:
            read_range = partial(self._read, piece.offset)
            batches = partial(by_ranges, read_range, piece.n_markers)
            sources.append(
                Source(stream.name, stream.samples, piece.n_markers, piece.coding, batches, has_ploidy=piece.has_ploidy)
            )
        return replace(joined(stream.name, sources), notes=stream.notes + self._notes(stream.name))

    def _notes(self, name: str) -> list[str]:
        notes = [f"{name}: {text}: {self.facts[fact]:,}." for fact, text in FACTS.items() if self.facts[fact]]
        facts_met = [fact for fact, times in self.facts.items() if times > 0]
        ploidies = {int(fact.removeprefix("ploidy ")) for fact in facts_met if fact.startswith("ploidy ")}
        if len(ploidies) > 1:
            notes.append(
                f"{name}: the ploidy runs from {min(ploidies)} to {max(ploidies)}. Every call is scaled to the "
                f"highest, so that a homozygote counts 0 or {max(ploidies)}."
            )
        return notes

    def _read(self, offset: int, start: int, stop: int) -> Batch:
        with self.path.open("rb") as file:
            file.seek(offset)
            rows, markers = pickle.load(file)
        return rows[start:stop], markers[start:stop]


def ploidy_facts(ploidies: Iterable[int]) -> Counter[str]:
    """The facts that record which ploidies were met. A ploidy of 0 is that of a missing call, and is left out."""
    return Counter(f"ploidy {ploidy}" for ploidy in ploidies if ploidy)


def spooled(stream: Stream, path: Path, threads: int, log: Log) -> Spool:
    """Read a stream on several threads, and write its pieces in order to the scratch file at `path`."""
    spool = Spool(path)
    with (
        path.open("wb") as file,
        closing(map_in_order(operator.call, stream.work(), threads)) as made,
        log.progress(f"Reading {stream.name}", None, "markers") as done,
    ):
        for piece in itertools.chain.from_iterable(made):
            spool.pieces.append(_SpooledPiece(len(piece.rows), piece.coding, piece.has_ploidy, file.tell()))
            spool.facts.update(piece.facts)
            pickle.dump((piece.rows, piece.markers), file, pickle.HIGHEST_PROTOCOL)
            done(len(piece.rows))
    check_count(stream.name, len(spool.pieces), "markers")
    if not spool.facts["is_called"] and spool.facts["no_field"]:
        raise InputError(
            f"{stream.name} has none of the fields GT, DS, HDS and GP. Likelihoods and read depths are not genotypes: "
            "call those first, as `bcftools call` does."
        )
    if not spool.facts["is_called"]:
        hint = " It has dosages, which --vcf-field DS reads." if spool.facts["unread"] else ""
        raise InputError(f"{stream.name} holds no genotypes: every call is missing.{hint}")
    return spool
