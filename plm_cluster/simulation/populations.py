"""Simulated genotypes. Any range of markers can be made alone, and depends on nothing but the options and the seed.

Calls are built packed, 32 to a 64-bit word. A marker's row is the sum of the founders' alleles, each times a row that
counts every sample's copies of that founder. So a stretch of markers is one small matrix product:

    calls (markers x words) = alleles (markers x founders) @ copies (founders x words)
"""

import itertools
import math
from abc import ABC, abstractmethod
from enum import IntEnum
from functools import cached_property

import numpy as np

from ..errors import InputError
from ..genotypes import CALLS, DOSAGES, Batch, Markers, Samples
from ..options import SimulateOptions

CHROMOSOME_CM = 150.0
CHROMOSOME_BP = 200_000_000
_CALLS_PER_WORD = 32
_CALLS_PER_STRETCH = 1 << 23


class DrawKind(IntEnum):
    """Each kind of draw has its own stream of random numbers, so that no option disturbs another's draws."""

    MEIOSES = 0
    ANCESTORS = 1
    MISSING = 2
    NOISE = 3
    ALLELES = 4
    TRAIT = 5
    SUBPOPULATIONS = 6
    BACKGROUND = 7


class Population(ABC):
    """`n` samples and `m` markers.

    The markers are made in stretches of `stretch_size`. Each stretch has its own random numbers, so the draws do not
    depend on how the work is divided among ranks and threads.
    """

    has_background = False  # whether many small effects make up half of what the planted ones leave of the trait

    def __init__(self, options: SimulateOptions) -> None:
        self.options = options
        self.n = options.samples
        self.m = options.markers
        self.n_chromosomes = min(options.chromosomes, self.m)
        self.coding = DOSAGES if options.dosages else CALLS
        self.stretch_size = _stretch_size(self.n)
        self._chromosome_edges = np.arange(self.n_chromosomes + 1) * self.m // self.n_chromosomes
        self._n_words = math.ceil(self.n / _CALLS_PER_WORD)

    @property
    @abstractmethod
    def labels(self) -> dict[str, list[str]]:
        """The columns that go beside the trait: each sample's `family`, and any others."""

    @abstractmethod
    def _true_words(self, stretch: int) -> np.ndarray:
        """The true calls of one stretch, as markers x words."""

    @cached_property
    def samples(self) -> Samples:
        n_digits = len(str(self.n))
        return Samples([f"L{number:0{n_digits}d}" for number in range(1, self.n + 1)])

    def random(self, kind: DrawKind, stretch: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.options.seed, kind.value, stretch])

    def stretches_over(self, start: int, stop: int) -> tuple[range, slice]:
        """The stretches that hold a range of markers, and where that range lies in their joined rows."""
        stretches = range(start // self.stretch_size, math.ceil(stop / self.stretch_size))
        first_marker = stretches.start * self.stretch_size
        return stretches, slice(start - first_marker, stop - first_marker)

    def _indices_in(self, stretch: int) -> np.ndarray:
        start = stretch * self.stretch_size
        return np.arange(start, min(start + self.stretch_size, self.m))

    def true_rows(self, stretch: int) -> np.ndarray:
        """The packed calls of one stretch, before any noise or missing call."""
        return self.words_to_rows(self._true_words(stretch))

    def batch(self, start: int, stop: int) -> Batch:
        """The observed genotypes of a range of markers, packed, with their map."""
        stretches, wanted = self.stretches_over(start, stop)
        rows = np.concatenate([self._observed_rows(stretch) for stretch in stretches])
        return rows[wanted], self.markers(np.arange(start, stop))

    def markers(self, indices: np.ndarray) -> Markers:
        chromosomes, fractions = self._locate(indices)
        chromosome_names = [str(number) for number in range(1, self.n_chromosomes + 1)]
        return Markers(
            name=[f"m{number}" for number in (indices + 1).tolist()],
            chrom=[chromosome_names[chromosome] for chromosome in chromosomes.tolist()],
            pos=1 + (fractions * CHROMOSOME_BP).astype(np.int64),
            cm=np.round(fractions * CHROMOSOME_CM, 4),
            effect_allele=["G"] * len(indices),
            other_allele=["A"] * len(indices),
        )

    def _locate(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each marker's chromosome, from 0, and the fraction of that chromosome that lies before the marker."""
        edges = self._chromosome_edges
        chromosomes = np.searchsorted(edges, indices, side="right") - 1
        fractions = (indices - edges[chromosomes] + 0.5) / np.diff(edges)[chromosomes]
        return chromosomes, fractions

    def _as_words(self, calls: np.ndarray) -> np.ndarray:
        """Pack rows x samples of calls into rows x words."""
        padded = np.zeros((len(calls), _CALLS_PER_WORD * self._n_words), np.uint8)
        padded[:, : self.n] = calls
        return CALLS.pack(padded).view("<u8")

    def words_to_rows(self, words: np.ndarray) -> np.ndarray:
        """Turn markers x words into the rows of bytes that a store takes."""
        return np.ascontiguousarray(words.view(np.uint8)[:, : CALLS.row_bytes(self.n)])

    def founder_alleles(self, stretch: int, n_founders: int) -> np.ndarray:
        """One stretch's alleles, 0 or 1, as markers x founders. Many are rare, but some founder has each marker's 1."""
        n_markers = len(self._indices_in(stretch))
        random = self.random(DrawKind.ALLELES, stretch)
        uniform = random.random((n_markers, n_founders), np.float32)
        frequencies = random.beta(0.6, 0.9, (n_markers, 1))
        alleles = uniform < frequencies
        carriers = random.integers(n_founders, size=n_markers)
        alleles[np.arange(n_markers), carriers] = True
        return alleles.astype(np.uint64)

    def _observed_rows(self, stretch: int) -> np.ndarray:
        """The packed genotypes of one stretch, with their missing calls, and with noise if they are dosages."""
        rows = self.true_rows(stretch)
        markers, samples = self._missing_cells(stretch, len(rows))
        if self.options.dosages:
            noise = self.random(DrawKind.NOISE, stretch).integers(256, size=(len(rows), self.n), dtype=np.uint16)
            codes = _DOSAGE_CODES.take(noise * np.uint16(4) + CALLS.unpack(rows, self.n))
            codes[markers, samples] = DOSAGES.missing
            return DOSAGES.pack(codes)
        # A byte holds four calls, and a missing call has both of its bits set.
        byte_numbers = markers * rows.shape[1] + samples // 4
        bits = (0b11 << (2 * (samples % 4))).astype(np.uint8)
        np.bitwise_or.at(rows.reshape(-1), byte_numbers, bits)
        return rows

    def _missing_cells(self, stretch: int, n_markers: int) -> tuple[np.ndarray, np.ndarray]:
        """The marker and the sample of each missing call in a stretch.

        Cells are drawn with replacement. A Poisson number of draws, with a mean of -log(1 - rate) for each cell, hits
        each cell with exactly the probability `rate`.
        """
        random = self.random(DrawKind.MISSING, stretch)
        n_cells = n_markers * self.n
        n_draws = random.poisson(-n_cells * np.log1p(-self.options.missing))
        return np.divmod(random.integers(n_cells, size=n_draws), self.n)


def _stretch_size(n_samples: int) -> int:
    """The largest power of two, from 32 to 1,024, that keeps a stretch within its limit of calls."""
    exponent = (_CALLS_PER_STRETCH // n_samples).bit_length() - 1
    return min(max(1 << exponent, 32), 1024)


def _dosage_codes() -> np.ndarray:
    """A flat table of 256 random bytes x 4 calls. Each dosage is mostly close to its call, as after imputation."""
    errors = np.linspace(-1, 1, 256)[:, None] ** 3 * 0.45
    noisy = np.array([0, 1, 2, 0]) + errors
    dosages = 2 - np.abs(2 - np.abs(noisy))  # A value below 0 or above 2 is reflected back.
    return np.rint(dosages / DOSAGES.scale).astype(np.uint16).ravel()


_DOSAGE_CODES = _dosage_codes()


class NamPopulation(Population):
    """Families of inbred lines. Each is from a cross of its founder with one common parent, whose alleles count 0.

    A place in the genome is a chromosome's number, from 0, plus a fraction. Each line starts with the common parent's
    genome, and changes parent at each of its switches.
    """

    def __init__(self, options: SimulateOptions) -> None:
        super().__init__(options)
        if 2 * options.families > self.n:
            raise InputError(f"{self.n:,} samples are too few for {options.families} families. Lower --families.")
        self._family_of_line = np.arange(self.n) * options.families // self.n
        is_member = self._family_of_line == np.arange(options.families)[:, None]
        self._member_words = self._as_words(2 * is_member)  # families x words
        self._switch_places, self._switch_lines = self._draw_switches()

    def _draw_switches(self) -> tuple[np.ndarray, np.ndarray]:
        """The place and the line of every switch, in the order of the places.

        Selfing doubles the map, so a line has two crossovers per Morgan. A coin toss decides whether it also switches
        at a chromosome's start.
        """
        random = self.random(DrawKind.MEIOSES)
        n_crossovers = random.poisson(2 * CHROMOSOME_CM / 100 * self.n * self.n_chromosomes)
        start_places, start_lines = np.nonzero(random.random((self.n_chromosomes, self.n)) < 0.5)
        crossover_places = random.uniform(0, self.n_chromosomes, n_crossovers)
        crossover_lines = random.integers(self.n, size=n_crossovers)
        places = np.concatenate([start_places, crossover_places])
        lines = np.concatenate([start_lines, crossover_lines])
        order = np.argsort(places, kind="stable")
        return places[order], lines[order]

    @property
    def labels(self) -> dict[str, list[str]]:
        n_digits = len(str(self.options.families))
        return {"family": [f"F{family + 1:0{n_digits}d}" for family in self._family_of_line]}

    def _true_words(self, stretch: int) -> np.ndarray:
        chromosomes, fractions = self._locate(self._indices_in(stretch))
        founders_calls = self.founder_alleles(stretch, self.options.families) @ self._member_words
        return self.founder_copies(chromosomes + fractions) & founders_calls

    def founder_copies(self, places: np.ndarray) -> np.ndarray:
        """Each line's copies, 0 or 2, of its founder's genome at some rising places, as places x words.

        The first row is counted from all the earlier switches. Each later row is the row before it, with the calls of
        the lines that switch between the two places flipped.
        """
        first, stop = np.searchsorted(self._switch_places, places[[0, -1]], side="right")
        flips = np.zeros((len(places), self._n_words), np.uint64)
        n_earlier_switches = np.bincount(self._switch_lines[:first], minlength=self.n)
        flips[0] = self._as_words(2 * (n_earlier_switches % 2)[None])

        lines = self._switch_lines[first:stop]
        rows = np.searchsorted(places, self._switch_places[first:stop])
        words, slots = np.divmod(lines, _CALLS_PER_WORD)
        bits = np.uint64(2) << (2 * slots).astype(np.uint64)
        np.bitwise_xor.at(flips, (rows, words), bits)
        return np.bitwise_xor.accumulate(flips, axis=0)


class PanelPopulation(Population):
    """Unrelated samples. Each of a sample's two haplotypes is a mosaic of a few ancestral ones."""

    N_ANCESTORS = 12
    SEGMENT_MARKERS = 32  # A haplotype may change its ancestor only between segments.
    REDRAW_CHANCE = 0.3  # that a haplotype's ancestor is drawn again for the next segment

    @property
    def labels(self) -> dict[str, list[str]]:
        return {"family": ["panel"] * self.n}

    @property
    def _n_founders(self) -> int:
        """Those whose haplotypes are the mosaics. In a panel they are the samples themselves."""
        return self.n

    def _true_words(self, stretch: int) -> np.ndarray:
        indices = self._indices_in(stretch)
        alleles = self.founder_alleles(stretch, self.N_ANCESTORS)
        alleles[alleles.all(axis=1), 0] = 0  # Every marker has both alleles.
        # Every ancestor is drawn again at the start of a chromosome, and of the stretch.
        is_restart = np.isin(indices, self._chromosome_edges) | (indices == indices[0])
        segment_starts = np.flatnonzero(is_restart | (indices % self.SEGMENT_MARKERS == 0))

        random = self.random(DrawKind.ANCESTORS, stretch)
        words = np.empty((len(indices), self._n_words), np.uint64)
        ancestors = np.zeros((2, self._n_founders), np.uint8)  # haplotypes x founders
        for start, stop in itertools.pairwise([*segment_starts, len(indices)]):
            drawn = self._drawn_ancestors(random, is_restart[start])
            ancestors = np.where(drawn < self.N_ANCESTORS, drawn, ancestors)
            copies = self._copies(self._inherited(ancestors, indices[start]))
            words[start:stop] = alleles[start:stop] @ self._as_words(copies)
        return words

    def _drawn_ancestors(self, random: np.random.Generator, is_restart: bool) -> np.ndarray:
        """Haplotypes x founders. A draw beyond the last ancestor's number keeps the haplotype's ancestor."""
        n_outcomes = self.N_ANCESTORS if is_restart else round(self.N_ANCESTORS / self.REDRAW_CHANCE)
        return random.integers(n_outcomes, size=(2, self._n_founders), dtype=np.uint8)

    def _inherited(self, ancestors: np.ndarray, index: int) -> np.ndarray:
        """The ancestors of the samples' haplotypes at a marker, from those of the founders'."""
        return ancestors

    def _copies(self, ancestors: np.ndarray) -> np.ndarray:
        """Count each sample's copies of each ancestor, as ancestors x samples."""
        numbers = np.arange(self.N_ANCESTORS, dtype=np.uint8)[:, None]
        return (ancestors[0] == numbers).view(np.uint8) + (ancestors[1] == numbers).view(np.uint8)
