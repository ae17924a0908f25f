"""Some of a slice's markers, unpacked on a GPU, so that only their packed rows pass through the host."""

import numpy as np

from ..backends.base import Array
from ..genotypes import CALLS
from ..stats.marker_terms import HeldMarkers, nearest_calls
from .sweep import Member


def held_markers(member: Member, positions: np.ndarray) -> HeldMarkers:
    """The markers at some rising positions, in the back end's memory.

    For a call x, (x - a) (x - b) / ((g - a) (g - b)) is 1 for the genotype g and 0 for the other two, a and b.
    """
    markers = member.markers
    backend = markers.backend
    coding = markers.coding
    n_markers = len(positions)
    packed = markers.rows(positions)
    rows = backend.to_backend(packed)
    samples = backend.to_backend(member.samples.astype(np.int32))
    dosages, means = backend.centred(rows, backend.to_backend(np.arange(n_markers, dtype=np.int64)), coding, samples)
    if coding.bits != 2:
        rows = backend.to_backend(CALLS.pack(nearest_calls(coding.unpack(packed, markers.n_samples), coding)))

    def of_calls(centre: float, scale: float) -> Array:
        centres, scales = (backend.to_backend(np.full(n_markers, value, np.float64)) for value in (centre, scale))
        return backend.unpacked(rows, CALLS, samples, centres, scales)

    genotypes = []
    for genotype, a, b in (0, 1, 2), (1, 0, 2), (2, 0, 1):
        indicator = of_calls(a, 1 / (genotype - a))
        backend.multiply(indicator, of_calls(b, 1 / (genotype - b)))
        genotypes.append(indicator)
    return HeldMarkers(backend, coding, dosages, backend.to_host(means), genotypes)
