"""Take a few hundred common markers from all of a store, and judge from them how related a design's samples are."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..formats.maps import MarkerMap
from ..methods.structure import SampledMarkers, Structure, common_means, structure_of
from ..models.design import Design
from ..run.judgements import SPARSE_MARKERS
from ..store import Store
from ..store.layout import split_lines

_MARKERS = 256  # common ones, that are enough
_MOST_CANDIDATES = 8192
_ROUND = 128  # candidates that are looked at together
_SPREAD_MARKERS = 512
_SPREAD_SAMPLES = 2048
_CODES_AT_ONCE = 1 << 22
_END = 0.4  # of the file; with no map, the markers of its two ends are taken to be unlinked
_FAR_APART = 20_000_000  # base pairs, over which only a cross or a young stock has linkage
_FEW_CHROMOSOMES = 5  # a sparse panel on fewer has too few independent pairs
_NO_CHROMOSOME = "", "0"
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class CommonMarkers(NamedTuple):
    indices: np.ndarray
    codes: np.ndarray  # markers x samples
    means: np.ndarray


def even_candidates(n_markers: int) -> np.ndarray:
    """The indices of the markers from which a survey takes its own. They lie evenly through the store."""
    n_candidates = min(n_markers, _MOST_CANDIDATES)
    return np.arange(n_candidates) * n_markers // n_candidates


def scattered_codes(store: Store, indices: np.ndarray, samples: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Some markers, a few at a time: their indices, and their codes as markers x `samples`."""
    size = max(1, _CODES_AT_ONCE // store.n_samples)
    for batch in np.split(indices, range(size, len(indices), size)):
        yield batch, store.coding.unpack(store.unchecked_rows(batch), store.n_samples).take(samples, axis=1)


def common_markers(store: Store, candidates: np.ndarray, samples: np.ndarray) -> Iterator[CommonMarkers]:
    """Those of some markers that are common among some samples, a few at a time."""
    for indices, codes in scattered_codes(store, candidates, samples):
        means = common_means(codes, store.coding)
        is_common = ~np.isnan(means)
        yield CommonMarkers(indices[is_common], codes[is_common], means[is_common])


def spread_of_variances(store: Store, samples: np.ndarray) -> float:
    """The squared coefficient of variation of the markers' variances, among those that vary in some samples."""
    candidates = even_candidates(store.n_markers)
    indices = candidates[:: -(-len(candidates) // _SPREAD_MARKERS)]
    some_samples = samples[:: -(-len(samples) // _SPREAD_SAMPLES)]
    codes = store.coding.codes_at(store.unchecked_rows(indices), some_samples)
    variances = np.ma.masked_equal(codes, store.coding.missing).var(axis=1).filled(0)
    variances = variances[variances > 0]
    return float(variances.var() / variances.mean() ** 2) if len(variances) else 0.0


class Surveyed(NamedTuple):
    structure: Structure | None  # None if too few common markers lie far apart
    is_one_chromosome: bool  # if so, linkage may raise S as much as relatedness does


class StructureSurvey:
    """The candidates lie evenly through the store, so that no filter of the tested markers changes the judgement."""

    def __init__(self, store: Store, marker_map: MarkerMap | None, threads: int) -> None:
        self._threads = threads
        self._store = store
        self._map = marker_map
        self._chromosome_names: dict[int, str] = {}  # by the index of a marker

    def structure(self, design: Design) -> Surveyed:
        store = self._store
        samples = design.samples
        rows = []
        means = []
        indices: list[int] = []
        for candidates in _rounds(store.n_markers):
            for common in common_markers(store, candidates, samples):
                rows.append(store.coding.pack(common.codes))
                means.append(common.means)
                indices += common.indices.tolist()
            if len(indices) >= _MARKERS:
                break
        markers = SampledMarkers(np.concatenate(rows), np.concatenate(means), store.coding)
        chromosomes = self._chromosomes(indices)
        is_one_chromosome = bool(chromosomes.max(initial=-1) == 0)
        is_apart = self._far_apart(indices, chromosomes) if is_one_chromosome else self._unlinked(indices, chromosomes)
        structure = structure_of(markers, is_apart, design, self._threads) if is_apart.any() else None
        return Surveyed(structure, is_one_chromosome)

    def _chromosomes(self, indices: list[int]) -> np.ndarray:
        """Each marker's chromosome, numbered from 0, or -1. Unless most markers have one, none has."""
        self._read_names(sorted(set(indices).difference(self._chromosome_names)))
        names = np.array([self._chromosome_names[index] for index in indices], object)
        is_placed = ~np.isin(names, _NO_CHROMOSOME)
        numbers = np.full(len(names), -1)
        if 2 * is_placed.sum() > len(names):
            numbers[is_placed] = np.unique(names[is_placed], return_inverse=True)[1]
        return numbers

    def _unlinked(self, indices: list[int], chromosomes: np.ndarray) -> np.ndarray:
        """Markers x markers: whether two are on different chromosomes or, with no map, at different ends."""
        n_chromosomes = chromosomes.max(initial=-1) + 1
        if self._store.n_markers < SPARSE_MARKERS and n_chromosomes < _FEW_CHROMOSOMES:
            return np.zeros((len(indices), len(indices)), bool)
        if not n_chromosomes:
            places = np.array(indices) / self._store.n_markers
            chromosomes = np.select([places < _END, places >= 1 - _END], [0, 1], -1)
        return np.outer(chromosomes >= 0, chromosomes >= 0) & (chromosomes[:, None] != chromosomes)

    def _far_apart(self, indices: list[int], chromosomes: np.ndarray) -> np.ndarray:
        """Markers x markers: whether two lie far apart on the only chromosome."""
        in_order, rows = np.unique(indices, return_inverse=True)
        markers = self._store.markers(in_order, with_cm=False)
        if self._map:
            self._map.place(markers)
        positions = np.where((chromosomes == 0) & (markers.pos[rows] > 0), markers.pos[rows], np.nan)
        return np.abs(positions[:, None] - positions) >= _FAR_APART

    def _read_names(self, indices: list[int]) -> None:
        if self._map:
            markers = self._store.markers(indices)
            self._map.place(markers)
            names = markers.chrom
        else:
            names = split_lines(self._store.lines_of("chrom", np.array(indices, np.int64)))
        self._chromosome_names.update(zip(indices, names, strict=True))


def _rounds(n_markers: int) -> Iterator[np.ndarray]:
    """The candidates' indices. Each round spans the store, and lies far from the rounds just before it."""
    candidates = even_candidates(n_markers)
    n_rounds = -(-len(candidates) // _ROUND)
    for start in np.argsort(np.arange(n_rounds) * _GOLDEN_RATIO % 1):
        yield candidates[start::n_rounds]
