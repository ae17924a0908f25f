"""Which samples an analysis takes."""

from typing import NamedTuple

import numpy as np

from ..formats.lists import listed_samples
from ..genotypes import Samples
from ..log import Log
from ..methods.left_out import SAMPLE_REASONS, keys_of
from ..options.shared import SampleFilters


class ChosenSamples(NamedTuple):
    analysed: np.ndarray  # a flag for each genotyped sample
    left_out: dict[str, int]  # the number of the others, each under its first reason
    left_out_keys: np.ndarray


def unwanted_samples(options: SampleFilters, samples: Samples, log: Log) -> dict[str, np.ndarray]:
    """For each reason, a flag for each sample to which it applies."""
    reasons = {}
    if options.keep is not None:
        reasons["not_in_keep"] = ~listed_samples(options.keep, "--keep", samples, log)
    if options.remove is not None:
        reasons["in_remove"] = listed_samples(options.remove, "--remove", samples, log)
    if options.max_sample_missing < 1:
        if samples.missing_shares is None:
            log.say_once("--max-sample-missing is checked only against a store, so it is ignored here.")
        else:
            reasons["max_sample_missing"] = np.array(samples.missing_shares) > options.max_sample_missing
    return reasons


def kept_samples(options: SampleFilters, samples: Samples) -> np.ndarray:
    """Flags of those that pass the filters, whether or not they have a trait. It says nothing."""
    return sifted(len(samples), unwanted_samples(options, samples, Log(speaks=False))).analysed


def sifted(n_samples: int, reasons: dict[str, np.ndarray]) -> ChosenSamples:
    """The samples to which no reason applies."""
    analysed = np.ones(n_samples, bool)
    left_out = {}
    keys = [np.empty(0, np.int64)]
    for reason, applies in reasons.items():
        newly_out = np.flatnonzero(analysed & applies)
        left_out[reason] = len(newly_out)
        keys.append(keys_of(newly_out, SAMPLE_REASONS.index(reason)))
        analysed &= ~applies
    return ChosenSamples(analysed, left_out, np.sort(np.concatenate(keys)))
