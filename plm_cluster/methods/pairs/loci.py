"""Group neighbouring hits into pairs of loci, and retest the leading ones beside the best single markers near them.

`places` has a number for every marker of the store, on one line through all the chromosomes. It is negative for a
marker with no position.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...backends.base import Filters
from ...comm import Comm
from ...engine.gains import Gains
from ...engine.pairs.best import Pairs
from ...engine.pairs.setting import PairSetting
from ...engine.pairs.statistic import Statistic
from ...engine.reader import read_rows, spans
from ...engine.slice import Slice
from ...models.slope_search import best_marker
from ...stats.least_squares import LinearFit

GROUPED_ROWS = 2000
RETESTED_LOCI = 10
LINKED = 0.5  # the r² from which two markers count as one locus
_LINKED_TIE = 1e-4  # allows for the rounding of an r² in float32
_NEAR_IN_FILE = 50  # markers on either side of one that has no position
_NEARBY_BYTES = 1 << 25
_UNPACKED_VALUES = 1 << 20


class LocusPair(NamedTuple):
    """The rows of the table of pairs that belong to one pair of loci. The leading row is the first."""

    rows: np.ndarray
    first: np.ndarray  # each row's marker in the first locus
    second: np.ndarray


class Retest(NamedTuple):
    given: list[int | None]  # the best marker near each of the two, if any is left
    stat: float
    neg_log10_p: float


def group_into_loci(
    pairs: Pairs, chromosomes: dict[int, str], places: np.ndarray, window: int, setting: PairSetting
) -> list[LocusPair]:
    """The best row that is left leads, and takes every row whose two markers are near the leader's two.

    Two markers are near if they are within `window` base pairs, or in LD on one chromosome.
    """
    first = pairs.first[:GROUPED_ROWS]
    second = pairs.second[:GROUPED_ROWS]
    markers, (a, b) = np.unique(np.stack([first, second]), return_inverse=True)  # a and b are places in `markers`
    is_linked = _linked(markers, np.array([chromosomes[index] for index in markers.tolist()], object), setting)
    marker_places = places[markers]

    def is_near(marker: int) -> np.ndarray:
        return is_linked[marker] | (np.abs(marker_places - marker_places[marker]) <= window)

    loci = []
    is_left = np.ones(len(first), bool)
    for lead in range(len(first)):
        if not is_left[lead]:
            continue
        near_a = is_near(a[lead])
        near_b = is_near(b[lead])
        is_straight = near_a[a] & near_b[b]
        is_crossed = near_a[b] & near_b[a]
        rows = np.flatnonzero(is_left & (is_straight | is_crossed))
        is_left[rows] = False
        in_first_locus = np.where(is_straight[rows], first[rows], second[rows])
        in_second_locus = np.where(is_straight[rows], second[rows], first[rows])
        loci.append(LocusPair(rows, in_first_locus, in_second_locus))
    return loci


def _linked(markers: np.ndarray, chromosomes: np.ndarray, setting: PairSetting) -> np.ndarray:
    """Markers x markers: whether two are on one chromosome and in LD. Markers with no chromosome count as on one."""
    source = setting.source
    is_linked = np.zeros((len(markers), len(markers)), bool)
    by_chromosome = [np.flatnonzero(chromosomes == name) for name in dict.fromkeys(chromosomes)]
    chunk_size = _NEARBY_BYTES // 2 // source.coding.row_bytes(source.n_samples)

    def work(start: int, stop: int) -> None:
        for members in by_chromosome[start:stop]:
            chunks = [members[first:last] for first, last in spans(0, len(members), chunk_size)]
            # The chunks of a chromosome with many markers are read two at a time, so that every two markers meet.
            for together in itertools.combinations(chunks, min(len(chunks), 2)):
                some = np.concatenate(together)
                r = _correlations(read_rows(source, markers[some]), setting)
                is_linked[np.ix_(some, some)] = r**2 > LINKED - _LINKED_TIE

    setting.backend.spread(work, len(by_chromosome), 1)
    return is_linked


def _correlations(rows: np.ndarray, setting: PairSetting) -> np.ndarray:
    """Markers x markers, from packed rows, with a missing call at its marker's mean."""
    sums = np.zeros(len(rows))
    n_known = np.zeros(len(rows))
    for codes, is_known in _unpacked(rows, setting):
        sums += (codes * is_known).sum(axis=1)
        n_known += np.count_nonzero(is_known, axis=1)
    means = (sums / n_known).astype(np.float32)[:, None]

    products = np.zeros((len(rows), len(rows)))
    for codes, is_known in _unpacked(rows, setting):
        centred = codes - means
        centred *= is_known
        products += centred @ centred.T
    lengths = np.sqrt(products.diagonal())
    return products / lengths / lengths[:, None]


def _unpacked(rows: np.ndarray, setting: PairSetting) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The codes of a few samples at a time, and whether each is a call of an analysed sample."""
    coding = setting.source.coding
    n_samples = setting.source.n_samples
    width = _UNPACKED_VALUES // len(rows) // 4 * 4  # a whole number of bytes, in any coding
    for start in range(0, n_samples, width):
        packed = rows[:, coding.row_bytes(start) : coding.row_bytes(start + width)]
        codes = coding.unpack(packed, n_samples - start)
        yield codes, (codes != coding.missing) & setting.analysed[start : start + width]


def retest(statistic: Statistic, pair: np.ndarray, places: np.ndarray, window: int) -> Retest:
    """Two markers that both tag one additive locus look epistatic, until a marker that tags it better is fitted.

    For each of the two in turn, the marker near it that adds most to a fit of both of them joins the covariates.
    """
    setting = statistic.setting
    with_pair = statistic.null_fit.copy()  # for choosing the nearby markers
    with_nearby = statistic.null_fit.copy()  # for testing the pair again
    _add_markers(with_pair, pair, setting)
    given = []
    for index in pair:
        best = _best_among(_nearby(index, places, window, setting), with_pair, setting)
        given.append(best)
        if best is not None:
            _add_markers(with_pair, np.array([best]), setting)
            _add_markers(with_nearby, np.array([best]), setting)
    if given == [None, None]:
        return Retest(given, np.nan, np.nan)

    test = type(statistic)
    trait = test.trait(setting, with_nearby, None)
    fits = test(setting, with_nearby, trait[None]).fit(pair[:1], pair[1:])
    if not fits.df[0]:
        return Retest(given, np.nan, np.nan)
    return Retest(given, fits.stat[0], fits.score[0])


def _add_markers(fit: LinearFit, indices: np.ndarray, setting: PairSetting) -> None:
    codes = setting.codes(read_rows(setting.source, indices))
    for column in setting.source.coding.impute(codes):
        fit.add(fit.project(column[None]))


def _best_among(indices: np.ndarray, fit: LinearFit, setting: PairSetting) -> int | None:
    """The marker that adds most to a fit, if there is room for one. No filter applies."""
    if fit.df_resid <= 2 or fit.is_perfect:
        return None
    markers = Slice.of_markers(setting.backend, setting.source, indices)
    no_filters = Filters(fit.n, setting.source.coding.top, 1.0, 0.0)
    best = best_marker(Gains.alone(markers, fit, setting.analysed, no_filters), Comm())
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
