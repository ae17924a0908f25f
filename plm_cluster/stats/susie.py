"""Fine-mapping by the sum of single effects (SuSiE; Wang, Sarkar, Carbonetto and Stephens 2020).

The trait is y = X (b_1 + ... + b_L) + e. Each effect b_l is zero but at one marker, any of which is as likely as
another, and there it is normal with a variance of its own. Each effect is fitted in turn to what the others leave,
until the lower bound on the evidence stops rising. Only X'X b, X'y and y'y are needed, so covariates and a kinship are
taken out of those sums beforehand.

In the shapes below, m is the number of markers.
"""

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .. import stopping
from .prior_variance import best_factors

N_EFFECTS = 10
_COVERAGE = 0.95
_LEAST_PURITY = 0.5  # the least |r| between two markers of a set
_TOLERANCE = 1e-7  # the rise in the bound at which the fit has converged
_MOST_ROUNDS = 200
_MOST_COMPARED = 100  # markers of a set, for its purity
_LEAST_EVIDENCE = 1.0  # the natural log of an effect's Bayes factor
_LEAST_FOR_LATER_SET = math.log(100)
_LEAST_LEFT = 1e-7  # of y'y, for the errors
_TIE = 1e-7

Steps = Generator[np.ndarray, np.ndarray, None]  # it yields each b, of the shape (m,), and is sent X'X b


class Sums(NamedTuple):
    """Of markers that have been scaled to a variance of 1."""

    squares: np.ndarray  # (m,): the diagonal of X'X
    with_trait: np.ndarray  # (m,): X'y
    trait_squares: float  # y'y
    n: float  # the samples that y'y counts; infinite if the errors' variance is known, and is then `trait_squares`


@dataclass(frozen=True)
class SingleEffect:
    """The posterior of one effect."""

    prior_variance: float
    log_bayes_factor: float
    chances: np.ndarray  # (m,): that it is at each marker
    means: np.ndarray  # (m,): E b
    mean_squares: np.ndarray  # (m,): E b²
    divergence: float  # Kullback and Leibler's, from the prior


class CredibleSet(NamedTuple):
    markers: np.ndarray  # their places among the m, the likeliest first
    coverage: float
    purity: float
    log_bayes_factor: float


def single_effect(
    sums: np.ndarray, squares: np.ndarray, variance: float, earlier: SingleEffect | None
) -> SingleEffect | None:
    """For x'r and x'x of each marker, and the errors' variance. None if the evidence is best with no effect at all."""
    estimates = sums / squares
    s2 = variance / squares
    z2 = estimates**2 / s2
    factors = best_factors(z2, s2, earlier.prior_variance if earlier else 0.0)
    if factors is None:
        return None
    log_bayes_factor = factors.log_mean()
    chances = factors.weights / factors.weights.sum()
    shrunk = factors.shrinkage * estimates
    means = chances * shrunk
    mean_squares = chances * (factors.shrinkage * s2 + shrunk**2)
    expected_log_ratio = (2 * means @ sums - squares @ mean_squares) / (2 * variance)
    divergence = float(expected_log_ratio - log_bayes_factor)
    return SingleEffect(factors.prior_variance, log_bayes_factor, chances, means, mean_squares, divergence)


class Susie:
    """The fit, which its `steps` make. It is a local optimum, from a start with no effects."""

    def __init__(self, sums: Sums) -> None:
        self._sums = sums
        self._effects: list[SingleEffect | None] = [None] * N_EFFECTS
        self._explained = np.zeros((N_EFFECTS, len(sums.squares)))  # X'X E b, for each effect
        self._knows_variance = math.isinf(sums.n)
        self.variance = sums.trait_squares if self._knows_variance else sums.trait_squares / (sums.n - 1)

    def steps(self) -> Steps:
        """The caller does the multiplying, and so can do it for many fits together."""
        sums = self._sums
        bound = -math.inf
        for _ in range(_MOST_ROUNDS):
            stopping.check()
            yield from self._refit_each()
            earlier = bound
            gain = self._expected_gain()
            bound = self._bound(gain)
            if bound - earlier < _TOLERANCE:
                break
            if not self._knows_variance:
                self.variance = max(sums.trait_squares - gain, _LEAST_LEFT * sums.trait_squares) / sums.n

    @property
    def effects(self) -> list[SingleEffect]:
        return [effect for effect in self._effects if effect]

    def inclusion_probabilities(self, counts_all: bool) -> np.ndarray:
        """Each marker's chance of having any of the effects: of all of them, or of those that have any evidence.

        A spare effect is spread evenly, so nine of them give each of 50 markers a chance of a sixth.
        """
        absent = np.ones(len(self._sums.squares))
        for effect in self.effects:
            if counts_all or effect.log_bayes_factor >= _LEAST_EVIDENCE:
                absent *= 1 - effect.chances
        return 1 - absent

    def credible_sets(self, correlations: Callable[[np.ndarray], np.ndarray], takes_all: bool) -> list[CredibleSet]:
        """The strongest first. An effect gives none if its likely markers are not in LD, since it then points nowhere.

        Markers that tie with a set's last are in it too. `correlations` gives the matrix of some markers. Unless it
        `takes_all`, a set after the first needs strong evidence: the run's threshold vouches for only one effect.
        """
        sets: dict[frozenset[int], CredibleSet] = {}
        for effect in sorted(self.effects, key=lambda effect: -effect.log_bayes_factor):
            if sets and not takes_all and effect.log_bayes_factor < _LEAST_FOR_LATER_SET:
                break
            chances = effect.chances
            falling = np.sort(chances)[::-1]
            least = falling[np.searchsorted(falling.cumsum(), _COVERAGE)]
            members = np.flatnonzero(chances >= least * (1 - _TIE))
            compared = members[:: math.ceil(len(members) / _MOST_COMPARED)]
            purity = min(float(np.abs(correlations(compared)).min()), 1.0)
            if purity >= _LEAST_PURITY:
                ranked = members[np.argsort(-chances[members].astype(np.float32), kind="stable")]
                found = CredibleSet(ranked, float(chances[members].sum()), purity, effect.log_bayes_factor)
                sets.setdefault(frozenset(members.tolist()), found)
        return list(sets.values())

    def _refit_each(self) -> Steps:
        sums = self._sums
        is_nothing_left = False
        for number, effect in enumerate(self._effects):
            if effect is None and is_nothing_left:  # it would meet the same residual as the last
                continue
            self._explained[number] = 0
            with_residual = sums.with_trait - self._explained.sum(axis=0)
            refitted = single_effect(with_residual, sums.squares, self.variance, effect)
            self._effects[number] = refitted
            is_nothing_left = refitted is None
            if refitted:
                self._explained[number] = yield refitted.means

    def _expected_gain(self) -> float:
        """y'y - E |y - X b|²."""
        sums = self._sums
        all_explained = self._explained.sum(axis=0)
        gain = 0.0
        for effect, explained in zip(self._effects, self._explained, strict=True):
            if effect:
                of_others = all_explained - explained
                gain += effect.means @ (2 * sums.with_trait - of_others) - sums.squares @ effect.mean_squares
        return float(gain)

    def _bound(self, expected_gain: float) -> float:
        """On the log of the evidence. With a known variance, a constant is left out."""
        sums = self._sums
        bound = expected_gain / (2 * self.variance) - sum(effect.divergence for effect in self.effects)
        if self._knows_variance:
            return bound
        return bound - (sums.n * math.log(2 * math.pi * self.variance) + sums.trait_squares / self.variance) / 2
