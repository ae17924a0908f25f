"""The genotype tests: a mean for each filled cell of two markers' calls, over the samples called at both.

A scan ranks pairs by the test of the model's residual with no covariate. That is the test itself if the model has none.
"""

import numpy as np

from ...backends.tiles import LEVELS, Coarse, Kind, Plane, Product, Recipe, Screen, Side, Tiles
from ...engine.pairs.setting import Setting
from ...engine.pairs.statistic import Judged, Refits, Traces, outcomes_of
from ...stats.model import Model
from ...stats.pair_fits import CLASS_FLOOR, NOT_CALLED, PairFits, cells_of, fit_cells
from ...stats.tables import cell_ld
from .residuals import OnResiduals


class OnCells(OnResiduals):
    """A test from the count and the trait's sum in each cell."""

    screen: Screen
    most_traits = 4

    def __init__(self, setting: Setting, model: Model, residuals: np.ndarray) -> None:
        super().__init__(setting, model, residuals)
        self.most_df_resid = model.n - 2
        slots = self.slots(np.zeros(model.n, np.intp))
        kinds = (Kind.CLASS_1, Kind.CLASS_2, Kind.IS_MISSING)[: 2 + setting.has_missing]
        visitor = tuple(Plane(kind, trait) for trait in range(len(residuals)) for kind in kinds)
        products = tuple(Product(range(len(visitor)), own, range(slots.edges[-1])) for own in range(len(kinds)))
        own, traits, coarse = tuple(map(Plane, kinds)), self.unit_traits, Coarse()
        if all_slots := self.coarse_slots(slots):
            rounded = _rounded(traits)
            coarse = Coarse(
                tuple(Plane(kind, len(traits) + trait) for kind, trait in visitor),
                own,
                tuple(product._replace(slots=all_slots, is_coarse=True) for product in products),
                float(np.linalg.norm(rounded - traits, axis=1).max()),
            )
            traits = np.vstack([traits, rounded])
        self.recipe = Recipe(
            self.screen,
            setting.source.coding,
            slots,
            self.in_slots(traits, slots),
            len(residuals),
            visitor,
            own,
            products,
            len(kinds),
            setting.limits,
            coarse,
        )

    def records(self, traces: Traces, side: Side, tiles: Tiles) -> np.ndarray:
        """A marker paired with itself has its classes' sums on the diagonal."""
        commonest, m, n_traits = traces.levels[:, 3].astype(int), len(traces.indices), len(self.recipe.weights)
        trait, marker = np.divmod(np.arange(n_traits * m, dtype=np.int32), m)
        sums = tiles.sums(side, side, np.stack([marker, marker, trait], axis=1)).reshape(n_traits, m, -1)
        classes = (commonest + np.array([[1], [2]])) % 3
        by_class, absent = sums[:, np.arange(m), 9 + 4 * classes], [-sums[..., 9:18].sum(axis=2), 1 - sums[..., 18]]
        return np.vstack([classes - commonest, np.hstack([by_class, np.stack(absent, axis=1)]).reshape(-1, m)])


class Full(OnCells):
    """The cells against the model alone."""

    screen = Screen.FULL

    @property
    def doubt(self) -> str:
        return "With covariates this test's screen is approximate." if self.model.rank > 1 else ""

    def judge(self, hits: Refits, least: np.ndarray) -> Judged:
        counts, sums = hits.sums[:, :9].reshape(-1, 3, 3), hits.sums[:, 9:18].reshape(-1, 3, 3)
        means, n_cells = sums / np.maximum(counts, 1), np.count_nonzero(counts, axis=(1, 2))
        fitted, rank = self._null_fit(counts, sums)
        explained = (counts * (means - fitted) ** 2).sum(axis=(1, 2))
        rss = np.maximum(hits.sums[:, 18] - (means * sums).sum(axis=(1, 2)), CLASS_FLOOR)
        df, df_resid = np.maximum(n_cells - rank, 0), counts.sum(axis=(1, 2)).astype(int) - n_cells
        outcome = outcomes_of(cell_ld(counts) > self.setting.limits.exact_max_ld, np.minimum(df, df_resid) < 1)
        return Judged(outcome, explained / np.maximum(df, 1) / rss * df_resid, df, df_resid)

    def fit_codes(self, a: np.ndarray, b: np.ndarray, residual: np.ndarray) -> PairFits:
        return fit_cells(self.model, residual, cells_of(a, b), self.screen == Screen.INTERACTION)

    def terms(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return cell_terms(a, b)

    def _null_fit(self, counts: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray | int]:
        """Each cell's mean in the smaller model, and that model's rank."""
        return sums.sum(axis=(1, 2), keepdims=True) / np.maximum(counts.sum(axis=(1, 2), keepdims=True), 1), 1


class Interaction(Full):
    """The cells against the model and both markers' own classes."""

    screen, dfs = Screen.INTERACTION, range(1, 5)

    def _null_fit(self, counts: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray | int]:
        """With the rows' means out, the columns are three points joined by conductances, and their effects voltages."""
        rows = counts.sum(axis=2, keepdims=True)
        shares, row_means = counts / np.maximum(rows, 1), sums.sum(axis=2, keepdims=True) / np.maximum(rows, 1)
        flow = (sums - counts * row_means).sum(axis=1)
        links = (counts[..., [1, 2, 0]] * shares[..., [2, 0, 1]]).sum(axis=1)  # each between the other two
        det, total = np.vecdot(links, links[:, [1, 2, 0]])[:, None], links.sum(axis=1, keepdims=True)
        effects = flow * np.where(det > 0, links / np.where(det > 0, det, 1), 0.5 / np.where(total > 0, total, np.inf))
        fitted = row_means + effects[:, None] - shares @ effects[..., None]
        return fitted, np.count_nonzero(rows, axis=(1, 2)) + (total[:, 0] > 0) + (det[:, 0] > 0)


def _rounded(traits: np.ndarray) -> np.ndarray:
    """Rows that sum to 0, made whole multiples of their largest over LEVELS. They still sum to 0."""
    steps = np.abs(traits).max(axis=1, keepdims=True, initial=1e-30) / LEVELS
    whole = np.rint(traits / steps)
    for row, exact in zip(whole, traits / steps, strict=True):
        excess = int(row.sum())
        row[np.argsort(np.sign(excess) * (exact - row))[: abs(excess)]] -= np.sign(excess)
    return whole * steps


def cell_terms(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """An indicator of each filled cell but one. A sample that lacks a call gets each column's mean."""
    cells = cells_of(a, b)
    called = cells != NOT_CALLED
    columns = cells == np.unique(cells[called])[1:, None]
    return np.where(called, columns, columns[:, called].mean(axis=1, keepdims=True))
