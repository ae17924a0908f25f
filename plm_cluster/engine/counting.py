"""How the back ends are told which samples to count in a marker's moments, and how those moments are judged."""

from typing import NamedTuple

import numpy as np

from ..backends.base import REASONS, Array, Backend, Filters, FilterTally, State, pitch
from ..genotypes import Coding
from ..projection import Projected

_ABOVE_ZERO = 1e-300
_MIN_MAC = REASONS.index("min_mac")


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
        return _reasons(self.filters(n_samples, coding), n_called, totals)


NO_LIMITS = MarkerLimits()


def start_filtered(backend: Backend, state: State, moments: Array, filters: Filters) -> FilterTally:
    """As `Backend.start`. A marker with too few copies of an allele is shown to that as having none.

    It is then left out as too rare, and is given its true reason afterwards.
    """
    if not filters.least_minor:
        return backend.start(state, moments, filters)
    moments = backend.to_host(moments).copy()
    n_called, totals, _ = moments
    has_too_few = _reasons(filters, n_called, totals) == _MIN_MAC
    totals[has_too_few] = 0
    min_maf = max(filters.min_maf, _ABOVE_ZERO)
    tally = backend.start(state, backend.to_backend(moments), filters._replace(min_maf=min_maf))
    backend.copy(np.where(has_too_few, -1 - _MIN_MAC, backend.to_host(state.mean)), state.mean)
    n_with_too_few = int(has_too_few.sum())
    return tally._replace(min_maf=tally.min_maf - n_with_too_few, min_mac=n_with_too_few)


def _reasons(filters: Filters, n_called: np.ndarray, totals: np.ndarray) -> np.ndarray:
    most = n_called.astype(np.int64) * filters.top
    minor = np.minimum(totals, most - totals).clip(0)
    fails = {
        "max_missing": (filters.n_samples - n_called) / filters.n_samples > filters.max_missing,
        "min_maf": minor / np.maximum(most, 1) < filters.min_maf,
        "min_mac": minor < filters.least_minor,
    }
    return np.select(list(fails.values()), [REASONS.index(reason) for reason in fails], -1)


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
