"""Group neighbouring hits into pairs of loci.

`places` has a number for every marker of the store, on one line through all the chromosomes. It is negative for a
marker with no position.
"""

import itertools
from typing import NamedTuple

import numpy as np

from ...engine.pairs.best import Pairs
from ...engine.pairs.setting import PairSetting
from ...engine.reader import spans
from .nearby import NEARBY_BYTES

GROUPED_ROWS = 2000
RETESTED_LOCI = 10
LINKED = 0.5  # the r² from which two markers count as one locus
_LINKED_TIE = 1e-4  # an r² this little under LINKED is taken as equal to it
_MOST_ON_GPU = 1024  # markers whose correlations a GPU holds at once


class Loci(NamedTuple):
    """The first rows of the table of pairs, grouped into pairs of loci. Those are numbered from 0, best first."""

    leads: np.ndarray  # the best row of each pair of loci
    of_row: np.ndarray  # each row's pair of loci
    is_crossed: np.ndarray  # for each row, whether its first marker lies in the second locus
    is_one_locus: np.ndarray  # for each pair of loci, whether its lead's two markers are near each other


def group_into_loci(
    pairs: Pairs, chromosomes: np.ndarray, places: np.ndarray, window: int, setting: PairSetting
) -> Loci:
    """The best row that is left leads, and takes every row whose two markers are near the leader's two.

    Two markers are near if they are within `window` base pairs, or in LD on one chromosome. `chromosomes` numbers
    those of the pairs' first and second markers, as 2 x pairs.
    """
    both = np.stack([pairs.first[:GROUPED_ROWS], pairs.second[:GROUPED_ROWS]])
    markers, examples, (a, b) = np.unique(both, return_index=True, return_inverse=True)  # a and b index `markers`
    is_near = _near(markers, chromosomes[:, :GROUPED_ROWS].ravel()[examples], places, window, setting)
    near_a = is_near[a]
    near_b = is_near[b]
    is_straight = near_a.take(a, axis=1) & near_b.take(b, axis=1)  # leaders x rows
    may_take = is_straight | (near_a.take(b, axis=1) & near_b.take(a, axis=1))

    rows = np.arange(len(a))
    lead_of_row = rows.copy()
    is_left = np.ones(len(a), bool)
    for lead in np.flatnonzero(np.count_nonzero(may_take, axis=1) > 1).tolist():  # any other row stays alone
        if is_left[lead]:
            is_taken = may_take[lead] & is_left
            lead_of_row[is_taken] = lead
            is_left[is_taken] = False
    leads, of_row = np.unique(lead_of_row, return_inverse=True)
    return Loci(leads, of_row, ~is_straight[lead_of_row, rows], is_near[a[leads], b[leads]])


def _near(
    markers: np.ndarray, chromosomes: np.ndarray, places: np.ndarray, window: int, setting: PairSetting
) -> np.ndarray:
    """Markers x markers: whether two are near. Markers with no chromosome count as on one."""
    source = setting.source
    is_near = np.zeros((len(markers), len(markers)), bool)
    chunk_size = NEARBY_BYTES // 2 // source.coding.row_bytes(source.n_samples)
    if setting.backend.device:
        chunk_size = min(chunk_size, _MOST_ON_GPU // 2)
    for chromosome in np.unique(chromosomes):
        members = np.flatnonzero(chromosomes == chromosome)
        chunks = [members[first:last] for first, last in spans(0, len(members), chunk_size)]
        # The chunks of a chromosome with many markers are read two at a time, so that every two markers meet.
        for together in itertools.combinations(chunks, min(len(chunks), 2)):
            some = np.concatenate(together)
            r = setting.correlations(markers[some])
            place = places[markers[some]]
            is_in_window = np.abs(place - place[:, None]) <= window
            is_near[np.ix_(some, some)] = is_in_window | (r * r > LINKED - _LINKED_TIE)
    return is_near
