"""Group neighbouring hits into pairs of loci, and retest the leading ones beside the best single markers near them."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...backends.base import Filters
from ...comm import Comm
from ...engine.gains import Gains
from ...engine.pairs.best import Pairs
from ...engine.pairs.setting import Setting
from ...engine.pairs.statistic import Statistic
from ...engine.reader import read_rows, spans
from ...engine.slice import Slice
from ...models.slope_search import best_marker
from ...stats.model import Model

GROUPED_ROWS, RETESTED_LOCI = 2000, 10
LINKED = 0.5  # the r² from which two markers count as one locus
_NEAR_IN_FILE = 50  # markers on either side of one that has no position
_NEARBY_BYTES = 1 << 25
_UNPACKED_VALUES = 1 << 20


class Locus(NamedTuple):
    """The rows of one pair of loci, the leading one first, and for each the marker in either locus."""

    rows: np.ndarray
    first: np.ndarray
    second: np.ndarray


class Retest(NamedTuple):
    given: list[int | None]  # the best marker near each of the two, if any is left
    stat: float
    neg_log10_p: float


def group(pairs: Pairs, chroms: dict[int, str], places: np.ndarray, window: int, setting: Setting) -> list[Locus]:
    """The best row that is left leads, and takes every row whose two markers are near its own two."""
    first, second = pairs.first[:GROUPED_ROWS], pairs.second[:GROUPED_ROWS]
    markers, (a, b) = np.unique(np.stack([first, second]), return_inverse=True)
    near = _linked(markers, np.array([chroms[index] for index in markers.tolist()], object), setting)
    own, loci, is_left = places[markers], [], np.ones(len(a), bool)
    for lead in range(len(a)):
        if is_left[lead]:
            to_a, to_b = (near[marker] | (np.abs(own - own[marker]) <= window) for marker in (a[lead], b[lead]))
            straight = to_a[a] & to_b[b]
            rows = np.flatnonzero(is_left & (straight | (to_a[b] & to_b[a])))
            is_left[rows] = False
            ends = np.where(straight[rows], [first[rows], second[rows]], [second[rows], first[rows]])
            loci.append(Locus(rows, *ends))
    return loci


def _linked(markers: np.ndarray, chroms: np.ndarray, setting: Setting) -> np.ndarray:
    """Which markers are in LD, among those of one chromosome. Those with none count as one more."""
    linked, source = np.zeros((len(markers), len(markers)), bool), setting.source
    sets = [np.flatnonzero(chroms == name) for name in dict.fromkeys(chroms)]

    def work(start: int, stop: int) -> None:
        for members in sets[start:stop]:
            most = _NEARBY_BYTES // 2 // source.coding.row_bytes(source.n_samples)
            parts = [members[a:b] for a, b in spans(0, len(members), most)]
            # Two parts of a large set are taken together, so that every two markers meet.
            for own in map(np.concatenate, itertools.combinations(parts, min(len(parts), 2))):
                linked[np.ix_(own, own)] = _correlations(read_rows(source, markers[own]), setting) ** 2 > LINKED - 1e-4

    setting.backend.spread(work, len(sets), 1)
    return linked


def _correlations(rows: np.ndarray, setting: Setting) -> np.ndarray:
    """Among packed rows, with a missing call at its marker's mean. They are unpacked a few samples at a time."""
    coding, n, width = setting.source.coding, setting.source.n_samples, _UNPACKED_VALUES // len(rows) // 4 * 4

    def pieces() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for start in range(0, n, width):
            codes = coding.unpack(rows[:, coding.row_bytes(start) : coding.row_bytes(start + width)], n - start)
            yield codes, (codes != coding.missing) & setting.analysed[start : start + width]

    sums = sum(np.array([(codes * known).sum(axis=1), np.count_nonzero(known, axis=1)]) for codes, known in pieces())
    means, products = np.divide(*np.asarray(sums)).astype(np.float32)[:, None], np.zeros((len(rows), len(rows)))
    for codes, known in pieces():
        values = codes - means
        values *= known
        products += values @ values.T
    lengths = np.sqrt(products.diagonal())
    return products / lengths / lengths[:, None]


def retest(
    test: type[Statistic], setting: Setting, model: Model, pair: np.ndarray, places: np.ndarray, window: int
) -> Retest:
    """Two markers that both tag one additive locus look epistatic, until a marker that tags it better is fitted.

    For each of the two in turn, the marker near it that adds most to both of them joins the covariates.
    """
    source, given = setting.source, list[int | None]()
    with_pair, with_nearby = model.copy(), model.copy()

    def add(indices: np.ndarray, *models: Model) -> None:
        for column in source.coding.impute(setting.codes(read_rows(source, indices))):
            for grown in models:
                grown.add(grown.project(column[None]))

    add(pair, with_pair)
    for index in pair:
        nearby = Slice.of_markers(setting.backend, source, _nearby(index, places, window, setting))
        filters = Filters(model.n, source.coding.top, 1.0, 0.0)
        is_possible = with_pair.df_resid > 2 and not with_pair.is_perfect
        best = best_marker(Gains.alone(nearby, with_pair, setting.analysed, filters), Comm()) if is_possible else None
        given.append(best[0].index if best else None)
        if best:
            add(np.array([best[0].index]), with_pair, with_nearby)
    fits = test(setting, with_nearby, test.trait(setting, with_nearby, None)[None]).fit(*pair[:, None])
    if not fits.df[0] or given == [None, None]:
        return Retest(given, np.nan, np.nan)
    return Retest(given, fits.stat[0], fits.score[0])


def _nearby(index: int, places: np.ndarray, window: int, setting: Setting) -> np.ndarray:
    """All of the store's markers count, tested or not, or as many of the nearest as are quick to read."""
    if places[index] < 0:
        return np.arange(max(index - _NEAR_IN_FILE, 0), min(index + _NEAR_IN_FILE + 1, len(places)))
    within = np.flatnonzero((places >= places[index] - window) & (places <= places[index] + window))
    most = max(_NEARBY_BYTES // setting.source.coding.row_bytes(setting.source.n_samples), 2 * _NEAR_IN_FILE)
    return np.sort(within[np.argsort(np.abs(places[within] - places[index]), kind="stable")[:most]])
