"""Files whose markers and coding are known only at their end. They are read once, into a scratch file of pieces."""

import pickle
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from ..errors import InputError
from ..genotypes import Batch, Coding, Markers, Samples, Source, by_ranges, check_count
from ..log import Log
from .joining import joined
from .maps import Site, markers_of

T = TypeVar("T")
PIECE_GENOTYPES = 1 << 21
MAX_PLOIDY = 100
_PIECE_MARKERS = 1 << 14
_STEPS = 60_000  # a multiple of the usual ploidies, so that a piece loses nothing when it is scaled to another
# What the log says of each count that a reader keeps.
FACTS = {
    "split": "records with several ALT alleles, which give a marker for each",
    "unnamed": "records with no ID, which are named CHROM:POS:REF:ALT",
    "half": "half-missing calls, which are taken as missing",
    "unread": "records that also have dosages, which --vcf-field DS reads",
    "no_ds": "records with no DS, whose GT is read",
    **{f"by_{own}": f"records that lack the field of --vcf-field, whose {own} is read" for own in ("DS", "HDS", "GP")},
    "no_field": "records with none of GT, DS, HDS and GP, which are missing in every sample",
}


@dataclass
class Piece:
    """Consecutive markers in a coding of their own."""

    coding: Coding
    has_ploidy: bool
    rows: np.ndarray
    markers: Markers
    facts: Counter[str]

    @classmethod
    def of_calls(cls, sites: Sequence[Site], codes: np.ndarray, high: int, has_ploidy: bool = True) -> "Piece":
        """The codes 0, 1 and 2 stand for none, half and all of `high`."""
        return cls._of(sites, Coding(2, high / 2, 0.0, float(high)), codes, has_ploidy)

    @classmethod
    def of_shares(cls, sites: Sequence[Site], shares: np.ndarray, high: int, has_ploidy: bool = True) -> "Piece":
        """Each genotype as a share of `high`, or NaN. `shares` is overwritten."""
        coding = Coding(16, high / _STEPS, 0.0, float(high))
        np.rint(np.multiply(np.clip(shares, 0, 1, out=shares), _STEPS, out=shares), out=shares)
        codes = np.fmin(shares, coding.missing, out=shares).astype(np.uint16)
        calls = (codes >> 14).astype(np.uint8)  # 0, 1, 3 and 3 for none, half, all and missing
        calls -= codes == _STEPS
        if ((codes == calls * np.uint16(_STEPS // 2)) | (codes == coding.missing)).all():
            return cls.of_calls(sites, calls, high, has_ploidy)
        return cls._of(sites, coding, codes, has_ploidy)

    @classmethod
    def _of(cls, sites: Sequence[Site], coding: Coding, codes: np.ndarray, has_ploidy: bool) -> "Piece":
        facts = Counter(split=sum(len(site.alts) > 1 for site in sites), is_called=int(codes.min() != coding.missing))
        facts["unnamed"] = sum(site.name in ("", ".") for site in sites)
        return cls(coding, has_ploidy, coding.pack(codes), markers_of(sites), facts)


@dataclass
class Stream:
    """`work()` yields, in file order, functions that make the pieces. Several of them may run at once."""

    name: str
    samples: Samples
    work: Callable[[], Iterator[Callable[[], list[Piece]]]]
    notes: list[str] = field(default_factory=list)


def groups(records: Iterable[T], n_markers: Callable[[T], int], n_samples: int) -> Iterator[list[T]]:
    """Records by the piece."""
    group, size, most = [], 0, min(PIECE_GENOTYPES // n_samples, _PIECE_MARKERS)
    for record in records:
        group.append(record)
        size += n_markers(record)
        if size >= most:
            yield group
            group, size = [], 0
    if group:
        yield group


class _Place(NamedTuple):
    n_markers: int
    coding: Coding
    has_ploidy: bool
    offset: int


@dataclass
class Spool:
    path: Path
    places: list[_Place] = field(default_factory=list)
    facts: Counter[str] = field(default_factory=Counter)

    def source(self, stream: Stream) -> Source:
        """On any rank that can see the file."""
        pieces = [
            Source(stream.name, stream.samples, n, coding, partial(by_ranges, partial(self._read, at), n), [], is_known)
            for n, coding, is_known, at in self.places
        ]
        source = joined(stream.name, pieces)
        notes = [f"{stream.name}: {text}: {self.facts[fact]:,}." for fact, text in FACTS.items() if self.facts[fact]]
        ploidies = {int(fact.removeprefix("ploidy ")) for fact in +self.facts if fact.startswith("ploidy ")}
        if len(ploidies) > 1:
            notes.append(
                f"{stream.name}: the ploidy runs from {min(ploidies)} to {max(ploidies)}. Every call is scaled to the "
                f"highest, so that a homozygote counts 0 or {max(ploidies)}."
            )
        return replace(source, notes=stream.notes + notes)

    def _read(self, offset: int, start: int, stop: int) -> Batch:
        with self.path.open("rb") as file:
            file.seek(offset)
            rows, markers = pickle.load(file)
        return rows[start:stop], markers[start:stop]


def ploidy_facts(ploidies: Iterable[int]) -> Counter[str]:
    return Counter(f"ploidy {ploidy}" for ploidy in ploidies if ploidy)


def spooled(stream: Stream, path: Path, threads: int, log: Log) -> Spool:
    spool, running = Spool(path), deque[Future[list[Piece]]]()
    with (
        path.open("wb") as file,
        ThreadPoolExecutor(threads) as pool,
        log.progress(f"Reading {stream.name}", None, "markers") as done,
    ):

        def keep(most_running: int) -> None:
            while len(running) > most_running:
                for piece in running.popleft().result():
                    spool.places.append(_Place(len(piece.rows), piece.coding, piece.has_ploidy, file.tell()))
                    spool.facts.update(piece.facts)
                    pickle.dump((piece.rows, piece.markers), file, pickle.HIGHEST_PROTOCOL)
                    done(len(piece.rows))

        for make in stream.work():
            running.append(pool.submit(make))
            keep(threads)
        keep(0)
    check_count(stream.name, len(spool.places), "markers")
    if not spool.facts["is_called"] and spool.facts["no_field"]:
        raise InputError(
            f"{stream.name} has none of the fields GT, DS, HDS and GP. Likelihoods and read depths are not genotypes: "
            "call those first, as `bcftools call` does."
        )
    if not spool.facts["is_called"]:
        hint = " It has dosages, which --vcf-field DS reads." if spool.facts["unread"] else ""
        raise InputError(f"{stream.name} holds no genotypes: every call is missing.{hint}")
    return spool
