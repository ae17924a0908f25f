"""The linear test: the product term of y ~ model + a + b + ab, with each missing call at its marker's mean.

The screen bounds F from rounded sums. It shifts each marker so that its usual value is 0, and scales it and the
residual r to a length of 1. Neither changes the test of z = ab. The sums give the slopes alpha and beta of z on a and
b, given the model's basis. Let w = z - alpha a - beta b, and S = |z| + |alpha| + |beta|. Even if the slopes are
inexact, w has the same test as z. `Recipe.errors` gives the three errors below.

- A moment xy is off by at most η |x| |y|. For calls the moments come from counts, and η is only that of float32.
- The coordinates of z in the basis are off by a length of at most s.
- So what a or b still has in common with w is at most d = ηS + s.
- The squares of w, given the rest, are at least the computed ones less ηS² + s (2S + s) + κd², where κ bounds how
  nearly a and b are collinear.
- The sum of w with r is off by at most ε |z| + d (|the slope of r on a| + |the slope of r on b|). In half precision ε
  is about 1.6e-3, for two roundings to 11 bits and a truncation at each of 5,000 additions.

A pair is refitted if the largest F within those bounds reaches the cut, if ηκ > 1/3, or if it might be aliased.
"""

import itertools

import numpy as np

from ...backends.tiles import LEVELS, SLOT_STEP, Coarse, Plane, PlaneKind, Product, Recipe, Screen, Side, Slots, Tiles
from ...engine.pairs.columns import PairColumns
from ...engine.pairs.setting import PairSetting
from ...engine.pairs.statistic import Judged, Refits, Traces, outcomes_of
from ...genotypes import Coding
from ...stats.least_squares import ALIASED, LinearFit
from ...stats.pair_fits import PairFits
from ...stats.robust_pairs import Terms
from .residuals import OnResiduals

_SURELY_ALIASED = 1e-11  # a marker that keeps less of its squares than this is no term, whatever the rounding
_ROUNDING = 2e-15  # of a float64 sum of products
_LARGEST_FACTOR = LEVELS // 2  # of a trait, so that two copies times the factor fit in a byte
_MOST_TRAIT_ERROR = 2.5e-3  # that factors may leave; half precision leaves up to 2e-3
_OTHER_CLASSES = np.array([[1, 2, 0], [2, 0, 1]])  # the copies in classes 1 and 2, by those in the commonest class
_VALUE = Plane(PlaneKind.VALUE)
_SQUARE = Plane(PlaneKind.SQUARE)


class Linear(OnResiduals):
    """Let a and b be two markers' centred dosages, z their product, and r the trait's residual. A star marks what
    is left of a vector once the model, a and b are taken out of it. Then

        gain = (z*·r*)² / (z*·z*)        F = gain / ((r*·r* - gain) / df_resid), with 1 df.

    All of that follows from sums over the samples: of ab, a²b, ab² and a²b², and of z with r and with each vector of
    the model's basis. `residuals` is traits x samples, and the screen's weights are (traits + vectors) x slots.
    """

    most_traits = 32
    imputes = True
    has_robust_tests = True
    approximate_candidates = 12
    dfs = range(1, 2)

    def __init__(self, setting: PairSetting, null_fit: LinearFit, residuals: np.ndarray) -> None:
        super().__init__(setting, null_fit, residuals)
        self._screened_fit = screened_fit = setting.screened_fit(null_fit)
        self.most_df_resid = screened_fit.df_resid - 1
        coding = setting.source.coding
        is_calls = coding.bits == 2
        slots = self.slots(screened_fit.groups)
        weights = self.in_slots(np.vstack([self.unit_traits, screened_fit.vectors]), slots)
        n_traits = len(residuals)
        n_weights = len(weights)

        # Visitor plane k is a times weight k. After those come a itself and a², where they are needed.
        visitor_planes = [Plane(PlaneKind.VALUE, weight) for weight in range(n_weights)]
        owned_planes = [_VALUE]
        all_slots = range(slots.edges[-1])
        with_weights = [Product(range(n_weights), 0, all_slots)]
        in_groups: list[Product] = []
        moments: list[Product] = []
        # Counts give the moments of calls. Dosages need products for them.
        group_slots = None
        if is_calls and len(slots.sizes) > 1 and setting.backend.counts_groups:
            group_slots = self.slots(screened_fit.groups, SLOT_STEP)
        elif len(slots.sizes) > 1 or not is_calls:
            visitor_planes.append(_VALUE)
            in_groups = _group_products(n_weights, slots)
        if not is_calls:
            visitor_planes.append(_SQUARE)
            owned_planes.append(_SQUARE)
            moments = _moment_products(n_weights, all_slots, is_coarse=False)

        coarse = Coarse()
        if coarse_slots := self.coarse_slots(slots):
            coarse = _coarse(weights, n_traits, is_calls, in_groups, all_slots, coarse_slots)
        needs_counts = is_calls or setting.limits.min_cell > 1
        self.recipe = Recipe(
            Screen.LINEAR,
            coding,
            slots,
            weights,
            n_traits,
            tuple(visitor_planes),
            tuple(owned_planes),
            _merged(with_weights + in_groups + moments),
            bit_planes=2 + setting.has_missing if needs_counts else 0,
            limits=setting.limits,
            coarse=coarse,
            group_slots=group_slots,
        )

    @property
    def why_approximate(self) -> str:
        return "The screen adjusts only the trait for the main loci." if self.setting.fit_without_loci else ""

    def cuts(self, least: np.ndarray) -> np.ndarray:
        """The screen compares the product's partial r², which is F / (F + df_resid)."""
        return least / (least + self.most_df_resid)

    def columns(self) -> np.ndarray:
        """The traits, and then the model's basis: its vectors, and one centred vector for each group."""
        fit = self._screened_fit
        return np.vstack([self.unit_traits, fit.vectors, fit.group_contrasts()])

    def records(self, traces: Traces, side: Side | None, tiles: Tiles) -> np.ndarray:
        """The screen takes each marker less its `shift`, and scaled to a length of 1. The fields are in those units."""
        null_fit = self._screened_fit
        n_traits = len(self.traits)
        mean, shift, unit, commonest = traces.levels.T
        offset = mean - shift
        length = np.sqrt(traces.css + null_fit.n * offset**2)
        unexplained = self._unexplained(traces.css, traces.sums)
        is_term = unexplained > 0

        sums = traces.sums.T.copy()
        sums[:n_traits] *= is_term
        sums[n_traits + null_fit.n_vectors :] += np.sqrt(null_fit.group_sizes)[:, None] * offset
        sums /= length
        class_values = np.vstack([_OTHER_CLASSES.take(commonest.astype(int), axis=1), mean]) - shift
        coarse_unit = np.maximum(self.recipe.top - shift, shift) / LEVELS
        fields = [
            class_values / length,  # of class 1, class 2 and a missing call
            1 / unit / length,  # what 1 in a plane stands for
            coarse_unit / length,  # and what 1 in a coarse plane does
            is_term,
            np.where(is_term, unexplained / length**2, 1),
            offset * null_fit.n**0.5 / length,  # the coordinate along the intercept
            length / np.sqrt(traces.css),
            sums,  # with each of the `columns`
        ]
        return np.vstack(fields, dtype=np.float32)

    def judge(self, hits: Refits, least: np.ndarray) -> Judged:
        """Take out the basis, a and then b, all from sums. A pair for which that loses digits is fitted in full.

        A name of two letters, such as `za`, holds the dot product of those two vectors for each hit. r has length 1.
        """
        null_fit = self._screened_fit
        ab, za, zb, z_squares, zr = hits.sums.T[:5]
        ar, br = hits.marker_sums[np.arange(len(hits.trait)), :, hits.trait].T
        css_a, css_b = hits.css.T
        css_z = z_squares - ab * ab / null_fit.n
        is_linked = ab * ab > self.setting.limits.exact_max_ld * css_a * css_b

        # Take out the model's basis, in which these are the coordinates: hits x rank.
        z_in_basis = hits.sums[:, 5:] * np.append(np.ones(null_fit.n_vectors), null_fit.group_sizes**-0.5)
        a_in_basis, b_in_basis = hits.marker_sums[..., len(self.traits) :].swapaxes(0, 1)
        aa, bb = self._unexplained(hits.css, hits.marker_sums).T
        ab = ab - np.vecdot(a_in_basis, b_in_basis)
        za = za - np.vecdot(z_in_basis, a_in_basis)
        zb = zb - np.vecdot(z_in_basis, b_in_basis)
        zz = z_squares - np.vecdot(z_in_basis, z_in_basis)

        # Take a out of b, and then both out of z and r. A marker that is aliased has an inverse of 0.
        inverse_aa = _inverse(aa)
        bb = bb - ab * ab * inverse_aa
        zb = zb - za * ab * inverse_aa
        br = br - ar * ab * inverse_aa
        inverse_bb = _inverse(np.where(bb > _SURELY_ALIASED * css_b, bb, 0))
        zz = zz - za * za * inverse_aa - zb * zb * inverse_bb
        zr = zr - za * ar * inverse_aa - zb * br * inverse_bb

        gain = zr * zr * _inverse(zz)
        rss = 1 - ar * ar * inverse_aa - br * br * inverse_bb - gain
        df_resid = null_fit.df_resid - 1 - (inverse_aa > 0) - (inverse_bb > 0)
        f = gain * _inverse(rss) * df_resid

        # F must be precise, unless it is roughly right and far under the least that is wanted.
        zz_error = _ROUNDING * (1 + css_a * inverse_aa) * (1 + css_b * inverse_bb) * z_squares
        is_aliased = zz + zz_error <= ALIASED * css_z
        is_roughly_right = (zz - zz_error > ALIASED * css_z) & (zz_error < 1e-4 * zz) & (rss > 1e-3)
        is_precise = is_roughly_right & (zz_error < 2e-11 * zz * rss)
        is_too_small = is_roughly_right & (1.2 * f + 1 < least[hits.trait, 1])
        needs_fit = ~(is_linked | is_aliased | is_precise | is_too_small)
        for trait in np.unique(hits.trait[needs_fit]).tolist():
            rows = np.flatnonzero(needs_fit & (hits.trait == trait))
            markers = hits.indices[rows]
            residual = self.screened_traits[trait]
            fits = self.setting.product_fits(null_fit, residual, markers.min(axis=1), markers.max(axis=1))
            f[rows] = fits.stat
            df_resid[rows] = fits.df_resid
            is_aliased[rows] = fits.df == 0
        return Judged(outcomes_of(is_linked, is_aliased), f, np.ones(len(f), int), df_resid)

    def fit(self, first: np.ndarray, second: np.ndarray, trait: int = 0) -> PairFits:
        return self.setting.product_fits(self.null_fit, self.traits[trait], first, second, self.setting.enlargement)

    def fit_in(self, model: LinearFit, first: np.ndarray, second: np.ndarray) -> PairFits:
        """This spares making a screen for the model."""
        return self.setting.product_fits(model, model.residual, first, second)

    def robust_terms(self, columns: PairColumns) -> Terms:
        return columns.product_terms()

    def terms(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return product_terms(self.setting.source.coding, a, b)

    def _unexplained(self, css: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """What the model leaves of some markers' centred squares, given their sums with the `columns`."""
        coordinates = sums[..., len(self.traits) :]
        rest = css - np.einsum("...k,...k->...", coordinates, coordinates)
        return np.where(rest > _SURELY_ALIASED * css, rest, 0)


def product_terms(coding: Coding, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """3 x samples: two markers' centred dosages and their product, from their codes."""
    both = coding.impute(np.stack([a, b]))
    both -= both.mean(axis=1, keepdims=True)
    return np.vstack([both, both.prod(axis=0)])


def _group_products(plane: int, slots: Slots) -> list[Product]:
    """The sum of ab in each group of samples, where the visitors' `plane` is a."""
    return [Product(range(plane, plane + 1), 0, range(start, stop)) for start, stop in itertools.pairwise(slots.edges)]


def _moment_products(plane: int, slots: range, is_coarse: bool) -> list[Product]:
    """The sums of a²b, and then of ab² and a²b², where the visitors' `plane` is a and the next is a²."""
    return [
        Product(range(plane + 1, plane + 2), 0, slots, is_coarse),
        Product(range(plane, plane + 2), 1, slots, is_coarse),
    ]


def _coarse(
    weights: np.ndarray, n_traits: int, is_calls: bool, in_groups: list[Product], all_slots: range, coarse_slots: range
) -> Coarse:
    """The same sums, with coarse planes for the model's vectors and for the moments of dosages.

    The sums with a trait cannot bear rounding to one byte, whose error grows as √n in t. Nor can ab itself. But the
    product of two bytes is fine enough, so with calls each side takes one factor of a trait that is alone.
    """
    n_weights = len(weights)
    n_vectors = n_weights - n_traits
    vector_planes = tuple(Plane(PlaneKind.VALUE, weight) for weight in range(n_traits, n_weights))
    with_vectors = Product(range(n_vectors), 0, coarse_slots, is_coarse=True)
    if is_calls and n_traits == 1:
        factors, error = _factors(weights[0])
        if error < _MOST_TRAIT_ERROR:
            visitor_planes = *vector_planes, Plane(PlaneKind.VALUE, n_weights)
            owned_planes = [_VALUE] if n_vectors else []
            with_trait = Product(range(n_vectors, n_vectors + 1), len(owned_planes), coarse_slots, is_coarse=True)
            owned_planes.append(Plane(PlaneKind.VALUE, n_weights + 1))
            in_order = _merged([with_trait, with_vectors, *in_groups])
            return Coarse(visitor_planes, tuple(owned_planes), in_order, error, factors)
    if is_calls and not n_vectors:
        return Coarse()
    with_traits = Product(range(n_traits), 0, all_slots)
    products = [with_traits, with_vectors, *in_groups]
    if is_calls:
        return Coarse(vector_planes, (_VALUE,), _merged(products))
    products += _moment_products(n_vectors, coarse_slots, is_coarse=True)
    return Coarse((*vector_planes, _VALUE, _SQUARE), (_VALUE, _SQUARE), _merged(products))


def _factors(trait: np.ndarray) -> tuple[tuple[np.ndarray, np.ndarray], float]:
    """Whole numbers u and v for each sample, so that the trait is nearly u v times a unit; and the error's length.

    The trait has a length of 1, and its largest value is _LARGEST_FACTOR² units. The error allows for float32 too.
    """
    u, v = np.triu_indices(_LARGEST_FACTOR + 1)
    products, places = np.unique(u * v, return_index=True)
    unit = np.abs(trait).max(initial=1e-30) / products[-1]
    midpoints = (products[1:] + products[:-1]) / 2
    nearest = places[np.searchsorted(midpoints, np.abs(trait) / unit)]
    first = u[nearest] * np.sign(trait)
    second = v[nearest].astype(float)
    return (first, second), float(np.linalg.norm(first * second * unit - trait)) + 1e-6


def _merged(products: list[Product]) -> tuple[Product, ...]:
    """Join neighbouring products that differ only in their visitors' planes, since fewer and larger are quicker."""
    merged: list[Product] = []
    for product in products:
        if merged and _continues(merged[-1], product):
            merged[-1] = product._replace(planes=range(merged[-1].planes.start, product.planes.stop))
        elif product.planes:
            merged.append(product)
    return tuple(merged)


def _continues(earlier: Product, later: Product) -> bool:
    return earlier.planes.stop == later.planes.start and earlier._replace(planes=later.planes) == later


def _inverse(values: np.ndarray) -> np.ndarray:
    """1 / x, or 0 where x is not positive."""
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)
