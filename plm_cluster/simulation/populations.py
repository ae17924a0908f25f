"""Simulated genotypes. Any range of markers can be made alone, and depends on nothing but the options and the seed.

Calls are built packed, 32 to a word. A marker's row is the sum of the founders' alleles, each times a row that counts
every sample's copies of that founder, so it is one small matrix product.
"""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from ..errors import InputError
from ..genotypes import CALLS, DOSAGES, Batch, Markers, Samples
from ..options import SimulateOptions

CHROMOSOME_CM = 150.0
CHROMOSOME_BP = 200_000_000
_MEIOSES, _FOUNDERS, _MISSING, _NOISE, _ALLELES, TRAIT = range(6)  # streams of random numbers


class Population(ABC):
    def __init__(self, options: SimulateOptions) -> None:
        self.options, self.n, self.m = options, options.samples, options.markers
        self.n_chromosomes = min(options.chromosomes, self.m)
        self.coding = DOSAGES if options.dosages else CALLS
        self._edges = np.arange(self.n_chromosomes + 1) * self.m // self.n_chromosomes
        self._words = -(-self.n // 32)
        # The unit of random draws, which keeps them apart from how the work is divided.
        self.stretch = min(1024, max(32, 1 << ((1 << 23) // self.n).bit_length() - 1))

    @property
    @abstractmethod
    def family_names(self) -> list[str]:
        """One per sample."""

    @abstractmethod
    def _calls(self, number: int, markers: np.ndarray) -> np.ndarray:
        """The true calls of one stretch, as words."""

    @cached_property
    def samples(self) -> Samples:
        return Samples([f"L{i:0{len(str(self.n))}d}" for i in range(1, self.n + 1)])

    def random(self, stream: int, number: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.options.seed, stream, number])

    def true_rows(self, number: int) -> np.ndarray:
        """The packed calls of one stretch, before any noise or missing call."""
        markers = np.arange(number * self.stretch, min((number + 1) * self.stretch, self.m))
        return np.ascontiguousarray(self._calls(number, markers).view(np.uint8)[:, : CALLS.row_bytes(self.n)])

    def batch(self, start: int, stop: int) -> Batch:
        first = start // self.stretch
        rows = np.concatenate([self._observed(number) for number in range(first, -(-stop // self.stretch))])
        return rows[start - first * self.stretch : stop - first * self.stretch], self.markers(np.arange(start, stop))

    def markers(self, indices: np.ndarray) -> Markers:
        chrom, along = self._locate(indices)
        names = [str(number) for number in range(1, self.n_chromosomes + 1)]
        return Markers(
            name=[f"m{index}" for index in (indices + 1).tolist()],
            chrom=[names[number] for number in chrom.tolist()],
            pos=1 + (along * CHROMOSOME_BP).astype(np.int64),
            cm=np.round(along * CHROMOSOME_CM, 4),
            effect_allele=["G"] * len(indices),
            other_allele=["A"] * len(indices),
        )

    def _locate(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each marker's chromosome, from 0, and how far along it the marker lies."""
        chrom = np.searchsorted(self._edges, indices, side="right") - 1
        return chrom, (indices - self._edges[chrom] + 0.5) / np.diff(self._edges)[chrom]

    def _as_words(self, codes: np.ndarray) -> np.ndarray:
        padded = np.zeros((len(codes), 32 * self._words), np.uint8)
        padded[:, : self.n] = codes
        return CALLS.pack(padded).view("<u8")

    def founder_alleles(self, number: int, n_markers: int, n_founders: int) -> np.ndarray:
        """Markers x founders, with many rare alleles and no marker that lacks either."""
        random = self.random(_ALLELES, number)
        alleles = random.random((n_markers, n_founders), np.float32) < random.beta(0.6, 0.9, (n_markers, 1))
        alleles[np.arange(n_markers), random.integers(n_founders, size=n_markers)] = True
        return alleles.astype(np.uint64)

    def _observed(self, number: int) -> np.ndarray:
        rows = self.true_rows(number)
        random = self.random(_MISSING, number)
        # Drawn with replacement, so a few more draws give exactly the rate asked for.
        cells = len(rows) * self.n
        marker, sample = np.divmod(
            random.integers(cells, size=random.poisson(-cells * np.log1p(-self.options.missing))), self.n
        )
        if not self.options.dosages:
            np.bitwise_or.at(
                rows.reshape(-1), marker * rows.shape[1] + sample // 4, (3 << 2 * (sample % 4)).astype(np.uint8)
            )
            return rows
        noise = self.random(_NOISE, number).integers(256, size=(len(rows), self.n), dtype=np.uint16)
        codes = _DOSAGE_CODES.take(noise * np.uint16(4) + CALLS.unpack(rows, self.n))
        codes[marker, sample] = DOSAGES.missing
        return DOSAGES.pack(codes)


def _dosage_codes() -> np.ndarray:
    """For 256 random bytes and each call, a dosage that is mostly close to the call, as after imputation."""
    error = np.linspace(-1, 1, 256)[:, None] ** 3 * 0.45
    dosages = 2 - np.abs(2 - np.abs(np.array([0, 1, 2, 0]) + error))
    return np.rint(dosages / DOSAGES.scale).astype(np.uint16).ravel()


_DOSAGE_CODES = _dosage_codes()


class Nam(Population):
    """Families of inbred lines, each from a cross of its own founder with one common parent, whose alleles count 0."""

    def __init__(self, options: SimulateOptions) -> None:
        super().__init__(options)
        if 2 * options.families > self.n:
            raise InputError(f"{self.n:,} samples are too few for {options.families} families. Lower --families.")
        self._family = np.arange(self.n) * options.families // self.n
        self._members = self._as_words(2 * (self._family == np.arange(options.families)[:, None]))
        # Selfing doubles the map: a line changes parent twice per Morgan. A chromosome's start is a coin toss.
        random, n_chromosomes = self.random(_MEIOSES), self.n_chromosomes
        n_crossovers = random.poisson(2 * CHROMOSOME_CM / 100 * self.n * n_chromosomes)
        chrom, line = np.nonzero(random.random((n_chromosomes, self.n)) < 0.5)
        where = np.concatenate([chrom, random.uniform(0, n_chromosomes, n_crossovers)])
        order = np.argsort(where, kind="stable")
        self._switch_at = where[order]
        self._switch_line = np.concatenate([line, random.integers(self.n, size=n_crossovers)])[order]

    @property
    def family_names(self) -> list[str]:
        return [f"F{family + 1:0{len(str(self.options.families))}d}" for family in self._family]

    def _calls(self, number: int, markers: np.ndarray) -> np.ndarray:
        alleles = self.founder_alleles(number, len(markers), self.options.families)
        return self.from_founder(np.add(*self._locate(markers))) & (alleles @ self._members)

    def from_founder(self, at: np.ndarray) -> np.ndarray:
        """As words, each line's copies of its own founder's genome at some rising places, in units of chromosomes."""
        before, end = np.searchsorted(self._switch_at, at[[0, -1]], side="right")
        switches = np.zeros((len(at), self._words), np.uint64)
        switches[0] = self._as_words(2 * (np.bincount(self._switch_line[:before], minlength=self.n) % 2)[None])
        lines = self._switch_line[before:end]
        bits = np.uint64(2) << (2 * (lines % 32)).astype(np.uint64)
        np.bitwise_xor.at(switches, (np.searchsorted(at, self._switch_at[before:end]), lines // 32), bits)
        return np.bitwise_xor.accumulate(switches, axis=0)


class Panel(Population):
    """Unrelated samples. Each of a sample's two haplotypes is a mosaic of a few ancestral ones."""

    ANCESTORS = 12
    SEGMENT = 32  # markers between the places where a haplotype may change its ancestor
    CHANGE = 0.3

    @property
    def family_names(self) -> list[str]:
        return ["panel"] * self.n

    def _calls(self, number: int, markers: np.ndarray) -> np.ndarray:
        random = self.random(_FOUNDERS, number)
        alleles = self.founder_alleles(number, len(markers), self.ANCESTORS)
        alleles[alleles.all(axis=1), 0] = 0
        fresh = np.isin(markers, self._edges) | (markers == markers[0])
        starts = np.flatnonzero(fresh | (markers % self.SEGMENT == 0))
        calls = np.empty((len(markers), self._words), np.uint64)
        ancestor = np.zeros((2, self.n), np.uint8)
        everyone = np.arange(self.ANCESTORS, dtype=np.uint8)[:, None]
        for start, stop in zip(starts, [*starts[1:], len(markers)], strict=True):
            draw = random.integers(
                self.ANCESTORS if fresh[start] else round(self.ANCESTORS / self.CHANGE),
                size=(2, self.n),
                dtype=np.uint8,
            )
            ancestor = np.where(draw < self.ANCESTORS, draw, ancestor)
            copies = (ancestor[0] == everyone).view(np.uint8) + (ancestor[1] == everyone).view(np.uint8)
            calls[start:stop] = alleles[start:stop] @ self._as_words(copies)
        return calls


def population(options: SimulateOptions) -> Population:
    return Nam(options) if options.design == "nam" else Panel(options)
