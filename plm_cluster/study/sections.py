"""A study's chosen markers, chromosome by chromosome."""

from typing import Any, NamedTuple

import numpy as np

from ..engine.reader import RowSource, spans
from ..errors import InputError
from ..projection import Projected
from ..store import Store
from .study import Study

_MOST_CHROMOSOMES = 1000
_MARKER_BYTES = 32  # of host memory for each of the store's markers, while they are sorted out
_READ_MARKERS = 1 << 16


class Section(NamedTuple):
    chromosome: str | None  # "" for the markers that have none; None for a section that is all the markers
    n_markers: int
    mine: np.ndarray  # the indices of this rank's share


def chromosome_sections(study: Study[Any]) -> list[Section]:
    """Collective. They are in the order of the file, with the markers on no chromosome last."""
    job = study.job
    job.machine.make_room("--by-chromosome", _MARKER_BYTES * study.store.n_markers, "a store for each chromosome")
    places = study.places()
    chosen = study.all_chosen()
    chrom = places.chrom[chosen]
    numbers = np.flatnonzero(np.bincount(chrom[chrom >= 0])).tolist()
    if not numbers:
        raise InputError("--by-chromosome needs chromosomes, which the markers lack. Give --map.")
    if len(numbers) > _MOST_CHROMOSOMES:
        raise InputError(
            f"The markers are on {len(numbers):,} chromosomes, and the limit for --by-chromosome is "
            f"{_MOST_CHROMOSOMES:,}. Choose some with --chrom, or join the scaffolds in --map."
        )
    sections = []
    for number in *numbers, -1:
        indices = chosen[chrom == number]
        if len(indices):
            name = places.chromosomes[number] if number >= 0 else ""
            sections.append(Section(name, len(indices), job.comm.share_of(indices).copy()))
    job.machine.set_aside(study.chosen.mine.nbytes, 0)
    return sections


def rows_of(section: Section, study: Study[Any]) -> RowSource:
    """Collective. Where the passes over a section are to read its markers."""
    store = study.store
    if not isinstance(store.coding, Projected):
        return store
    is_left = np.zeros(store.coding.shares.shape[1], bool)
    rows = np.empty((_READ_MARKERS, store.row_bytes), np.uint8)
    for start, stop in spans(0, len(section.mine), _READ_MARKERS):
        store.read(section.mine[start:stop], rows[: stop - start])
        is_left[Projected.points_of(rows[: stop - start])] = True
    is_left = np.any(study.job.comm.allgather(is_left), axis=0)
    is_right = np.append(False, is_left[:-1])
    return _NearPoints(store, store.coding, np.flatnonzero(is_left | is_right))


class _NearPoints:
    """Some markers of a projected store, with a coding that has only the points on either side of them.

    A pass makes a table of sums for all of its coding's points, and most of the store's are on other chromosomes.
    """

    def __init__(self, store: Store, coding: Projected, points: np.ndarray) -> None:
        self.coding = coding.at_points(points)
        self.n_samples = store.n_samples
        self._store = store
        self._new_numbers = np.zeros(coding.shares.shape[1], np.uint16)
        self._new_numbers[points] = np.arange(len(points))

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        self._store.read(indices, out)
        points = Projected.points_of(out)
        points[:] = self._new_numbers[points]
