"""What a pair scan needs beyond a forward run's inputs: two sets, places on the genome, and calls."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from ..comm import Comm
from ..engine.pairs.space import Space
from ..errors import InputError, count
from ..formats.lists import describe, listed_markers
from ..formats.maps import MarkerMap
from ..genotypes import Coding
from ..log import Log
from ..methods.pairs.choices import TESTS
from ..options import EpistasisOptions
from ..store import Store
from .markers import report_unknown_names
from .places import read_places

_CHROMOSOME = 1 << 40  # apart on the line of places, which is more than any --min-distance or --window


@cache
def calls_of_codes(coding: Coding) -> np.ndarray:
    """The class of each code, as the back ends count them: the nearest of the ends and the middle, or 3 if missing."""
    codes = np.arange(coding.missing + 1)
    if coding.bits == 2:
        return codes.astype(np.uint8)
    return np.where(codes == coding.missing, 3, (4 * codes > coding.top) * 1 + (4 * codes >= 3 * coding.top)).astype(
        np.uint8
    )


def coding_for(coding: Coding, options: EpistasisOptions) -> Coding:
    """The coding of what will be tested."""
    if coding.bits == 2 or (TESTS[options.test].imputes and not options.round_dosages):
        return coding
    low, high = round(coding.low), round(coding.high)  # imputed dosages may overshoot a little
    if high - low > 2:
        raise InputError(
            f"The dosages range from {coding.low:g} to {coding.high:g}, which is more than the three genotype classes "
            "of a diploid. Use --test linear, without --round-dosages."
        )
    if not options.round_dosages:
        raise InputError(
            f"--test {options.test} needs calls, and the genotypes are dosages. "
            "Add --round-dosages to take the nearest call, or use --test linear."
        )
    return Coding(2, (high - low) / 2, float(low), float(high))


class Rounded:
    """A store of dosages, read as the nearest calls. Halfway goes to the homozygote."""

    def __init__(self, store: Store, coding: Coding) -> None:
        self._store, self.coding, self.n_samples = store, coding, store.n_samples
        exact = store.coding.low + store.coding.scale * np.arange(store.coding.missing)
        self._calls = np.append(np.rint(np.round((exact - coding.low) / coding.scale, 9)).clip(0, 2), 3).astype(
            np.uint8
        )

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        store, size = self._store, max(1, (1 << 22) // self._store.row_bytes)
        for start in range(0, len(indices), size):
            rows = np.empty((len(indices[start : start + size]), store.row_bytes), np.uint8)
            store.read(indices[start : start + size], rows)
            packed = self.coding.pack(self._calls.take(store.coding.unpack(rows, self.n_samples)))
            out[start : start + size, : packed.shape[1]] = packed


@dataclass(frozen=True)
class Genome:
    """For every marker of the store."""

    places: np.ndarray  # on one line through all the chromosomes; negative, and far from any other, where not known
    sets: tuple[np.ndarray | None, np.ndarray | None]  # flags; None for all

    def space(self, markers: np.ndarray) -> Space:
        """The pairs to test among some markers."""
        return Space(*(markers if flags is None else markers[flags[markers]] for flags in self.sets))

    @property
    def n_bytes(self) -> int:
        """With the lists of the markers that are tested."""
        return 24 * len(self.places)


def read_genome(store: Store, marker_map: MarkerMap | None, options: EpistasisOptions, comm: Comm, log: Log) -> Genome:
    """Collective."""
    given = {"--set1": options.set1, "--set2": options.set2}
    listed = {option: listed_markers(value) for option, value in given.items() if value is not None}
    flags, matched = {option: [np.empty(0, bool)] for option in listed}, {option: set[str]() for option in listed}
    for number in comm.share(store.n_pages) if listed else ():
        names = store.texts("name", number)
        for option, wanted in listed.items():
            matched[option].update(wanted.intersection(names))
            flags[option].append(np.fromiter(map(wanted.__contains__, names), bool, len(names)))
    parts = comm.allgather((flags, matched))

    _, chrom, places = read_places(store, marker_map, comm)
    unplaced = np.flatnonzero((chrom < 0) | (places <= 0))  # PLINK writes 0 for a position that is not known
    places += chrom * np.int64(_CHROMOSOME)
    places[unplaced] = -(1 + unplaced) << 32
    if options.min_distance and (n_unknown := int(np.count_nonzero(places < 0))):
        if n_unknown == store.n_markers:
            raise InputError("--min-distance needs chromosomes and positions, which the genotypes lack. Give --map.")
        log.warn(f"--min-distance cannot apply to the {count(n_unknown, 'marker')} with no position.")

    for option, wanted in listed.items():
        unknown = sorted(wanted.difference(*(part[1][option] for part in parts)))
        report_unknown_names(store, describe(given[option], option), unknown, len(unknown) == len(wanted), log)
    first, second = (
        np.concatenate([own for part in parts for own in part[0][o]]) if o in listed else None for o in given
    )
    return Genome(places, (first, second))
