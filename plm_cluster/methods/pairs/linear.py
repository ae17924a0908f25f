"""The linear test: the product term of y ~ model + a + b + ab, with each missing call at its marker's mean."""

import itertools

import numpy as np

from ...backends.tiles import LEVELS, Coarse, Kind, Plane, Product, Recipe, Screen, Side, Tiles
from ...engine.pairs.setting import Setting
from ...engine.pairs.statistic import Judged, Refits, Traces, outcomes_of
from ...genotypes import Coding
from ...stats.model import ALIASED, Model
from ...stats.pair_fits import PairFits, fit_products
from .residuals import OnResiduals

_SURELY_ALIASED = 1e-11  # a marker that keeps less of its squares than this is no term, whatever the rounding
_ROUNDING = 2e-15  # of a float64 sum of products


class Linear(OnResiduals):
    most_traits, imputes, dfs = 32, True, range(1, 2)

    def __init__(self, setting: Setting, model: Model, residuals: np.ndarray) -> None:
        super().__init__(setting, model, residuals)
        self.most_df_resid = model.df_resid - 1
        slots, coding = self.slots(model.groups), setting.source.coding
        weights = self.in_slots(np.vstack([self.unit_traits, model.vectors]), slots)
        k, everyone, is_calls = len(weights), range(slots.edges[-1]), coding.bits == 2

        # Counts give the moments of calls. Dosages need products for them.
        visitor, own = [Plane(Kind.VALUE, weight) for weight in range(k)], [Plane(Kind.VALUE)]
        products = [Product(range(k), 0, everyone)]
        if len(slots.sizes) > 1 or not is_calls:
            visitor.append(Plane(Kind.VALUE))
            products += [Product(range(k, k + 1), 0, range(*edges)) for edges in itertools.pairwise(slots.edges)]
        if not is_calls:
            visitor.append(Plane(Kind.SQUARE))
            own.append(Plane(Kind.SQUARE))
            products += [Product(range(k + 1, k + 2), 0, everyone), Product(range(k, k + 2), 1, everyone)]
        coarse = Coarse()
        if all_slots := self.coarse_slots(slots):
            coarse = _coarse(products, len(residuals), k, is_calls, all_slots)
        bit_planes = 2 + setting.has_missing if is_calls or setting.limits.min_cell > 1 else 0
        self.recipe = Recipe(
            Screen.LINEAR,
            coding,
            slots,
            weights,
            len(residuals),
            tuple(visitor),
            tuple(own),
            _merged(products),
            bit_planes,
            setting.limits,
            coarse,
        )

    def cuts(self, least: np.ndarray) -> np.ndarray:
        return least / (least + self.most_df_resid)

    def columns(self) -> np.ndarray:
        groups = np.empty((len(self.model.group_sizes), self.model.n))
        self.model.contrasts(0, groups)
        return np.vstack([self.unit_traits, self.model.vectors, groups])

    def records(self, traces: Traces, side: Side, tiles: Tiles) -> np.ndarray:
        (mean, shift, unit, commonest), n, n_traits = traces.levels.T, self.model.n, len(self.traits)
        length = np.sqrt(traces.css + n * (mean - shift) ** 2)
        rest, sums = self._rest(traces.css, traces.sums), traces.sums.T / length
        sums[:n_traits] *= rest > 0
        sums[n_traits + self.model.n_vectors :] += np.sqrt(self.model.group_sizes)[:, None] * (mean - shift) / length
        values = np.array([(commonest + 1) % 3, (commonest + 2) % 3, mean]) - shift
        units = 1 / unit, np.maximum(self.recipe.top - shift, shift) / LEVELS
        own = [rest > 0, np.where(rest > 0, rest / length**2, 1), (mean - shift) * n**0.5 / length]
        return np.vstack([units / length, *own, length / np.sqrt(traces.css), values / length, sums])

    def judge(self, hits: Refits, least: np.ndarray) -> Judged:
        """Take out the basis, a and then b, all from sums. A pair for which that loses digits is fitted in full."""
        (ab, za, zb, squares, zr), trait, model = hits.sums.T[:5], hits.trait, self.model
        z = hits.sums[:, 5:] * np.append(np.ones(model.n_vectors), model.group_sizes**-0.5)
        a, b = hits.marker_sums[..., len(self.traits) :].swapaxes(0, 1)
        ar, br = hits.marker_sums[np.arange(len(trait)), :, trait].T
        (css_a, css_b), (aa, bb), css = (
            hits.css.T,
            self._rest(hits.css, hits.marker_sums).T,
            squares - ab * ab / model.n,
        )
        is_linked = ab * ab > self.setting.limits.exact_max_ld * css_a * css_b
        ab, za, zb, zz = ab - np.vecdot(a, b), za - np.vecdot(z, a), zb - np.vecdot(z, b), squares - np.vecdot(z, z)

        per_a = _inverse(aa)
        bb = bb - ab * ab * per_a
        per_b = _inverse(np.where(bb > _SURELY_ALIASED * css_b, bb, 0))
        zb, br = zb - za * ab * per_a, br - ar * ab * per_a
        zz, zr = zz - za * za * per_a - zb * zb * per_b, zr - za * ar * per_a - zb * br * per_b
        gain = zr * zr * _inverse(zz)
        rss, df_resid = 1 - ar * ar * per_a - br * br * per_b - gain, model.df_resid - 1 - (per_a > 0) - (per_b > 0)
        f = gain * _inverse(rss) * df_resid

        error = _ROUNDING * (1 + css_a * per_a) * (1 + css_b * per_b) * squares
        is_aliased = zz + error <= ALIASED * css
        is_rough = (zz - error > ALIASED * css) & (error < 1e-4 * zz) & (rss > 1e-3)
        is_precise = is_rough & (error < 2e-11 * zz * rss)
        unsure = ~(is_linked | is_aliased | is_precise | (is_rough & (1.2 * f + 1 < least[trait, 1])))
        for number in np.unique(trait[unsure]).tolist():
            rows = np.flatnonzero(unsure & (trait == number))
            fits = super().fit(hits.indices[rows].min(axis=1), hits.indices[rows].max(axis=1), number)
            f[rows], df_resid[rows], is_aliased[rows] = fits.stat, fits.df_resid, fits.df == 0
        return Judged(outcomes_of(is_linked, is_aliased), f, np.ones(len(f), int), df_resid)

    def fit_codes(self, a: np.ndarray, b: np.ndarray, residual: np.ndarray) -> PairFits:
        impute = self.setting.source.coding.impute
        return fit_products(self.model, residual, impute(a), impute(b))

    def terms(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return product_terms(self.setting.source.coding, a, b)

    def _rest(self, css: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """The squares of some markers that the model leaves."""
        coordinates = sums[..., len(self.traits) :]
        rest = css - np.vecdot(coordinates, coordinates)
        return np.where(rest > _SURELY_ALIASED * css, rest, 0)


def product_terms(coding: Coding, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    both = coding.impute(np.stack([a, b]))
    both -= both.mean(axis=1, keepdims=True)
    return np.vstack([both, both.prod(axis=0)])


def _coarse(products: list[Product], n_traits: int, k: int, is_calls: bool, slots: range) -> Coarse:
    """The sums with a trait cannot bear rounding to bytes, whose error grows as √n in t. Nor can ab itself."""
    (whole, *rest), w, plain = products, k - n_traits, (Plane(Kind.VALUE), Plane(Kind.SQUARE))
    weighted = tuple(Plane(Kind.VALUE, weight) for weight in range(n_traits, k))
    first = [whole._replace(planes=range(n_traits)), Product(range(w), 0, slots, True)]
    if is_calls:
        return Coarse(weighted, plain[:1], _merged(first + rest)) if w else Coarse()
    moments = [Product(range(w + 1, w + 2), 0, slots, True), Product(range(w, w + 2), 1, slots, True)]
    return Coarse(weighted + plain, plain, _merged(first + rest[:-2] + moments))


def _merged(products: list[Product]) -> tuple[Product, ...]:
    """Fewer and larger products are quicker."""
    merged: list[Product] = []
    for product in products:
        if merged and merged[-1][1:] == product[1:] and merged[-1].planes.stop == product.planes.start:
            merged[-1] = product._replace(planes=range(merged[-1].planes.start, product.planes.stop))
        elif product.planes:
            merged.append(product)
    return tuple(merged)


def _inverse(values: np.ndarray) -> np.ndarray:
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)
