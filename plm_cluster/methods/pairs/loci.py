"""Group neighbouring hits into pairs of loci, and retest the leading ones beside the best single markers near them.

`places` has a number for every marker of the store, on one line through all the chromosomes. It is negative for a
marker with no position.
"""

import itertools
from typing import NamedTuple

import numpy as np

from ...backends.base import Filters
from ...comm import Comm
from ...engine.gains import Gains
from ...engine.mixed_gains import MixedGains
from ...engine.pairs.best import Pairs
from ...engine.pairs.setting import PairSetting
from ...engine.pairs.statistic import Statistic
from ...engine.reader import spans
from ...engine.slice import Slice
from ...models.mixed import LEADING
from ...models.slope_search import best_marker
from ...stats.least_squares import LinearFit

GROUPED_ROWS = 2000
RETESTED_LOCI = 10
LINKED = 0.5  # the r² from which two markers count as one locus
_LINKED_TIE = 1e-4  # an r² this little under LINKED is taken as equal to it
_NEAR_IN_FILE = 50  # markers on either side of one that has no position
_NEARBY_BYTES = 1 << 25
_MOST_ON_GPU = 1024  # markers whose correlations a GPU holds at once


class Loci(NamedTuple):
    """The first rows of the table of pairs, grouped into pairs of loci. Those are numbered from 0, best first."""

    leads: np.ndarray  # the best row of each pair of loci
    of_row: np.ndarray  # each row's pair of loci
    is_crossed: np.ndarray  # for each row, whether its first marker lies in the second locus


class Retests(NamedTuple):
    """Each has an entry for each pair. The test is NaN if no marker is given, or if the pair then has no test."""

    given: list[list[int | None]]  # the best marker near each of the two, if any is left
    stat: np.ndarray
    neg_log10_p: np.ndarray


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
    return Loci(leads, of_row, ~is_straight[lead_of_row, rows])


def _near(
    markers: np.ndarray, chromosomes: np.ndarray, places: np.ndarray, window: int, setting: PairSetting
) -> np.ndarray:
    """Markers x markers: whether two are near. Markers with no chromosome count as on one."""
    source = setting.source
    is_near = np.zeros((len(markers), len(markers)), bool)
    chunk_size = _NEARBY_BYTES // 2 // source.coding.row_bytes(source.n_samples)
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


def retest(statistic: Statistic, first: np.ndarray, second: np.ndarray, places: np.ndarray, window: int) -> Retests:
    """Two markers that both tag one additive locus look epistatic, until a marker that tags it better is fitted.

    For each of the two in turn, the marker near it that adds most to a fit of both of them joins the covariates.
    """
    setting = statistic.setting
    given = []
    models = {}  # for testing a pair again, by its number
    for number, pair in enumerate(np.column_stack([first, second])):
        markers, columns = _best_nearby(pair, statistic.null_fit, places, window, setting)
        given.append(markers)
        if columns:
            models[number] = _with_columns(statistic.null_fit, columns)

    stat = np.full(len(first), np.nan)
    scores = np.full(len(first), np.nan)
    if retested := list(models):
        fits = statistic.fit_each(list(models.values()), first[retested], second[retested])
        stat[retested] = np.where(fits.df, fits.stat, np.nan)
        scores[retested] = np.where(fits.df, fits.score, np.nan)
    return Retests(given, stat, scores)


def _best_nearby(
    pair: np.ndarray, null_fit: LinearFit, places: np.ndarray, window: int, setting: PairSetting
) -> tuple[list[int | None], list[np.ndarray]]:
    """The best marker near each of a pair's two, if it has one, and the dosages of those that there are."""
    fit = _with_columns(null_fit, _dosages(pair, setting))
    markers = []
    columns: list[np.ndarray] = []
    for index in pair:
        if columns:  # the second is chosen beside the first
            fit.add(fit.project(columns[0][None]))
        best = _best_among(_nearby(index, places, window, setting), fit, setting)
        markers.append(best)
        if best is not None:
            columns += _dosages(np.array([best]), setting)
    return markers, columns


def _dosages(indices: np.ndarray, setting: PairSetting) -> list[np.ndarray]:
    return list(setting.source.coding.impute(setting.codes(setting.rows(indices))))


def _with_columns(fit: LinearFit, columns: list[np.ndarray]) -> LinearFit:
    fit = fit.copy(room=len(columns) + 1)
    for column in columns:
        fit.add(fit.project(column[None]))
    return fit


def _best_among(indices: np.ndarray, fit: LinearFit, setting: PairSetting) -> int | None:
    """The marker that adds most to a fit, if there is room for one. No filter applies."""
    if fit.df_resid <= 2 or fit.is_perfect:
        return None
    markers = Slice.of_markers(setting.backend, setting.source, indices)
    no_filters = Filters(fit.n, setting.source.coding.top, 1.0, 0.0)
    gains = (MixedGains if fit.covariance else Gains).alone(markers, fit, setting.analysed, no_filters)
    if isinstance(gains, MixedGains):
        gains.squares.ask_for_all(LEADING)
    best = best_marker(gains, Comm())
    return best.winner.index if best else None


def _nearby(index: int, places: np.ndarray, window: int, setting: PairSetting) -> np.ndarray:
    """The store's markers near one, whether they were tested or not, or as many of the nearest as are quick to read."""
    place = places[index]
    if place < 0:
        return np.arange(max(index - _NEAR_IN_FILE, 0), min(index + _NEAR_IN_FILE + 1, len(places)))
    within = np.flatnonzero((places >= place - window) & (places <= place + window))
    most = max(_NEARBY_BYTES // setting.source.coding.row_bytes(setting.source.n_samples), 2 * _NEAR_IN_FILE)
    nearest = np.argsort(np.abs(places[within] - place), kind="stable")[:most]
    return np.sort(within[nearest])
