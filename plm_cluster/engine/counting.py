"""How the back ends are told which samples to count in a marker's moments."""

import numpy as np

from ..backends.base import pitch
from ..genotypes import Coding
from ..projection import Projected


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
