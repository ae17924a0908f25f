"""Which samples an analysis takes."""

import numpy as np

from ..formats.lists import listed_samples
from ..genotypes import Samples
from ..log import Log
from ..options.shared import SampleFilters
from .left_out import SAMPLE_REASONS, keys_of


def unwanted_samples(options: SampleFilters, samples: Samples, log: Log) -> dict[str, np.ndarray]:
    """Flags, by reason."""
    reasons = {}
    if options.keep is not None:
        reasons["not_in_keep"] = ~listed_samples(options.keep, "--keep", samples, log)
    if options.remove is not None:
        reasons["in_remove"] = listed_samples(options.remove, "--remove", samples, log)
    return reasons


def sifted(n_samples: int, reasons: dict[str, np.ndarray]) -> tuple[np.ndarray, dict[str, int], np.ndarray]:
    """Flags for the samples to which no reason applies; and the counts and keys of the others, each under its first."""
    analysed, left_out, keys = np.ones(n_samples, bool), {}, [np.empty(0, np.int64)]
    for reason, applies in reasons.items():
        keys.append(keys_of(np.flatnonzero(analysed & applies), SAMPLE_REASONS.index(reason)))
        left_out[reason] = len(keys[-1])
        analysed &= ~applies
    return analysed, left_out, np.sort(np.concatenate(keys))
