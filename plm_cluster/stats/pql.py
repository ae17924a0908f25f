"""The genetic effect of a logistic mixed model, by penalised quasi-likelihood, as in GMMAT and SAIGE.

Near its estimate the model is a linear one with the covariance V = W⁻¹ + τK. Let S multiply a row by √W and then take
out the fixed effects. With the weighted kinship S K S',

    P = S'(I + τ S K S')⁻¹ S,

and a column x has the score x'(y - μ) with the variance x'Px. REML for that linear model asks for the τ at which
u'K u = tr(P K), where u is y - μ.

All of this runs on the root, within the kinship's `led`, unless it says otherwise.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import NamedTuple, TypeVar

import numpy as np

from .algebra import Algebra, Array, copy_of
from .irls import LogOdds, WorkingModel, maximised
from .iterated_covariance import IteratedCovariance
from .krylov import Lanczos, inverse_root
from .leading import TRACE, Leading, Products, eigenvalue_bound, random_signs, rest_resolvents
from .probed_reml import n_probes

T = TypeVar("T")
LATENT_VARIANCE = np.pi**2 / 3  # of the logistic distribution, which is the residual on the scale of the log odds
MOST_HERITABILITY = 0.95
_FIRST_HERITABILITY = 0.2
_WIDENING = 3  # of τ, until the estimate is bracketed
_RATIO_TOLERANCE = 1e-8
_STEP_TOLERANCE = 1e-5  # of Newton's steps, each of which corrects the one before
_TOLERANCE = 1e-9
_ROOT_TOLERANCE = 1e-3  # for traits that are only drawn at random
_PROBE_TOLERANCE = 1e-5  # a probe's quadrature has the square of this as its error


class Approximation(NamedTuple):
    """x'Px is near rest_share s₀ - Σ shrink (x'column)², where s₀ is what it would be with no genetic effect.

    The columns come from the leading eigenvectors, and `rest_share` is what the others leave of a usual marker.
    """

    rest_share: float
    columns: np.ndarray  # (vectors, n)
    shrinks: np.ndarray
    most_overstated: float  # how many times too high that may be


class WeightedKinship:
    """S K S', as `Products`. Its rows are whitened ones, from which the fixed effects are taken out."""

    def __init__(self, kinship: Products, working: WorkingModel) -> None:
        self.algebra: Algebra = kinship.algebra
        self.n = kinship.n
        self.width = kinship.width
        self.roots = self.algebra.to_backend(working.roots[None])
        self.vectors = self.algebra.to_backend(working.directions * working.roots)
        self._kinship = kinship

    def led(self, work: Callable[[], T]) -> T:
        return self._kinship.led(work)

    def times(self, rows: Array, is_rough: bool = False) -> Array:
        weighted = copy_of(self.algebra, rows)
        self.centre(weighted)
        self.algebra.multiply(weighted, self.roots)
        return self.whitened(self._kinship.times(weighted, is_rough))

    def centred_markers(self, indices: np.ndarray) -> Array:
        return self.whitened(self._kinship.centred_markers(indices))

    def centre(self, rows: Array) -> None:
        self.algebra.subtract(rows, self.algebra.products(rows, self.vectors), self.vectors)

    def whitened(self, rows: Array) -> Array:
        """S x for each row x, in place."""
        self.algebra.multiply(rows, self.roots)
        self.centre(rows)
        return rows


class WorkingCovariance:
    """B = I + τ S K S', for a kinship that is known only by its products. Rows are in the kinship's memory."""

    def __init__(self, effect: "GeneticEffect", working: WorkingModel) -> None:
        self.effect = effect
        self.kinship = WeightedKinship(effect.kinship, working)
        self.leading = cache(partial(_weighted_leading, effect, self.kinship))
        self._iterated = IteratedCovariance(self.kinship, self.leading, effect.ratio)

    def solved(self, rows: Array, tolerance: float = _TOLERANCE) -> Array:
        """B⁻¹x for a few rows x."""
        return self._iterated.solved(rows, tolerance)

    def inverse_times(self, rows: Array) -> Array:
        """Likewise, for a batch that is one of many."""
        return self.solved(rows)

    def forms(self, rows: Array) -> np.ndarray:
        """x'B⁻¹x for each of a batch of rows."""
        return self._iterated.forms(rows, lambda lower, _: np.ones(len(lower), bool))

    def variances(self, columns: np.ndarray) -> np.ndarray:
        """x'Px for a few columns on the host, which have not been whitened."""
        algebra = self.kinship.algebra
        rows = self.kinship.whitened(algebra.to_backend(columns.copy()))
        return algebra.to_host(algebra.paired_products(rows, self.solved(rows)))

    def approximation(self) -> Approximation:
        """A marker's squares along an eigenvector are, on average, in proportion to its eigenvalue."""
        algebra = self.kinship.algebra
        ratio = self.effect.ratio
        values, vectors, _ = self.leading()
        resolvents = rest_resolvents(self.kinship, values, vectors)
        nodes = np.concatenate([resolvent.nodes for resolvent in resolvents])
        squares = np.concatenate([resolvent.weights[-1] for resolvent in resolvents]) * nodes + 1e-300
        rest_share = float(np.average(1 / (1 + ratio * nodes), weights=squares))
        shrinks = rest_share - 1 / (1 / rest_share + ratio * values)
        columns = algebra.to_host(vectors) * algebra.to_host(self.kinship.roots)
        return Approximation(rest_share, columns, shrinks, rest_share * (1 + ratio * eigenvalue_bound(resolvents)))

    def inverse_root_times(self, rows: Array) -> Array:
        """B^(-1/2) x for each of a batch of rows, which are overwritten."""
        algebra = self.kinship.algebra
        ratio = self.effect.ratio

        def times(some: Array) -> Array:
            product = self.kinship.times(some)
            algebra.blend(product, ratio, some, 1.0)
            return product

        return inverse_root(times, algebra, rows, ratio * self._largest_eigenvalue, _ROOT_TOLERANCE)

    @cached_property
    def _largest_eigenvalue(self) -> float:
        values, vectors, _ = self.leading()
        return values.max(initial=0) + eigenvalue_bound(rest_resolvents(self.kinship, values, vectors))

    def trace(self) -> float:
        """tr(P K), as the mean of z'B⁻¹S K S'z over some probes z."""
        kinship = self.kinship
        signs = random_signs(TRACE, range(n_probes(kinship.n)), kinship.n)
        run = Lanczos(kinship.times, kinship.algebra, kinship.algebra.to_backend(signs), kinship.centre)
        run.converge(self.effect.ratio, _PROBE_TOLERANCE)
        forms = [weights[-1] @ (nodes / (1 + self.effect.ratio * nodes)) for nodes, weights in run.resolvents()]
        return float(np.mean(forms))


class FactoredCovariance(WorkingCovariance):
    """For a kinship whose matrix is at hand. Any rank may use it alone."""

    def inverse_times(self, rows: Array) -> Array:
        return self.kinship.algebra.matrix_product(rows, self._inverse)

    def forms(self, rows: Array) -> np.ndarray:
        algebra = self.kinship.algebra
        return algebra.to_host(algebra.paired_products(rows, self.inverse_times(rows)))

    def trace(self) -> float:
        algebra = self.kinship.algebra
        if not self.effect.ratio:
            return algebra.trace(self._weighted_matrix())
        return (self.kinship.n - algebra.trace(self._inverse)) / self.effect.ratio

    @cached_property
    def _inverse(self) -> Array:
        algebra = self.kinship.algebra
        matrix = self._weighted_matrix()
        algebra.blend(matrix, self.effect.ratio, matrix, 0.0)
        return algebra.inverse_with_identity(matrix)[0]

    def _weighted_matrix(self) -> Array:
        """With A = √W K √W and the fixed effects' vectors Q, it is A Π - Q'(Q A Π), where Π = I - Q'Q."""
        assert self.effect.matrix
        kinship = self.kinship
        algebra = kinship.algebra
        matrix = copy_of(algebra, self.effect.matrix())
        algebra.blend(matrix, algebra.to_host(kinship.roots)[0], matrix, 0.0)
        kinship.whitened(matrix)
        turned = algebra.to_backend(algebra.to_host(kinship.vectors).T.copy())
        algebra.subtract(matrix, turned, algebra.matrix_product(kinship.vectors, matrix))
        return matrix


def _weighted_leading(effect: "GeneticEffect", kinship: WeightedKinship) -> Leading:
    """The part of S K S' that K's leading eigenvectors make."""
    return effect.leading().mapped(kinship.algebra, kinship.whitened, most_stretch=0.25)


@dataclass(frozen=True)
class GeneticEffect:
    """b, with the covariance τK. The functions give K's leading eigenvectors and, if it is factored, its matrix."""

    kinship: Products
    leading: Callable[[], Leading]
    matrix: Callable[[], Array] | None
    mean_diagonal: float
    ratio: float = 0.0  # τ

    @property
    def heritability(self) -> float:
        """On the scale of the log odds."""
        genetic = self.ratio * self.mean_diagonal
        return genetic / (genetic + LATENT_VARIANCE)

    def covariance(self, working: WorkingModel) -> WorkingCovariance:
        return (FactoredCovariance if self.matrix else WorkingCovariance)(self, working)

    def times(self, rows: np.ndarray) -> np.ndarray:
        """K x for each row x, on the host."""
        algebra = self.kinship.algebra
        return algebra.to_host(self.kinship.times(algebra.to_backend(rows.copy())))

    def fitted(self, start: WorkingModel) -> WorkingModel:
        """The model at this τ, from a start whose u is 0 or that of the same fixed effects."""
        return maximised(start, self._step) if self.ratio else start

    def by_reml(self, independent: WorkingModel) -> tuple[float, LogOdds]:
        """The estimate of τ and the log odds there, from the model's estimate with no such effect."""
        fits = {0.0: independent.log_odds}

        @cache
        def excess(ratio: float) -> float:
            """ln(u'K u / tr(P K)), which is positive while τ is too small."""
            effect = replace(self, ratio=ratio)
            nearest = min(fits, key=lambda other: abs(other - ratio))
            start = fits[nearest]
            if ratio:
                start = start._replace(pulls=start.pulls * (nearest / ratio))
            working = effect.fitted(independent.at(start))
            fits[ratio] = working.log_odds
            squares = float(self.times(working.residual[None])[0] @ working.residual)
            trace = effect.covariance(working).trace()
            least = _TOLERANCE * self.mean_diagonal * working.weights.sum()  # the fixed effects may leave nothing of K
            return float(np.log(max(squares, least) / max(trace, 2 * least)))

        most = self._ratio_at(MOST_HERITABILITY)
        low = 0.0
        high = self._ratio_at(_FIRST_HERITABILITY) if excess(0.0) > 0 else 0.0
        while low < high and excess(high) > 0:
            low = high
            high = min(_WIDENING * high, most)
        ratio = _root(excess, low, high, least_step=1e-12 * most) if low < high else high
        excess(ratio)
        return ratio, fits[ratio]

    def _ratio_at(self, heritability: float) -> float:
        return LATENT_VARIANCE * heritability / (1 - heritability) / self.mean_diagonal

    def _step(self, working: WorkingModel) -> tuple[np.ndarray, np.ndarray]:
        """Newton's step changes u by P W⁻¹(y - μ - u), and b by τK times that."""
        covariance = self.covariance(working)
        algebra = self.kinship.algebra
        shortfall = algebra.to_backend(((working.residual - working.log_odds.pulls) / working.roots)[None])
        covariance.kinship.centre(shortfall)
        of_pulls = algebra.to_host(covariance.solved(shortfall, _STEP_TOLERANCE)) * working.roots
        return self.ratio * self.times(of_pulls)[0], of_pulls[0]


def _root(function: Callable[[float], float], low: float, high: float, least_step: float) -> float:
    """SciPy leaves its function in a cycle of references. This one holds the kinship, and so goes as an argument."""
    from scipy import optimize  # which is slow to import

    return optimize.brentq(lambda x, at: at(x), low, high, args=(function,), xtol=least_step, rtol=_RATIO_TOLERANCE)
