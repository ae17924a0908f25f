"""Tests of pairs beside the single markers near them.

Two markers that both tag one additive locus look epistatic, until markers that tag it better are fitted. The product of
two linked markers also tags a locus's dominance. `places` has a number for every marker of the store, on one line
through all the chromosomes. It is negative for a marker with no position.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...backends.base import Filters
from ...comm import Comm
from ...engine.gains import Gains
from ...engine.mixed_gains import MixedGains
from ...engine.pairs.setting import PairSetting
from ...engine.pairs.statistic import Statistic
from ...engine.reader import RowSource, read_codes
from ...engine.slice import Slice
from ...models.mixed import LEADING
from ...models.search import Winner
from ...models.slope_search import best_marker
from ...stats.least_squares import LinearFit
from ...stats.pair_fits import PairFits
from ...stats.saddlepoint import CHECKED_SCORE, calibrated
from .missing_calls import scores_if_called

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
    fits_dominance: bool  # if so, as many steps again are taken among the markers' heterozygosities


# Linked pairs are the ones that mislead, and several weak markers may be needed to show that.
_IF_LINKED = _StepRule(0.1, 10, fits_dominance=True)
_IF_UNLINKED = _StepRule(0.01, 4, fits_dominance=False)


class _LocalTerms(NamedTuple):
    """Markers by their places in the store."""

    additive: frozenset[int]
    dominant: frozenset[int]


class _Heterozygosities:
    """Genotypes read as their distance from the nearer homozygote."""

    def __init__(self, source: RowSource) -> None:
        self.coding = source.coding
        self.n_samples = source.n_samples
        self._source = source

    def read(self, indices: np.ndarray, out: np.ndarray) -> None:
        coding = self.coding
        codes = read_codes(self._source, indices)
        folded = np.where(codes == coding.missing, codes, np.minimum(codes, coding.top - codes))
        packed = coding.pack(folded)
        out[:, : packed.shape[1]] = packed


class LocalSteps:
    """Tests a pair that may be a hit once more, given the markers that forward steps take near each side.

    A locus that no marker tags well is only partly fitted by the main loci, and a product can tag the rest. Missing
    calls hide a part of a locus too, and have a test of their own.
    """

    def __init__(self, statistic: Statistic, places: np.ndarray) -> None:
        setting = statistic.setting
        # By chance, one pair of a scan gets so far. That is short of Bonferroni's threshold, and of a permuted one.
        self.least_score = max(np.log10(max(setting.n_pairs, 1)), CHECKED_SCORE)
        self._statistic = statistic
        self._setting = setting
        self._of_heterozygotes = replace(setting, source=_Heterozygosities(setting.source), loaded=None)
        self._places = places
        self._of_stretch: dict[tuple[int, _StepRule], _LocalTerms] = {}

    def stretches(self, indices: np.ndarray) -> np.ndarray:
        """A number for each marker's stretch, which is negative if the marker has no position."""
        places = self._places[indices]
        return np.where(places >= 0, places // _STRETCH, -1 - indices // _STRETCH_IN_FILE)

    def lowered(self, first: np.ndarray, second: np.ndarray, fits: PairFits, scores: np.ndarray) -> np.ndarray:
        """The `scores` of some pairs, or those of their local tests, where these fall well short of their `fits`."""
        rows_by_terms = defaultdict(list)
        checked = np.flatnonzero(scores >= self.least_score)
        for row in checked:
            terms = self._terms_near(np.array([first[row], second[row]]))
            if terms.additive or terms.dominant:
                rows_by_terms[terms].append(row)
        local_scores = fits.score.copy()
        for terms, rows in rows_by_terms.items():
            model = with_markers(self._statistic.null_fit, sorted(terms.additive), self._setting)
            model = with_markers(model, sorted(terms.dominant), self._of_heterozygotes)
            local_fits = self._statistic.fit_in(model, first[rows], second[rows])
            local_scores[rows] = np.where(local_fits.df, local_fits.score, 0)
        scores = np.minimum(scores, calibrated(fits.score, fits.score, local_scores))

        checked = checked[scores[checked] >= self.least_score]
        if_called = scores_if_called(self._statistic, first[checked], second[checked], fits.take(checked))
        scores[checked] = np.minimum(scores[checked], if_called)
        return scores

    def _terms_near(self, pair: np.ndarray) -> _LocalTerms:
        places = self._places[pair]
        rule = _IF_LINKED if places.min() < 0 or np.ptp(places) <= _LINKED else _IF_UNLINKED
        one, other = (self._steps_in(stretch, rule) for stretch in self.stretches(pair).tolist())
        return _LocalTerms(one.additive | other.additive, one.dominant | other.dominant)

    def _steps_in(self, stretch: int, rule: _StepRule) -> _LocalTerms:
        if (stretch, rule) not in self._of_stretch:
            indices = self._markers_around(stretch)
            fit = self._statistic.null_fit
            additive = _steps_among(indices, rule, fit, self._setting)
            dominant = []
            if rule.fits_dominance:
                fit = with_markers(fit, additive, self._setting)
                dominant = _steps_among(indices, rule, fit, self._of_heterozygotes)
            self._of_stretch[stretch, rule] = _LocalTerms(frozenset(additive), frozenset(dominant))
        return self._of_stretch[stretch, rule]

    def _markers_around(self, stretch: int) -> np.ndarray:
        if stretch >= 0:
            return _around(stretch * _STRETCH + _STRETCH // 2, REACH + _STRETCH // 2, self._places, self._setting)
        middle = (-1 - stretch) * _STRETCH_IN_FILE + _STRETCH_IN_FILE // 2
        return _in_file(middle, _NEAR_IN_FILE + _STRETCH_IN_FILE // 2, self._places)


def _steps_among(indices: np.ndarray, rule: _StepRule, fit: LinearFit, setting: PairSetting) -> list[int]:
    most = min(rule.most_steps, fit.df_resid // 10)
    markers: list[int] = []
    for winner in _forward_steps(indices, fit, setting):
        if winner.neg_log10_p <= -np.log10(rule.enter) or len(markers) == most:
            break
        markers.append(winner.index)
    return markers


class Retests(NamedTuple):
    """Each has an entry for each pair. The test is NaN if no marker is given, or if the pair then has no test."""

    given: list[list[int | None]]  # the best marker near each of the two, if any is left
    stat: np.ndarray
    neg_log10_p: np.ndarray  # calibrated, if the setting is


def retest(statistic: Statistic, first: np.ndarray, second: np.ndarray, places: np.ndarray, window: int) -> Retests:
    """For each of the two in turn, the marker near it that adds most to a fit of both of them joins the covariates."""
    setting = statistic.setting
    given = []
    models = {}  # for testing a pair again, by its number
    for number, pair in enumerate(np.column_stack([first, second])):
        markers = _best_nearby(pair, statistic.null_fit, places, window, setting)
        given.append(markers)
        if indices := [index for index in markers if index is not None]:
            models[number] = with_markers(statistic.null_fit, indices, setting)

    stat = np.full(len(first), np.nan)
    scores = np.full(len(first), np.nan)
    if retested := list(models):
        in_models = list(models.values()), first[retested], second[retested]
        fits = statistic.fit_each(*in_models)
        stat[retested] = np.where(fits.df, statistic.shown_stats(*in_models, fits), np.nan)
        scores[retested] = np.where(fits.df, fits.score, np.nan)
        for place in np.flatnonzero(setting.calibrates & (fits.df > 0) & (fits.score > CHECKED_SCORE)):
            row = [retested[place]]
            in_model = statistic.in_model(models[retested[place]])
            scores[row] = in_model.calibrated(first[row], second[row], fits.take(np.array([place])))
    return Retests(given, stat, scores)


def with_markers(fit: LinearFit, indices: Sequence[int], setting: PairSetting) -> LinearFit:
    """A fit with the dosages of some markers. It is a copy, unless there are none."""
    if not indices:
        return fit
    distinct, places = np.unique(indices, return_inverse=True)
    fit = fit.copy(room=len(indices) + 1)
    fit.extend(setting.source.coding.impute(setting.codes(setting.rows(distinct)))[places])
    return fit


def _best_nearby(
    pair: np.ndarray, null_fit: LinearFit, places: np.ndarray, window: int, setting: PairSetting
) -> list[int | None]:
    """The best marker near each of a pair's two, if it has one."""
    fit = with_markers(null_fit, pair.tolist(), setting)
    markers: list[int | None] = []
    for index in pair:
        if markers and markers[0] is not None:  # the second is chosen beside the first
            fit = with_markers(fit, [markers[0]], setting)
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
