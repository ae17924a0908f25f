"""The genotype tests: a mean for each filled cell of two markers' calls, over the samples called at both.

A scan ranks pairs by the test of the model's residual with no covariate. That is the test itself if the model has none.

The screen has the trait's sum in each cell with an error of ε, which `Recipe.errors` gives. The sums of a marker's
commonest class come by subtraction. The root of the explained squares is the length of a vector, so its error is at
most the length of the errors in the cells' means. That is at most ε √(1 + Σ N / n), over the cells that are found by
subtraction, each of which has n samples, with N in what was subtracted. A trait that is rounded to bytes moves the root
by at most the length of its rounding errors. HSIC's sum is a contrast of the means, so its error is at most that length
times the contrast's.
"""

import numpy as np

from ...backends.tiles import LEVELS, Coarse, Plane, PlaneKind, Product, Recipe, Screen, Side, Tiles
from ...engine.pairs.columns import PairColumns
from ...engine.pairs.setting import PairSetting
from ...engine.pairs.statistic import Judged, Refits, Traces, outcomes_of
from ...stats.least_squares import LinearFit
from ...stats.pair_fits import CLASS_FLOOR, NOT_CALLED, PairFits, cells_of, fit_cells
from ...stats.robust_pairs import Terms
from ...stats.tables import cell_ld
from .residuals import OnResiduals

# Where the back end puts a pair's float64 sums.
_COUNTS = slice(0, 9)  # of the samples in each cell
_SUMS = slice(9, 18)  # of the trait in each cell
_SQUARES = 18  # of the trait in all the cells


class OnCells(OnResiduals):
    """A test from the count and the trait's sum in each cell. `residuals` is traits x samples."""

    screen: Screen
    most_traits = 4
    needs_sides = True

    def __init__(self, setting: PairSetting, null_fit: LinearFit, residuals: np.ndarray) -> None:
        super().__init__(setting, null_fit, residuals)
        self.most_df_resid = null_fit.n - 2
        n_traits = len(residuals)
        slots = self.slots(np.zeros(null_fit.n, np.intp))
        kinds = [PlaneKind.CLASS_1, PlaneKind.CLASS_2]
        if setting.has_missing:
            kinds.append(PlaneKind.IS_MISSING)

        # Each class of a visitor, weighted by each trait, is multiplied by each class of an owned marker.
        visitor_planes = tuple(Plane(kind, trait) for trait in range(n_traits) for kind in kinds)
        owned_planes = tuple(Plane(kind) for kind in kinds)
        all_slots = range(slots.edges[-1])
        products = tuple(Product(range(len(visitor_planes)), plane, all_slots) for plane in range(len(kinds)))

        weights = self.unit_traits
        coarse = Coarse()
        if coarse_slots := self.coarse_slots(slots):
            rounded = _rounded(self.unit_traits)
            weights = np.vstack([self.unit_traits, rounded])
            coarse = Coarse(
                tuple(Plane(kind, n_traits + trait) for kind, trait in visitor_planes),
                owned_planes,
                tuple(product._replace(slots=coarse_slots, is_coarse=True) for product in products),
                trait_error=float(np.linalg.norm(rounded - self.unit_traits, axis=1).max()),
            )
        self.recipe = Recipe(
            self.screen,
            setting.source.coding,
            slots,
            self.in_slots(weights, slots),
            n_traits,
            visitor_planes,
            owned_planes,
            products,
            bit_planes=len(kinds),
            limits=setting.limits,
            coarse=coarse,
        )

    def records(self, traces: Traces, side: Side | None, tiles: Tiles) -> np.ndarray:
        """The first two fields are the copies of classes 1 and 2, less those of the commonest class.

        Then each weight has four: its sums over class 1, class 2 and the missing calls, and its squares over those.
        They come from pairing each marker with itself, which puts its classes in the cells of the diagonal.
        """
        assert side
        n_markers = len(traces.indices)
        n_weights = len(self.recipe.weights)
        weight, marker = np.divmod(np.arange(n_weights * n_markers, dtype=np.int32), n_markers)
        with_itself = np.stack([marker, marker, weight], axis=1)
        sums = tiles.sums(side, side, with_itself).reshape(n_weights, n_markers, -1)

        commonest = traces.levels[:, 3].astype(int)
        copies = (commonest + np.array([[1], [2]])) % 3  # classes x markers
        in_cells = sums[..., _SUMS]
        in_classes = in_cells[:, np.arange(n_markers), 4 * copies]
        # Over all the samples a weight sums to 0, and its squares to 1.
        in_missing = np.stack([-in_cells.sum(axis=2), 1 - sums[..., _SQUARES]], axis=1)
        of_weights = np.hstack([in_classes, in_missing]).reshape(-1, n_markers)
        return np.vstack([copies - commonest, of_weights])

    def are_linked(self, counts: np.ndarray) -> np.ndarray:
        """Whether each pair is over --max-ld, from its 3 x 3 counts."""
        return cell_ld(counts) > self.setting.limits.exact_max_ld


class Full(OnCells):
    """The cells against the model alone. With n samples and a mean m in each filled cell, and no covariate,

        F = (Σ n (m - m0)² / df) / (rss / df_resid),

    where m0 is the cell's mean in the smaller model, and rss is the squares within the cells. df is the number of
    filled cells less the smaller model's rank, and df_resid is the samples less the filled cells. Counts, sums and
    means are pairs x 3 x 3.
    """

    screen = Screen.FULL
    has_robust_tests = True
    beyond_classes = False  # whether the smaller model has each marker's classes

    @property
    def why_approximate(self) -> str:
        return "With covariates this test's screen is approximate." if self.null_fit.rank > 1 else ""

    def ceilings(self, screened: np.ndarray, trait: int = 0) -> np.ndarray:
        """The tamed residual's test keeps the samples that lack a call, and the screen does not."""
        if self.is_tamed[trait] and self.setting.has_missing:
            return np.full(len(screened), np.inf)
        return super().ceilings(screened, trait)

    def judge(self, hits: Refits, least: np.ndarray) -> Judged:
        counts, sums, squares = cell_sums_of(hits)
        means = sums / np.maximum(counts, 1)
        null_means, null_rank = self._null_fit(counts, sums)
        explained = (counts * (means - null_means) ** 2).sum(axis=(1, 2))
        rss = np.maximum(squares - (means * sums).sum(axis=(1, 2)), CLASS_FLOOR)

        n_filled = np.count_nonzero(counts, axis=(1, 2))
        df = np.maximum(n_filled - null_rank, 0)
        df_resid = counts.sum(axis=(1, 2)).astype(int) - n_filled
        f = explained / np.maximum(df, 1) / rss * df_resid
        is_aliased = np.minimum(df, df_resid) < 1
        return Judged(outcomes_of(self.are_linked(counts), is_aliased), f, df, df_resid)

    def fit(self, first: np.ndarray, second: np.ndarray, trait: int = 0) -> PairFits:
        def fit_batch(a: np.ndarray, b: np.ndarray) -> PairFits:
            return fit_cells(self.null_fit, self.traits[trait], cells_of(a, b), self.beyond_classes)

        return PairFits.joined(self.setting.over_pairs(fit_batch, first, second))

    def robust_terms(self, columns: PairColumns) -> Terms:
        return columns.class_terms(self.beyond_classes)

    def terms(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return cell_terms(a, b)

    def _null_fit(self, counts: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray | int]:
        """Each cell's mean in the smaller model, and that model's rank."""
        n_called = counts.sum(axis=(1, 2), keepdims=True)
        return sums.sum(axis=(1, 2), keepdims=True) / np.maximum(n_called, 1), 1


class Interaction(Full):
    """The F of `Full`, where the smaller model also has each marker's classes: m0 = row effect + column effect.

    It has 4 df if all nine cells are filled.
    """

    screen = Screen.INTERACTION
    beyond_classes = True
    dfs = range(1, 5)

    def _null_fit(self, counts: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray | int]:
        """Once the rows' means are taken out, the three columns' effects solve the equations of an electric circuit.

        The columns are three points, and two are joined by a conductance of Σ n1 n2 / n over the rows. The current
        into a column is its sum of residuals, and its effect is its voltage. That has a closed form, even if some
        cells are empty.
        """
        row_counts = counts.sum(axis=2, keepdims=True)
        shares = counts / np.maximum(row_counts, 1)
        row_means = sums.sum(axis=2, keepdims=True) / np.maximum(row_counts, 1)
        currents = (sums - counts * row_means).sum(axis=1)  # pairs x columns
        links = (counts[..., [1, 2, 0]] * shares[..., [2, 0, 1]]).sum(axis=1)  # link k joins the columns other than k

        determinant = np.vecdot(links, links[:, [1, 2, 0]])[:, None]
        total = links.sum(axis=1, keepdims=True)
        are_all_joined = determinant > 0
        are_any_joined = total > 0
        if_all_joined = links / np.where(are_all_joined, determinant, 1)
        if_two_joined = 0.5 / np.where(are_any_joined, total, np.inf)
        effects = currents * np.where(are_all_joined, if_all_joined, if_two_joined)

        means = row_means + effects[:, None] - shares @ effects[..., None]
        rank = np.count_nonzero(row_counts, axis=(1, 2)) + are_any_joined[:, 0] + are_all_joined[:, 0]
        return means, rank


def cell_sums_of(hits: Refits) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The count and the trait's sum in each cell, as hits x 3 x 3, and the trait's squares in all the cells."""
    counts = hits.sums[:, _COUNTS].reshape(-1, 3, 3)
    sums = hits.sums[:, _SUMS].reshape(-1, 3, 3)
    return counts, sums, hits.sums[:, _SQUARES]


def cell_terms(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """An indicator of each filled cell but one. A sample that lacks a call gets each column's mean."""
    cells = cells_of(a, b)
    is_called = cells != NOT_CALLED
    filled = np.unique(cells[is_called])
    indicators = cells == filled[1:, None]
    return np.where(is_called, indicators, indicators[:, is_called].mean(axis=1, keepdims=True))


def _rounded(traits: np.ndarray) -> np.ndarray:
    """Round rows that sum to 0, each to whole multiples of its largest value over LEVELS, so that they still do."""
    steps = np.abs(traits).max(axis=1, keepdims=True, initial=1e-30) / LEVELS
    in_steps = traits / steps
    whole = np.rint(in_steps)
    for row, exact in zip(whole, in_steps, strict=True):
        # The values that were rounded furthest in the direction of the excess each give one step back.
        excess = int(row.sum())
        direction = np.sign(excess)
        furthest = np.argsort(direction * (exact - row))[: abs(excess)]
        row[furthest] -= direction
    return whole * steps
