"""How genotypes are held: a row of small whole-number codes per marker, and what is known of markers and samples."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from .errors import InputError

MAX_SAMPLES = 2_000_000
MAX_MARKERS = 2**31 - 1
# The high byte of a 16-bit code is 0xFF only for a missing call, which the GPU relies on.
MAX_DOSAGE_CODE = 0xFEFF
NO_POSITION = -1
# The sexes, as PLINK codes them.
UNKNOWN_SEX = 0
MALE = 1
FEMALE = 2
SEX_WORDS = {MALE: "male", FEMALE: "female", UNKNOWN_SEX: "unknown"}
_CHROMOSOME_PREFIX = re.compile(r"^(chr(om(osome)?)?)?[ _-]?0*(?=.)")

# For each of the 256 packed bytes, its four calls as the four bytes of one 32-bit number.
_CALLS_OF_BYTE = (np.arange(256, dtype=np.uint8)[:, None] >> np.arange(0, 8, 2, dtype=np.uint8) & 3).view(np.uint32)


@dataclass(frozen=True)
class Coding:
    """A dosage is `low + scale * code` and lies in `low..high`. A code with all bits set is a missing call."""

    bits: int  # 2 for calls, four to a byte with the first in the lowest bits; 16 for dosages, little-endian
    scale: float = 1.0
    low: float = 0.0
    high: float = 2.0
    alignment = 64  # bytes that a row is padded to a multiple of, in memory: a cache line

    @property
    def kind(self) -> str:
        return "calls" if self.bits == 2 else "dosages"

    @property
    def missing(self) -> int:
        """The code of a missing call."""
        return (1 << self.bits) - 1

    @property
    def top(self) -> int:
        """The code of the highest dosage."""
        return round((self.high - self.low) / self.scale)

    @property
    def ploidy(self) -> int:
        """A sample's copies of a marker. Dosages of 0 to 1 are shares of a diploid's two."""
        return max(round(self.high) - round(self.low), 2)

    def row_bytes(self, n_samples: int) -> int:
        """The bytes that one marker's codes take, rounded up."""
        return -(-n_samples * self.bits // 8)

    def pack(self, codes: np.ndarray) -> np.ndarray:
        """Codes (markers x samples) to rows of bytes."""
        if self.bits == 16:
            return np.ascontiguousarray(codes, "<u2").view(np.uint8)
        padded = np.zeros((len(codes), 4 * self.row_bytes(codes.shape[1])), np.uint8)
        padded[:, : codes.shape[1]] = codes
        # The product gathers the low two bits of each of four bytes in the top byte.
        return (padded.view("<u4") * np.uint32(0x01041040) >> 24).astype(np.uint8)

    def unpack(self, rows: np.ndarray, n_samples: int) -> np.ndarray:
        """Rows of bytes, which may be padded, to codes (markers x samples)."""
        codes = rows.view("<u2") if self.bits == 16 else _CALLS_OF_BYTE.take(rows).view(np.uint8)
        return codes[:, :n_samples]

    def codes_at(self, rows: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """The codes (markers x samples) of just some samples, from rows that `pack` made."""
        if self.bits == 16:
            return rows.view("<u2").take(samples, axis=1)
        return rows.take(samples // 4, axis=1) >> (2 * (samples % 4)).astype(np.uint8) & 3

    def encode(self, dosages: np.ndarray) -> np.ndarray:
        """Dosages (markers x samples, NaN for missing) to rows of bytes."""
        codes = np.rint((dosages.astype(np.float64) - self.low) / self.scale)
        return self.pack(np.nan_to_num(codes, nan=self.missing, copy=False))

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """Codes to dosages, with NaN for missing."""
        return np.where(codes == self.missing, np.nan, self.low + self.scale * codes)

    def impute(self, codes: np.ndarray) -> np.ndarray:
        """Codes to float64 dosages, with each missing call replaced by the mean of its row."""
        values = codes.astype(np.float64, order="C")
        n_samples = codes.shape[1]
        missing_places = (codes == self.missing).ravel().nonzero()[0]
        if len(missing_places):
            n_missing = np.bincount(missing_places // n_samples, minlength=len(codes))
            sums_of_called = values.sum(axis=1) - self.missing * n_missing
            means = sums_of_called / np.maximum(n_samples - n_missing, 1)
            values.put(missing_places, means.repeat(n_missing))
        if (self.scale, self.low) != (1, 0):
            values *= self.scale
            values += self.low
        return values


CALLS = Coding(2)
DOSAGES = Coding(16, scale=1e-4)


def dosage_coding(low: float, high: float) -> Coding:
    """A coding of dosages with as many decimals as the range leaves room for, so that typed values are kept exactly."""
    decimals = next(d for d in (4, 3, 2) if (high - low) * 10**d <= MAX_DOSAGE_CODE)
    return Coding(16, 10.0**-decimals, float(low), float(high))


@dataclass(frozen=True)
class Samples:
    """Sample IDs in file order, with PLINK's family IDs and the sexes if the file has them."""

    ids: list[str]
    family_ids: list[str] | None = None
    sexes: list[int] | None = None  # None if no sample's sex is known
    missing_shares: list[float] | None = None  # of each sample's calls, once --max-sample-missing has counted them

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def ids_repeat(self) -> bool:
        return len(set(self.ids)) < len(self.ids)

    @property
    def labels(self) -> list[str]:
        """Names that tell the samples apart in messages."""
        if self.family_ids and self.ids_repeat:
            return [f"{family} {name}" for family, name in zip(self.family_ids, self.ids, strict=True)]
        return self.ids

    def take(self, places: Iterable[int]) -> "Samples":
        """The samples at some places, in that order."""
        places = list(places)
        ids = [self.ids[place] for place in places]
        family_ids = [self.family_ids[place] for place in places] if self.family_ids else None
        sexes = [self.sexes[place] for place in places] if self.sexes else []
        return Samples(ids, family_ids, sexes if any(sexes) else None)


def sex_words(codes: Iterable[int], if_unknown: str | None = SEX_WORDS[UNKNOWN_SEX]) -> np.ndarray:
    """The word for each sample's sex."""
    return np.array([if_unknown if code == UNKNOWN_SEX else SEX_WORDS[code] for code in codes], object)


def sexes_from(cells: Iterable[str]) -> list[int] | None:
    """The sexes in a column of PLINK's codes or of words. Anything else is unknown, as it is to PLINK."""
    known = {"1": MALE, "m": MALE, "male": MALE, "2": FEMALE, "f": FEMALE, "female": FEMALE}
    sexes = [known.get(cell.strip().lower(), UNKNOWN_SEX) for cell in cells]
    return sexes if any(sexes) else None


@dataclass
class Markers:
    """A stretch of the map. An empty text, `NO_POSITION` and NaN stand for what is not known."""

    name: list[str]
    chrom: list[str]
    pos: np.ndarray
    cm: np.ndarray
    effect_allele: list[str]
    other_allele: list[str]

    @classmethod
    def named(cls, names: Sequence[str]) -> "Markers":
        """Markers of which only the names are known."""
        n_markers = len(names)
        return cls(
            name=list(names),
            chrom=[""] * n_markers,
            pos=np.full(n_markers, NO_POSITION),
            cm=np.full(n_markers, np.nan),
            effect_allele=[""] * n_markers,
            other_allele=[""] * n_markers,
        )

    @classmethod
    def joined(cls, parts: Sequence["Markers"]) -> "Markers":
        """Several stretches, one after another."""
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(_chained(column_parts) for column_parts in columns))

    def __getitem__(self, stretch: slice) -> "Markers":
        return Markers(*(column[stretch] for column in vars(self).values()))

    def take(self, rows: np.ndarray) -> "Markers":
        """The markers at some rows, in that order."""
        is_all = np.array_equal(rows, np.arange(len(self.name)))
        row_list = rows.tolist()

        def taken(column: Any) -> Any:
            if is_all:
                return column.copy()
            return column[rows] if isinstance(column, np.ndarray) else [column[row] for row in row_list]

        return Markers(*map(taken, vars(self).values()))


class Places(NamedTuple):
    """Where all of a store's markers lie."""

    chromosomes: list[str]  # in the order of the file
    chrom: np.ndarray  # each marker's place among them, or -1
    pos: np.ndarray


def chromosome_key(name: str) -> str:
    """What chr1, Chr01 and 1 have in common."""
    key = _CHROMOSOME_PREFIX.sub("", name.casefold())
    return "m" if key == "mt" else key


def _chained(parts: Sequence[Any]) -> Any:
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else list(itertools.chain(*parts))


Batch = tuple[np.ndarray, Markers]  # the packed rows of consecutive markers, and their map


@dataclass
class Source:
    """Genotypes on their way into a store.

    `batches(sizes)` yields a function for each batch, in file order. A batch has as many markers as the next of the
    endless `sizes` says. Calling the function does the costly work and gives the packed rows with their map, so ranks
    and threads share a conversion by calling different functions.
    """

    name: str
    samples: Samples
    n_markers: int
    coding: Coding
    batches: Callable[[Iterator[int]], Iterator[Callable[[], Batch]]]
    notes: list[str] = field(default_factory=list)
    has_ploidy: bool = False  # whether the highest dosage is known to be all of a sample's copies
    is_packed: bool = False  # whether a batch is made without unpacking it, and so may be larger
    check: Callable[[], None] = lambda: None  # called on every rank after the last batch, before the store is kept


def by_ranges(
    batch: Callable[[int, int], Batch], n_markers: int, sizes: Iterator[int]
) -> Iterator[Callable[[], Batch]]:
    """The batches of a source that can make any range of its markers."""
    start = 0
    while start < n_markers:
        stop = min(start + next(sizes), n_markers)
        yield partial(batch, start, stop)
        start = stop


def check_count(name: object, number: int, what: str) -> None:
    """Refuse genotypes that have no samples or markers, or too many. `what` is "samples" or "markers"."""
    if not number:
        raise InputError(f"{name} holds no {what}.")
    limit = MAX_SAMPLES if what == "samples" else MAX_MARKERS
    if number > limit:
        raise InputError(f"{name} holds more than {limit:,} {what}, which is the limit.")
