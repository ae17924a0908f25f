"""A scan of markers with several columns. Their df differ, so a p is held as the chi-square of 1 df that has it."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from ..engine.stretches import Named, in_stretches
from ..engine.teams import Task
from ..engine.term_gains import TermGains
from ..stats.distributions import f_neg_log10_p, f_of_scores
from ..stats.marker_terms import SLOPE, SLOPE_SE, Dominance
from ..stats.term_fits import TermFits
from .calibration import BestOfEach
from .design import Design
from .scan_tests import ScanTests, TestedSlice, residuals_of
from .term_tests import Reported, TermTests

_JOINT = "neg_log10_p_joint"


class TermScanTests(ScanTests):
    """`classes` are as `Refitter` takes them. Permutations that `are_drawn` keep their p."""

    df = math.inf

    def __init__(self, gains: TermGains, classes: Sequence[np.ndarray] | None, are_drawn: bool) -> None:
        self.member = gains.member
        self.is_calibrated = classes is not None
        self._gains = gains
        self._classes = classes
        self._are_drawn = are_drawn
        self._left_out: tuple[np.ndarray, np.ndarray] | None = None

    def residuals(self, designs: Sequence[Design]) -> np.ndarray:
        return residuals_of(self._gains.fit, designs)

    def prepare(self, may_estimate: bool) -> Task[None]:
        if not may_estimate:
            self._gains.n_leading = None
        yield

    def tested(
        self, residuals: np.ndarray, least: np.ndarray, is_outlined: np.ndarray, first: int, stride: int
    ) -> Callable[[], Iterator[TestedSlice]]:
        def outcome() -> Iterator[TestedSlice]:
            for tests, least_f in zip(TermTests.of_each(self._gains, residuals, self._classes), least, strict=True):
                self._left_out = self._left_out or tests.left_out()
                most_p = 10 ** -f_neg_log10_p(least_f, 1, self.df)
                found = tests.reported(most_p, slice(first, None, stride), self._columns)
                yield self._finished(tests, found, first, stride)

        return outcome

    def permutable(self, residual: np.ndarray) -> BestOfEach:
        return partial(best_of_each, self._gains, None if self._are_drawn else self._classes)

    def left_out(self) -> tuple[np.ndarray, np.ndarray]:
        assert self._left_out
        return self._left_out

    def _finished(self, tests: TermTests, found: Reported, first: int, stride: int) -> TestedSlice:
        backend = self.member.markers.backend
        positions = found.positions
        all_means = backend.to_host(self.member.state.mean)

        def of_part(part: slice) -> Named:
            f = f_of_scores(found.nominal[part], self.df)
            return {"f": f, "mean": all_means[positions[part]], "is_sampled": positions[part] % stride == first}

        f, means, is_sampled = in_stretches(backend, of_part, len(positions)).values()
        f_of_p = f.copy()
        is_changed = found.calibrated != found.nominal
        f_of_p[is_changed] = f_of_scores(found.calibrated[is_changed], self.df)
        more = found.more
        if _JOINT in more and self.is_calibrated:
            more[_JOINT] = tests.calibrated(positions, more[_JOINT], is_joint=True)
        beta = more.pop("beta")
        se = more.pop("se")
        return TestedSlice(positions, means, beta, se, f, f_of_p, found.is_exact, f_of_p[is_sampled], more)

    def _columns(self, fits: TermFits) -> Named:
        is_dominance = isinstance(self._gains.terms, Dominance)
        columns = _dominance_columns(fits) if is_dominance else self._interaction_columns(fits)
        return columns | {"F": fits.tested.f, "df": fits.tested.df}

    def _interaction_columns(self, fits: TermFits) -> Named:
        """With two levels, the marker's own effect is the second slope less the first. The joint p is still nominal."""
        names = self._gains.terms.names
        beta = se = np.full(len(fits.tested.df), np.nan)
        if len(names) == 2:
            beta, se = fits.effect(np.array([-1.0, 1.0]))
        columns = {"beta": beta, "se": se, "F_joint": fits.joint.f, _JOINT: fits.joint.scores()}
        if self.is_calibrated:
            columns[_JOINT + "_nominal"] = columns[_JOINT]
        for name, weights in zip(names, np.eye(len(names)), strict=True):
            columns[SLOPE + name], columns[SLOPE_SE + name] = fits.effect(weights)
        return columns


def _dominance_columns(fits: TermFits) -> Named:
    beta, se = fits.effect(np.array([1.0, 0.0]))
    beta_dominance, se_dominance = fits.effect(np.array([0.0, 1.0]))
    return {"beta": beta, "se": se, "beta_dominance": beta_dominance, "se_dominance": se_dominance}


def best_of_each(
    gains: TermGains, classes: Sequence[np.ndarray] | None, residuals: np.ndarray
) -> Callable[[], np.ndarray]:
    """As `Scores.best_of_each`. The function makes the passes."""
    return lambda: np.array([tests.best_score() for tests in TermTests.of_each(gains, residuals, classes)])
