"""The interface of a model. A method asks a `TraitModel` for fits and scores, and never asks which kind it is.

To add a model, subclass `TraitModel`, or `LeastSquares` if it only changes the fit, and choose it in
`study.traits.Traits.model`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Generic, NamedTuple, NotRequired, Self, TypedDict

import numpy as np

from ..backends.base import FILTERS, Filters
from ..comm import Comm
from ..engine.counting import MarkerLimits
from ..engine.marker_tests import MarkerTests
from ..engine.reader import RowSource, read_codes
from ..engine.sweep import Member, Sweeper
from ..engine.teams import MOST_IN_TEAM
from ..stats.algebra import Algebra
from ..stats.least_squares import LinearFit
from ..stats.summary import TermFit
from .adjusting import Adjuster
from .beside import ScoresBeside
from .calibration import Calibration
from .design import Design
from .scan_tests import ScanTests, SlopeTests
from .search import Candidate, FitT, Lookahead, Search

OUTLINED_P = 0.05  # the largest p in an outline, unless the markers are few
_OTHER_ROWS = 32  # arrays with a value for each sample: the design, the residual, and what a search works with


class Variances(TypedDict):
    """The components of a mixed model."""

    vg: float
    ve: float
    heritability: float
    vgg: NotRequired[float]  # of the background of interactions, in a model for pairs
    epistatic_share: NotRequired[float]


class EnvironmentRecord(TypedDict):
    """The trait in each environment, given the fixed effects."""

    levels: list[str]
    n: list[int]
    variances: list[float]
    correlations: list[list[float]]
    heritabilities: NotRequired[list[float]]


class ModelRecord(TypedDict, total=False):
    """What run.json may say of a model. Checkpoints store these fields."""

    conditioned_on: list[int]  # the markers' numbers, from 1
    vg: float
    ve: float
    heritability: float
    vgg: float
    epistatic_share: float
    environments: EnvironmentRecord
    within_levels: float  # the share of vg that the levels of --interact do not have in common


class OutlinePoints(NamedTuple):
    """One rank's tests, for `methods.outline`. The values are F with `df` left or, if that is 0, -log10 p."""

    positions: np.ndarray  # in the slice, of at least the best marker of each window
    values: np.ndarray
    sample: np.ndarray  # of evenly spaced markers; negative for one that has no test
    df: float


class Residuals(NamedTuple):
    values: np.ndarray
    are_spent: bool  # whether the fit has left nothing that a marker could be tested against


class Scores(ABC):
    """A running score for every marker of one rank's slice, against a fit that may grow. They only nominate.

    Making them asks for a pass, so a task must yield before it uses them.
    """

    member: Member

    @abstractmethod
    def left_out(self) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the markers that cannot enter the fit, and the number of each one's reason."""

    def n_filtered(self) -> int:
        """How many markers fail --max-missing, --min-maf or --min-mac."""
        self.member.settle()
        return sum(self.member.tally[reason] for reason in FILTERS)

    @abstractmethod
    def best_of_each(self, residuals: np.ndarray) -> Callable[[], np.ndarray]:
        """Ask for a pass with some residuals (rows x samples). The function then gives each one's best -log10 p."""

    def listed(self, most_p: float) -> np.ndarray:
        """For a calibration that `changes_p`: the `LISTED` tests of the fit that may have at most that nominal p."""
        raise NotImplementedError

    def listed_of_each(self, residuals: np.ndarray, most_p: float) -> Callable[[], np.ndarray]:
        """Likewise, but for some residuals and after a pass, as in `best_of_each`."""
        raise NotImplementedError

    @abstractmethod
    def outline_points(self, window: int, stride: int, first: int) -> OutlinePoints:
        """Windows and strides are counted over all the ranks' markers, among which this slice begins at `first`."""

    @abstractmethod
    def search(self, comm: Comm, lookahead: Lookahead) -> Search:
        """Collective. The way to find the best marker, step after step."""


@dataclass(frozen=True)
class TraitModel(ABC, Generic[FitT]):
    """One trait's model before any marker is tested: the design, and the markers that it is `conditioned` on.

    What it explains is always `design.values`, so a model that transforms the trait must replace its design.
    """

    design: Design
    source: RowSource
    conditioned: list[int]
    max_missing: float
    min_maf: float
    min_mac: int = field(default=0, kw_only=True)
    variances: Variances | None = field(default=None, kw_only=True)  # once they are `estimated`, if it has any
    refits_variances: bool = field(default=False, kw_only=True)  # as markers are fitted, and not only at the start
    is_calibrated: bool = field(default=False, kw_only=True)  # whether a p may differ from the nominal one

    shares_passes: ClassVar[bool] = True  # whether several traits' models may be in memory, and in one pass, at once
    fits_are_collective: ClassVar[bool] = False  # whether all the ranks must make and extend each fit together
    draws_permutations: ClassVar[bool] = False  # whether a permutation is a draw from the fit, and no shuffle
    shares_fit: ClassVar[bool] = True  # whether one fit serves all the traits that have the same samples
    allows_for_relatedness: ClassVar[bool] = False
    copies_of_columns: ClassVar[int] = 6  # how many of each of its columns a fit and its search may hold at once
    unexplained: ClassVar[str] = "variance"  # what r2 is a share of, for the log

    def estimated(self, without: str | None = None) -> Self:
        """Collective. The model with whatever takes long to estimate. `without` is a chromosome to do that without."""
        return self

    def estimated_for_pairs(self, known: Variances | None = None) -> Self:
        """Collective. As `estimated`, with whatever a test of pairs needs too. `known` are an earlier job's."""
        return self.estimated()

    def refitted(self, markers: Sequence[int], known: Variances | None = None) -> Self:
        """Collective. For a model that `refits_variances`: the same, with those of the fit that has these markers too.

        `known` are what an earlier job found for the same markers, and need not be estimated again.
        """
        raise NotImplementedError

    def drawn(self, counts: np.ndarray) -> Self:
        """Collective. The `estimated` model with each sample so many times. Its variances are held as they are."""
        return replace(self, design=self.design.drawn(counts), refits_variances=False)

    @abstractmethod
    def null_fit(self) -> FitT:
        """The fit of the design alone."""

    def fit(self, markers: Iterable[int] = ()) -> FitT:
        """The fit of the design, the conditioned markers and some more, all in float64. This is what decides."""
        fit = self.null_fit()
        for index in (*self.conditioned, *markers):
            fit.extend(self.columns(fit, np.array([index])))
        return fit

    def ordinary_fit(self, markers: Iterable[int] = ()) -> LinearFit:
        """The same terms by ordinary least squares, whatever the model is."""
        return self._extended(self.design.fit(), markers, self._dosages)

    def _extended(
        self, fit: LinearFit, markers: Iterable[int], columns: Callable[[np.ndarray], np.ndarray]
    ) -> LinearFit:
        """The fit, once it has taken the conditioned markers and some more in one batch."""
        if indices := [*self.conditioned, *markers]:
            distinct, places = np.unique(indices, return_inverse=True)
            by_marker = columns(distinct).reshape(len(distinct), -1, fit.n)
            fit.extend(by_marker[places].reshape(-1, fit.n))
        return fit

    def test_df(self, fit: FitT) -> float:
        """The df of the denominator of the fit's F tests. It is infinite if they are chi-squares."""
        return fit.df_resid

    @abstractmethod
    def terms(self, fit: FitT, widths: Sequence[int], first: int) -> list[TermFit]:
        """From the term number `first` on: its coefficients, and its test given all the others."""

    @abstractmethod
    def scores_beside(self, fit: FitT, markers: Sequence[int]) -> ScoresBeside:
        """For the support intervals of the fit's `markers`, which it has beside the conditioned ones."""

    @abstractmethod
    def adjuster(self, fit: FitT, markers: Sequence[int], dropped: Collection[int], algebra: Algebra) -> Adjuster:
        """For testing any columns against the fit of those `markers`, less the ones that are `dropped`."""

    @property
    def solves_by_iterating(self) -> bool:
        """Whether each column that it tests exactly costs many passes over the markers of a kinship."""
        return False

    @property
    def levels(self) -> list[str | None]:
        """The name of each coefficient that a marker has. A single slope has no name."""
        return [None]

    def columns(self, fit: FitT, indices: np.ndarray) -> np.ndarray:
        """What some markers, in rising order, would add to a fit: (markers x levels) x samples."""
        return self._dosages(indices)

    def codes(self, indices: np.ndarray) -> np.ndarray:
        """Of some markers in rising order: markers x the design's samples."""
        return read_codes(self.source, indices)[:, self.design.samples]

    def _dosages(self, indices: np.ndarray) -> np.ndarray:
        return self.source.coding.impute(self.codes(indices))

    def widths(self, n_markers: int) -> list[int]:
        """The number of columns of each term, in a fit with so many markers beside the conditioned ones."""
        of_design = [len(term.levels) for term in self.design.terms]
        return of_design + [len(self.levels)] * (len(self.conditioned) + n_markers)

    def residuals(self, fit: FitT) -> np.ndarray:
        """The trait less the fixed effects of a fit, on the trait's own scale."""
        return fit.residual

    def residuals_by_name(self, markers: Sequence[int], dropped: Mapping[str, frozenset[int]]) -> dict[str, Residuals]:
        """As `residuals_without`, for named sets. Equal sets, such as empty ones, share one fit."""
        distinct = list(dict.fromkeys(dropped.values()))
        residuals = dict(zip(distinct, self.residuals_without(markers, distinct), strict=True))
        return {name: residuals[some] for name, some in dropped.items()}

    def residuals_without(self, markers: Sequence[int], dropped: Iterable[Collection[int]]) -> list[Residuals]:
        """Of the fit of those `markers`, less each set of them in turn."""
        fits = (self.fit([marker for marker in markers if marker not in some]) for some in dropped)
        return [Residuals(self.residuals(fit), fit.is_perfect or fit.df_resid < 2) for fit in fits]

    @abstractmethod
    def scores(self, fit: FitT, sweeper: Sweeper) -> Scores:
        """For choosing among the markers, as selection does."""

    def marker_tests(self, fit: FitT, sweeper: Sweeper) -> MarkerTests:
        """For a fit by least squares: every marker's test, against any residual."""
        raise NotImplementedError

    def scan_tests(self, fit: FitT, sweeper: Sweeper) -> ScanTests:
        """For reporting every marker's test, as a scan does."""
        return SlopeTests(self.marker_tests(fit, sweeper), self.calibration(fit))

    def calibration(self, fit: FitT, markers: Sequence[int] = ()) -> Calibration:
        """For tests against a fit, which has those markers beside the conditioned ones."""
        return Calibration()

    def candidates(self, fit: FitT, indices: np.ndarray) -> list[Candidate | None]:
        """For a calibration that `changes_p`: the refits of a few markers in rising order, or None where aliased."""
        raise NotImplementedError

    def bytes_per_marker(self) -> int:
        """The host memory that the scores take, beyond what every model's do."""
        return 0

    def backend_bytes_per_marker(self) -> int:
        """Likewise, where the passes are computed."""
        return 0

    def bytes_for_samples(self, n_steps: int) -> int:
        """The host memory of a fit that may grow by so many markers, and of all else that has a value for a sample."""
        n_columns = sum(self.widths(n_steps)) - self._n_absorbed()
        return 8 * self.source.n_samples * (self.copies_of_columns * n_columns + _OTHER_ROWS)

    def _n_absorbed(self) -> int:
        """The design's columns that a fit never forms."""
        return 0

    def most_draws(self) -> int:
        """How many of its `drawn` models may be in memory at once."""
        return MOST_IN_TEAM

    @property
    def filters(self) -> Filters:
        limits = MarkerLimits(self.max_missing, self.min_maf, self.min_mac)
        return limits.filters(len(self.design.values), self.source.coding)

    def record(self) -> ModelRecord:
        record = ModelRecord()
        if self.conditioned:
            record["conditioned_on"] = [index + 1 for index in self.conditioned]
        if self.variances:
            record = {**record, **self.variances}
        return record
