"""The few markers of all the ranks that are likely to win the next steps. Every rank gets the same ones."""

from typing import NamedTuple

import numpy as np

from ..backends.base import STATE_TYPES, Array, Backend, State
from ..comm import Comm
from .gains import Gains
from .plan import SHORTLIST_SHARE
from .slice import Slice

LEAST_MARKERS = 2048  # unless their rows are very long
_MOST_BYTES_FROM_HOST = 1 << 25  # where the rows pass through the host, or are read from the store one by one


class Shortlist(NamedTuple):
    """Its markers are in no order, and one may be there twice. They come from rows that are in file order."""

    rows: Array
    state: State  # a copy of their running numbers
    has_missing: bool
    positions: Array  # of each among the source's rows
    source_rows: Array
    source_indices: np.ndarray  # the place in the file of each of those rows


def shortlist_size(markers: Slice, comm: Comm) -> int:
    """This rank's part of a shortlist. The whole is a 64th of one slice, so that a step on it is cheap.

    A row that passes through the host costs as much as a GPU's pass over several hundred, so then there are fewer.
    """
    stays = _stays_in_backend(markers, comm)
    wanted = len(markers) // SHORTLIST_SHARE
    if markers.backend.device and not stays:
        wanted //= 8
    affordable = (markers.plan.shortlist_bytes if stays else _MOST_BYTES_FROM_HOST) // markers.row_pitch
    return max(min(max(wanted, LEAST_MARKERS), affordable) // comm.size, 2)


def shortlist_of(gains: Gains, size: int, comm: Comm) -> Shortlist:
    """Collective. Each rank gives about `size` markers: the last guesses' strongest rivals, or at first its best."""
    markers = gains.markers
    backend = markers.backend
    positions = _strongest(backend, gains.rivalry(), size)
    if _stays_in_backend(markers, comm):
        source_rows = markers.resident_rows(0, len(markers))
        state = State(*(backend.take(array, positions) for array in gains.member.state))
        rows = backend.take(source_rows, positions)
        return Shortlist(rows, state, gains.member.has_missing, positions, source_rows, markers.indices)

    records = comm.joined(_records(gains, backend.to_host(positions)))
    rows = backend.allocate(len(records), markers.row_pitch)
    backend.put(records["row"], rows)
    numbers = (backend.to_backend(records[name].copy()) for name in State._fields)
    positions = backend.to_backend(np.arange(len(records)))
    return Shortlist(rows, State(*numbers), True, positions, rows, records["index"].copy())


def _stays_in_backend(markers: Slice, comm: Comm) -> bool:
    return comm.size == 1 and markers.is_resident


def _strongest(backend: Backend, rivalry: Array, size: int) -> Array:
    """About `size` positions. Half are the best of each stretch of the slice, so that every peak has some.

    The others are the best of windows that each run through the whole slice. Neighbours fall in different ones, so
    those are much like the best overall.
    """
    n_markers = len(rivalry)
    if n_markers <= size:
        return backend.to_backend(np.arange(n_markers))
    depth = -(-2 * n_markers // size)
    n_windows = -(-n_markers // depth)
    positions = backend.empty(2 * n_windows, dtype=np.int64)
    backend.window_best(rivalry, depth, 1, positions[:n_windows])
    backend.window_best(rivalry, depth, n_windows, positions[n_windows:])
    return positions


def _records(gains: Gains, positions: np.ndarray) -> np.ndarray:
    """All that another rank needs of some markers, in file order and once each."""
    markers = gains.markers
    backend = markers.backend
    positions = np.sort(positions)
    positions = positions[np.diff(positions, prepend=-1) > 0]
    fields = [("index", np.int64), *zip(State._fields, STATE_TYPES, strict=True), ("row", np.uint8, markers.row_pitch)]
    records = np.empty(len(positions), fields)
    records["index"] = markers.indices[positions]
    records["row"] = markers.rows(positions)
    in_backend = backend.to_backend(positions)
    for name, array in gains.member.state._asdict().items():
        records[name] = backend.to_host(backend.take(array, in_backend))
    return records
