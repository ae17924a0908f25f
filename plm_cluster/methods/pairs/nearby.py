"""Tests of pairs beside the single markers near them.

Two markers that both tag one additive locus look epistatic, until markers that tag it better are fitted. `places` has a
number for every marker of the store, on one line through all the chromosomes. It is negative for a marker with no
position.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...backends.base import Filters
from ...comm import Comm
from ...engine.gains import Gains
from ...engine.mixed_gains import MixedGains
from ...engine.pairs.setting import PairSetting
from ...engine.pairs.statistic import Statistic
from ...engine.slice import Slice
from ...models.mixed import LEADING
from ...models.search import Winner
from ...models.slope_search import best_marker
from ...stats.least_squares import LinearFit
from ...stats.pair_fits import PairFits
from ...stats.saddlepoint import CHECKED_SCORE, calibrated

REACH = 10_000_000  # base pairs on either side of a marker's stretch, within which the local steps are taken
_STRETCH = 5_000_000  # base pairs of markers that share their local steps
_STRETCH_IN_FILE = 25  # likewise, of markers that have no position
_LINKED = 100_000_000  # base pairs within which two markers may tag one locus together
_NEAR_IN_FILE = 50  # markers on either side of one that has no position
NEARBY_BYTES = 1 << 25


class _StepRule(NamedTuple):
    """For the local steps of one stretch."""

    enter: float  # the largest p
    most_steps: int


_IF_LINKED = _StepRule(0.1, 10)  # these are the pairs that mislead, and several weak markers may be needed to show that
_IF_UNLINKED = _StepRule(0.01, 4)


class LocalSteps:
    """Tests a pair that may be a hit once more, given the markers that forward steps take near each side.

    A locus that no marker tags well is only partly fitted by the main loci, and a product can tag the rest.
    """

    def __init__(self, statistic: Statistic, places: np.ndarray) -> None:
        self._statistic = statistic
        self._setting = statistic.setting
        self._places = places
        # By chance, one pair of a scan gets so far. That is short of Bonferroni's threshold, and of a permuted one.
        self._least_score = max(np.log10(max(statistic.setting.n_pairs, 1)), CHECKED_SCORE)
        self._of_stretch: dict[tuple[int, _StepRule], list[int]] = {}

    def lowered(self, first: np.ndarray, second: np.ndarray, fits: PairFits, scores: np.ndarray) -> np.ndarray:
        """The `scores` of some pairs, or those of their local tests, where these fall well short of their `fits`."""
        rows_by_markers = defaultdict(list)
        for row in np.flatnonzero(scores >= self._least_score):
            places = self._places[[first[row], second[row]]]
            rule = _IF_LINKED if places.min() < 0 or np.ptp(places) <= _LINKED else _IF_UNLINKED
            markers = {*self._steps_near(first[row], rule), *self._steps_near(second[row], rule)}
            if markers:
                rows_by_markers[tuple(sorted(markers))].append(row)
        local_scores = fits.score.copy()
        for given, rows in rows_by_markers.items():
            model = with_markers(self._statistic.null_fit, np.array(given), self._setting)
            local_fits = self._statistic.in_model(model).fit(first[rows], second[rows])
            local_scores[rows] = np.where(local_fits.df, local_fits.score, 0)
        return np.minimum(scores, calibrated(fits.score, fits.score, local_scores))

    def _steps_near(self, index: int, rule: _StepRule) -> list[int]:
        place = int(self._places[index])
        stretch = place // _STRETCH if place >= 0 else -1 - index // _STRETCH_IN_FILE
        if (stretch, rule) not in self._of_stretch:
            if place >= 0:
                indices = _around(
                    stretch * _STRETCH + _STRETCH // 2, REACH + _STRETCH // 2, self._places, self._setting
                )
            else:
                middle = index - index % _STRETCH_IN_FILE + _STRETCH_IN_FILE // 2
                indices = _in_file(middle, _NEAR_IN_FILE + _STRETCH_IN_FILE // 2, self._places)
            self._of_stretch[stretch, rule] = self._steps_among(indices, rule)
        return self._of_stretch[stretch, rule]

    def _steps_among(self, indices: np.ndarray, rule: _StepRule) -> list[int]:
        fit = self._statistic.null_fit
        most = min(rule.most_steps, fit.df_resid // 10)
        markers: list[int] = []
        for winner in _forward_steps(indices, fit, self._setting):
            if winner.neg_log10_p <= -np.log10(rule.enter) or len(markers) == most:
                break
            markers.append(winner.index)
        return markers


class Retests(NamedTuple):
    """Each has an entry for each pair. The test is NaN if no marker is given, or if the pair then has no test."""

    given: list[list[int | None]]  # the best marker near each of the two, if any is left
    stat: np.ndarray
    neg_log10_p: np.ndarray


def retest(statistic: Statistic, first: np.ndarray, second: np.ndarray, places: np.ndarray, window: int) -> Retests:
    """For each of the two in turn, the marker near it that adds most to a fit of both of them joins the covariates."""
    setting = statistic.setting
    given = []
    models = {}  # for testing a pair again, by its number
    for number, pair in enumerate(np.column_stack([first, second])):
        markers = _best_nearby(pair, statistic.null_fit, places, window, setting)
        given.append(markers)
        if indices := [index for index in markers if index is not None]:
            models[number] = with_markers(statistic.null_fit, np.array(indices), setting)

    stat = np.full(len(first), np.nan)
    scores = np.full(len(first), np.nan)
    if retested := list(models):
        fits = statistic.fit_each(list(models.values()), first[retested], second[retested])
        stat[retested] = np.where(fits.df, fits.stat, np.nan)
        scores[retested] = np.where(fits.df, fits.score, np.nan)
    return Retests(given, stat, scores)


def with_markers(fit: LinearFit, indices: np.ndarray, setting: PairSetting) -> LinearFit:
    """A copy of a fit, with the dosages of some markers."""
    distinct, places = np.unique(indices, return_inverse=True)
    fit = fit.copy(room=len(indices) + 1)
    fit.extend(setting.source.coding.impute(setting.codes(setting.rows(distinct)))[places])
    return fit


def _best_nearby(
    pair: np.ndarray, null_fit: LinearFit, places: np.ndarray, window: int, setting: PairSetting
) -> list[int | None]:
    """The best marker near each of a pair's two, if it has one."""
    fit = with_markers(null_fit, pair, setting)
    markers: list[int | None] = []
    for index in pair:
        if markers and markers[0] is not None:  # the second is chosen beside the first
            fit = with_markers(fit, np.array(markers), setting)
        place = places[index]
        nearby = _around(place, window, places, setting) if place >= 0 else _in_file(index, _NEAR_IN_FILE, places)
        best = next(_forward_steps(nearby, fit, setting), None)
        markers.append(best.index if best else None)
    return markers


def _forward_steps(indices: np.ndarray, fit: LinearFit, setting: PairSetting) -> Iterator[Winner]:
    """The markers that add most to a fit in turn, while there is room for one. No filter applies."""
    fit = fit.copy(room=_IF_LINKED.most_steps)
    markers = Slice.of_markers(setting.backend, setting.source, indices)
    no_filters = Filters(fit.n, setting.source.coding.top, 1.0, 0.0)
    gains = (MixedGains if fit.covariance else Gains).alone(markers, fit, setting.analysed, no_filters)
    if isinstance(gains, MixedGains):
        gains.squares.ask_for_all(LEADING)
    while fit.df_resid > 2 and not fit.is_perfect and (best := best_marker(gains, Comm())):
        yield best.winner
        gains.project_out(best.column)
        fit.add(best.column)


def _around(place: int, window: int, places: np.ndarray, setting: PairSetting) -> np.ndarray:
    """The store's markers near a place, tested or not, or as many of the nearest as are quick to read."""
    within = np.flatnonzero((places >= max(place - window, 0)) & (places <= place + window))
    most = max(NEARBY_BYTES // setting.source.coding.row_bytes(setting.source.n_samples), 2 * _NEAR_IN_FILE)
    nearest = np.argsort(np.abs(places[within] - place), kind="stable")[:most]
    return np.sort(within[nearest])


def _in_file(index: int, n_either_way: int, places: np.ndarray) -> np.ndarray:
    return np.arange(max(index - n_either_way, 0), min(index + n_either_way + 1, len(places)))
