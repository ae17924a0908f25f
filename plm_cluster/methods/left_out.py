"""Who was left out of an analysis, and why.

Each sample or marker is held as one key: its place in the file, with the number of its reason in the low bits. Sorted
keys are packed small enough to be kept for each of many traits, and are named only as `left_out.tsv` is written.
"""

import zlib
from collections.abc import Mapping, Sequence
from typing import TypedDict

import numpy as np

from ..backends.base import FILTERS, REASONS
from ..comm import Comm

# Checkpoints hold the numbers of these, so new ones go at the end.
MARKER_REASONS = (
    "max_missing",
    "min_maf",
    "constant",
    "aliased",
    "not_in_chrom",
    "not_in_extract",
    "in_exclude",
    "in_neither_set",
    "max_het",
    "hwe",
    "min_mac",
)
SAMPLE_REASONS = (
    "not_in_keep",
    "in_remove",
    "no_phenotype_row",
    "missing_trait",
    "missing_covariate",
    "missing_factor",
    "not_in_kinship",
    "max_sample_missing",
)
MOST_UNCHOSEN = 1_000_000  # beyond this, markers that the user's own lists leave out are only counted
_REASON_BITS = 4
_STORED_NUMBERS = np.array([MARKER_REASONS.index(reason) for reason in REASONS])


class Tally(TypedDict):
    """The markers that one trait's filters left out. Checkpoints store these fields."""

    left_out: dict[str, int]  # by reason
    left_out_keys: np.ndarray  # packed, on the root


def keys_of(indices: np.ndarray, reasons: np.ndarray | int) -> np.ndarray:
    return indices.astype(np.int64) << _REASON_BITS | reasons


def keys_of_untested(indices: np.ndarray, reasons: np.ndarray) -> np.ndarray:
    """For markers whose reasons are places among the back end's `REASONS`."""
    return keys_of(indices, _STORED_NUMBERS[reasons])


def indices_and_reasons(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return keys >> _REASON_BITS, keys & (1 << _REASON_BITS) - 1


def tallied(comm: Comm, indices: np.ndarray, reasons: np.ndarray) -> Tally:
    """Collective. From the markers that each rank left out, and the numbers of their reasons."""
    counts = np.sum(comm.allgather(np.bincount(reasons, minlength=len(REASONS))), axis=0)
    by_reason = dict(zip(REASONS, counts.tolist(), strict=True))
    return Tally(left_out=by_reason, left_out_keys=gathered(comm, keys_of_untested(indices, reasons)))


def n_filtered(counts: Mapping[str, int]) -> int:
    """The markers that failed a filter, from counts by reason. Those that 0.1.0 stored have no min_mac."""
    return sum(counts.get(reason, 0) for reason in FILTERS)


def gathered(comm: Comm, keys: np.ndarray) -> np.ndarray:
    """Collective. On the root, all the ranks' keys, packed."""
    return _packed(comm.gather(keys) or [keys[:0]])


def joined_keys(packed: Sequence[np.ndarray]) -> np.ndarray:
    """Several sets of packed keys as one."""
    if len(packed) == 1:
        return packed[0]
    return _packed([np.empty(0, np.int64), *map(unpacked, packed)])


def unpacked(packed: np.ndarray) -> np.ndarray:
    return np.cumsum(np.frombuffer(zlib.decompress(packed.data), "<i8"))


def _packed(parts: Sequence[np.ndarray]) -> np.ndarray:
    """The steps between the sorted keys, which compress far better than the keys do."""
    steps = np.diff(np.sort(np.concatenate(parts), kind="stable"), prepend=0)
    return np.frombuffer(zlib.compress(steps.astype("<i8").data, 1), np.uint8)


def reasons_text(counts: Mapping[str, int]) -> str:
    """As in "12 missing trait, 3 in remove"."""
    names = (reason.replace("_ld", " LD").replace("hwe", "HWE").replace("_", " ") for reason in counts)
    return ", ".join(f"{n:,} {name}" for name, n in zip(names, counts.values(), strict=True) if n) or "none"
