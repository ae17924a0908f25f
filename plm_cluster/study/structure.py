"""Take a few hundred common markers from all of a store, and judge from them how related a design's samples are."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..formats.maps import MarkerMap
from ..methods.structure import SampledMarkers, Structure, common_means, structure_of
from ..models.design import Design
from ..store import Store
from ..store.layout import split_lines

_MARKERS = 256  # common ones, that are enough
_MOST_CANDIDATES = 8192
_ROUND = 128  # candidates that are looked at together
_CODES_AT_ONCE = 1 << 22
_END = 0.4  # of the file; with no map, the markers of its two ends are taken to be unlinked
_NO_CHROMOSOME = "", "0"
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class CommonMarkers(NamedTuple):
    indices: np.ndarray
    codes: np.ndarray  # markers x samples
    means: np.ndarray


def common_markers(store: Store, candidates: np.ndarray, samples: np.ndarray) -> Iterator[CommonMarkers]:
    """Those of some markers that are common among some samples, a few at a time."""
    size = max(1, _CODES_AT_ONCE // store.n_samples)
    for indices in np.split(candidates, range(size, len(candidates), size)):
        codes = store.coding.unpack(store.unchecked_rows(indices), store.n_samples).take(samples, axis=1)
        means = common_means(codes, store.coding)
        is_common = ~np.isnan(means)
        yield CommonMarkers(indices[is_common], codes[is_common], means[is_common])


class StructureSurvey:
    """The candidates lie evenly through the store, so that no filter of the tested markers changes the judgement."""

    def __init__(self, store: Store, marker_map: MarkerMap | None, threads: int) -> None:
        self._threads = threads
        self._store = store
        self._map = marker_map
        self._chromosome_names: dict[int, str] = {}  # by the index of a marker

    def structure(self, design: Design) -> Structure | None:
        """None if too few common markers are unlinked, as on a single chromosome."""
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
        return structure_of(markers, self._chromosomes(indices), design, self._threads)

    def _chromosomes(self, indices: list[int]) -> np.ndarray:
        """A number for each marker, which linked markers share, or -1 if the marker may be linked to any."""
        self._read_names(sorted(set(indices).difference(self._chromosome_names)))
        names = np.array([self._chromosome_names[index] for index in indices], object)
        is_placed = ~np.isin(names, _NO_CHROMOSOME)
        if 2 * is_placed.sum() > len(names):
            return np.where(is_placed, np.unique(names, return_inverse=True)[1], -1)
        places = np.array(indices) / self._store.n_markers
        return np.select([places < _END, places >= 1 - _END], [0, 1], -1)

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
    n_candidates = min(n_markers, _MOST_CANDIDATES)
    candidates = np.arange(n_candidates) * n_markers // n_candidates
    n_rounds = -(-n_candidates // _ROUND)
    for start in np.argsort(np.arange(n_rounds) * _GOLDEN_RATIO % 1):
        yield candidates[start::n_rounds]
