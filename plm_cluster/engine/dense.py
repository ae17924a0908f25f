"""A few of a slice's markers as rows of float64 in the back end's memory, over a member's samples."""

from collections.abc import Iterator

import numpy as np

from ..backends.base import Array
from .plan import COLUMNS_PER_PASS
from .reader import spans
from .sweep import Member

DENSE_VALUES = 1 << 23  # of markers that are held as float64 at once


def centred_markers(member: Member, positions: np.ndarray) -> Array:
    """The centred dosages of the markers at some rising positions, which may repeat."""
    markers = member.markers
    backend = markers.backend
    rows = markers.on_device
    places = positions
    if positions[-1] >= markers.plan.on_device:
        distinct, places = np.unique(positions, return_inverse=True)
        rows = backend.to_backend(markers.rows(distinct))
    samples = backend.to_backend(member.samples.astype(np.int32))
    return backend.centred(rows, backend.to_backend(places.astype(np.int64)), markers.coding, samples)[0]


def centred_batches(member: Member, positions: np.ndarray) -> Iterator[tuple[slice, Array]]:
    """The same in batches, each with its place among the positions."""
    n_at_once = DENSE_VALUES // len(member.samples)
    if member.width < COLUMNS_PER_PASS:  # memory is short, and a refit makes several arrays like its rows
        n_at_once = min(n_at_once, member.width // 2)
    for start, stop in spans(0, len(positions), n_at_once):
        yield slice(start, stop), centred_markers(member, positions[start:stop])
