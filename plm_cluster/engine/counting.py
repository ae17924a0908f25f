"""How the back ends are told which samples to count in a marker's moments, and how those moments are judged."""

from typing import NamedTuple

import numpy as np

from ..backends.base import REASONS, Array, Backend, Filters, FilterTally, State, pitch
from ..genotypes import Coding
from ..projection import Projected

_ABOVE_ZERO = 1e-300


class MarkerLimits(NamedTuple):
    """The filters that each analysis applies among its own samples. The fields are named as the options are."""

    max_missing: float = 1.0
    min_maf: float = 0.0
    min_mac: int = 0

    def filters(self, n_samples: int, coding: Coding) -> Filters:
        least_minor = self.min_mac * coding.top / coding.ploidy
        return Filters(n_samples, coding.top, self.max_missing, self.min_maf, least_minor)

    def reasons(self, n_samples: int, coding: Coding, n_called: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """On the host, from markers' counts and sums of codes: each one's place among `REASONS`, or -1 if it passes."""
        most = n_called.astype(np.int64) * coding.top
        minor = np.minimum(totals, most - totals)
        is_sparse = (n_samples - n_called) / n_samples > self.max_missing
        is_rare = (minor / np.maximum(most, 1) < self.min_maf) | (minor < self.filters(n_samples, coding).least_minor)
        return np.select([is_sparse, is_rare], [REASONS.index("max_missing"), REASONS.index("min_maf")], -1)


NO_LIMITS = MarkerLimits()


def start_filtered(backend: Backend, state: State, moments: Array, filters: Filters) -> FilterTally:
    """As `Backend.start`. A marker with too few copies of an allele is shown as having none, and so is too rare."""
    if filters.least_minor:
        moments = backend.to_host(moments).copy()
        n_called, total, _ = moments
        total[np.minimum(total, n_called * filters.top - total) < filters.least_minor] = 0
        moments = backend.to_backend(moments)
        filters = filters._replace(min_maf=max(filters.min_maf, _ABOVE_ZERO))
    return backend.start(state, moments, filters)


def left_out_row(coding: Coding, analysed: np.ndarray) -> np.ndarray:
    """A padded row with a missing call for each sample that is not analysed, and for the padding."""
    n_padded_samples = pitch(coding, len(analysed)) * 8 // coding.bits
    codes = np.full((1, n_padded_samples), coding.missing)
    codes[0, np.flatnonzero(analysed)] = 0
    return coding.pack(codes)[0]


def counting(coding: Coding, counts: np.ndarray) -> np.ndarray:
    """What a back end's `moments` takes in order to count each sample of the store as often as `counts` says.

    A sample that counts twice, as in a bootstrap, is present in two rows, whose moments are added up.
    """
    if isinstance(coding, Projected):
        return coding.moment_table(counts)
    n_layers = max(int(counts.max()), 1)
    layers = [left_out_row(coding, counts > layer) for layer in range(n_layers)]
    return layers[0] if n_layers == 1 else np.array(layers)
