"""What a back end offers for pairs of markers: a screen over a tile, and float64 sums for the pairs that pass it.

A tile's rows are a block of visitors and its columns a block of the rank's owned markers. Each side is expanded to
planes, such as a, a² or a times a weight, and the sums over samples that a statistic needs are matrix products of
these. Counts of genotype classes come from bit planes. A screen turns them into an upper bound on the statistic.

A GPU multiplies bytes twice as fast as half precision, so a recipe may also have coarse planes for some of its sums.
Their bound is wider, but just as sure.

A screen of tables needs only bit planes. Its groups are each fold's cases and then each fold's controls, and its traits
are everyone and then, if there are several folds, all but each fold. No group may be empty. A screen of tables may also
have `Chances`, from which each cell gets its expected cases. Only those take products, and these are exact.

A marker's classes are numbered from its commonest: that is 0, and the next two dosages, cyclically, are 1 and 2.
In a table, a marker's classes are its numbers of copies.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from ..genotypes import Coding
from ..stats.tables import additive_cells, aliased_cells

PADDING = 64  # a block's markers are padded to a multiple of this
SLOT_STEP = 256  # and its samples to a multiple of this
GROUP_STEP = 8  # where a group of samples may begin
SEGMENT = 8192  # the most samples in one product, which bounds the error of adding them up
WEIGHT_SCALE = 256.0  # keeps a unit vector's planes in the range of half precision
LEVELS = 126  # the whole values of a coarse plane, on either side of 0
COARSE_SLOTS = 1 << 17  # the most slots for which the sums of coarse products fit in 32 bits
MISSING = 0xFFFF  # in a block's codes, a missing call
NO_SAMPLE = 0xFFFE  # and a slot of padding
_LD_TIE = 1e-7  # an r² this little above --max-ld is taken as equal to it
TOP_GRADE = 127  # of a sample's chance of being a case, so that it fits in a signed byte
MAX_DF = 8
OUTCOMES = ("tested", "too_close", "small_cell", "high_ld", "aliased")


class Screen(IntEnum):
    LINEAR = 0
    FULL = 1
    INTERACTION = 2
    HSIC = 3
    BOOST = 4
    MDR = 5
    ODDS_RATIO = 6
    CORRELATION = 7
    LOGISTIC = 8

    @property
    def is_of_tables(self) -> bool:
        """Whether it counts the cases and the controls in each cell."""
        return self >= Screen.BOOST

    def bare_cells(self) -> np.ndarray:
        """For each set of cells, as nine bits, whether it leaves no interaction of the kind that this screen tests."""
        has_any_shape = self in (Screen.FULL, Screen.INTERACTION, Screen.BOOST, Screen.MDR)
        return additive_cells() if has_any_shape else aliased_cells()


class PlaneKind(IntEnum):
    """What a plane holds for a sample. VALUE and SQUARE take a missing call as the marker's mean."""

    VALUE = 0
    SQUARE = 1
    CLASS_1 = 2
    CLASS_2 = 3
    IS_MISSING = 4


class Plane(NamedTuple):
    kind: PlaneKind
    weight: int = -1  # the row of `Recipe.weights` that it is multiplied by, if any


class Product(NamedTuple):
    """Some visitors' planes times one owned plane, over some slots. Each gives the next plane of a tile's sums."""

    planes: range
    owned_plane: int
    slots: range
    is_coarse: bool = False


class Coarse(NamedTuple):
    """Coarse planes, and the products that give the same sums with their help."""

    visitor_planes: tuple[Plane, ...] = ()
    owned_planes: tuple[Plane, ...] = ()
    products: tuple[Product, ...] = ()
    trait_error: float = 0.0  # the length of what was taken from a trait, where it was rounded beforehand
    # Two rows over the slots, whose product is such a trait in some unit. Planes number them after `Recipe.weights`.
    trait_factors: tuple[np.ndarray, ...] = ()


class Slots(NamedTuple):
    """The analysed samples, sorted by group and padded."""

    samples: np.ndarray  # int32: the store's sample in each slot, or -1
    edges: np.ndarray  # int32: where each group begins, and the last ends
    sizes: np.ndarray


class Chances(NamedTuple):
    """Each sample's chance of being a case, before a pair is fitted. It is `least + step * grade`."""

    least: float = 0.0
    step: float = 0.0
    grades: np.ndarray | None = None  # uint8, over the slots, and 0 in their padding; None if all chances are equal


class Limits(NamedTuple):
    """Which pairs are left out."""

    min_distance: int
    min_cell: int
    max_ld: float

    @property
    def exact_max_ld(self) -> float:
        """What an r² in float64 is compared with."""
        return self.max_ld + _LD_TIE


@dataclass(frozen=True)
class Recipe:
    """All that a scan's tiles have in common."""

    screen: Screen
    coding: Coding
    slots: Slots
    weights: np.ndarray  # unit vectors x slots: the traits' residuals, and then the model's basis after its groups
    n_traits: int
    visitor_planes: tuple[Plane, ...]
    owned_planes: tuple[Plane, ...]
    products: tuple[Product, ...]
    bit_planes: int  # classes 1 and 2, and missing calls if there are any; 0 where no count is needed
    limits: Limits
    coarse: Coarse
    # If each group's sum of ab is to come from counts, the slots of the bit planes, in which groups fill whole steps.
    group_slots: Slots | None = None
    chances: Chances = Chances()

    @property
    def has_grades(self) -> bool:
        """Whether this is a screen of tables whose samples differ in their chances."""
        return self.chances.grades is not None

    @property
    def bit_slots(self) -> Slots:
        return self.group_slots or self.slots

    @property
    def top(self) -> int:
        """The highest code that the kernels allow for."""
        return 2 if self.coding.bits == 2 else self.coding.top

    @property
    def lookahead(self) -> int:
        """How many tiles a GPU may have queued while an earlier one's hits are worked on."""
        return 12 if self.screen.is_of_tables else 3

    @property
    def n_sums(self) -> int:
        if self.has_grades:
            return self.bit_planes**2
        return sum(len(product.planes) for product in self.products)

    @property
    def n_vectors(self) -> int:
        return len(self.weights) - self.n_traits

    @property
    def refit_width(self) -> int:
        """How many float64 sums a pair has.

        Linear, of centred codes: ab, a²b, ab², a²b², ab times the trait and each vector, and ab in each group.
        Classes: the count and the trait's sum in each of the nine cells, and its squares in all of them.
        Tables: the cases in each cell, then the controls, and then the sum of any grades.
        """
        if self.screen.is_of_tables:
            return 27 if self.has_grades else 18
        if self.screen == Screen.LINEAR:
            return 5 + self.n_vectors + len(self.slots.sizes)
        return 19

    def errors(self, rounding: float, addition: float) -> tuple[float, float, float]:
        """Bounds on the error of the sums, given the errors of rounding two operands and of one addition.

        For a product z of two markers they are: in its sum with a trait, over |z|; in a moment Σxy, over |x| |y|; and
        in the length of its coordinates in the basis, over |z|.
        """
        n_slots = int(self.slots.edges[-1])
        n_groups = len(self.slots.sizes)
        is_counted = self.coding.bits == 2  # the moments of calls come from exact counts, and not from products
        n_additions = min(n_slots, SEGMENT) + n_slots // SEGMENT + 1
        product_error = rounding + addition * n_additions
        moment_error = 2e-6 + 1.2e-7 * (self.n_vectors + n_groups)
        if not is_counted:
            moment_error += product_error
        if self.group_slots:  # a group's sum is a difference of two float32 sums over up to all the samples
            sizes = self.slots.sizes
            group_error = 1.5e-6 * float(sizes.sum() * (1 / sizes).sum()) ** 0.5
            return product_error, moment_error, product_error * self.n_vectors**0.5 + group_error
        n_inexact_coordinates = max(self.n_vectors, 0)  # a test of tables has no basis
        if n_groups > 1 or not is_counted:
            n_inexact_coordinates += 1  # for all the groups together
        return product_error, moment_error, product_error * n_inexact_coordinates**0.5

    def group_units(self) -> np.ndarray:
        """What turns each group's sum into a coordinate."""
        return (self.slots.sizes**-0.5).astype(np.float32)


class Side(NamedTuple):
    """A block of markers, ready for either side of a tile. Its arrays are padded."""

    levels: Any  # float64, markers x 4: the mean code, the code that counts as 0, a code's unit, the commonest class
    codes: Any  # uint16, markers x slots
    planes: Any  # planes x markers x slots
    bits: Any
    counts: Any  # float32: the samples in each bit plane
    coarse: Any = None  # int8, planes x markers x slots


class Described(NamedTuple):
    """What a screen needs to know of a side's markers. These are padded NumPy arrays."""

    turns: np.ndarray  # int32: see `is_paired`; -1 in the padding
    places: np.ndarray  # int64: on one line through the genome
    records: np.ndarray  # float32, fields x markers


class Window(NamedTuple):
    """A part of a tile."""

    top: int
    bottom: int
    left: int
    right: int

    @property
    def area(self) -> int:
        return (self.bottom - self.top) * (self.right - self.left)

    def halves(self) -> tuple["Window", "Window"]:
        """Cut across the longer side."""
        if self.bottom - self.top > self.right - self.left:
            middle = (self.top + self.bottom) // 2
            return self._replace(top=middle), self._replace(bottom=middle)
        middle = (self.left + self.right) // 2
        return self._replace(left=middle), self._replace(right=middle)


class PairHits(NamedTuple):
    """The pairs of a window that may reach a cut or that the screen cannot judge, as NumPy arrays."""

    is_whole: bool  # False if there were more than fit, in which case the outcomes mean nothing
    outcomes: np.ndarray  # a count for each of OUTCOMES, without the hits on the first trait
    pairs: np.ndarray  # int32, hits x 3: the row, the column and the trait
    sums: np.ndarray  # hits x refit_width
    bounds: np.ndarray | None = None  # on their statistics, from a screen that gives all the hits that fit
    stats: np.ndarray | None = None  # their float64 statistics, or NaN for those that the back end leaves to the host


def is_paired(visitor: Any, owned: Any) -> Any:
    """Whether a pair is tested with its markers on these sides, given their turns.

    Markers that are in both sets are numbered, and the number is their turn. The other markers have -1. Two markers
    that have turns could be tested either way round, and odd and even turns decide which. If both turns are odd or both
    are even, the earlier marker is the visitor; otherwise the later one is. So every marker, and every stretch of
    markers, has equal work.
    """
    is_in_one_set = (visitor < 0) | (owned < 0)
    parities_differ = (visitor ^ owned) & 1
    return is_in_one_set | ((visitor != owned) & (parities_differ == (visitor > owned)))


def padded(n_markers: int) -> int:
    """The next multiple of PADDING."""
    return n_markers + -n_markers % PADDING


class Tiles(ABC):
    """A back end's pair kernels, for one recipe."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe

    @abstractmethod
    def side(self, genotypes: Any, positions: np.ndarray, levels: np.ndarray, is_owned: bool) -> Side:
        """Expand some packed rows. The side does not refer to them afterwards."""

    def sums(self, visitors: Side, owned: Side, pairs: np.ndarray) -> np.ndarray:
        """The float64 sums of some pairs, as in `PairHits`. Only a recipe with products is sure to have this."""
        raise NotImplementedError

    @abstractmethod
    def ready(self, side: Side, described: Described) -> Any:
        """A side with its description, in the form that `screen` takes."""

    @abstractmethod
    def screen(
        self, visitors: Any, owned: Any, window: Window, cuts: Any, capacity: int, is_coarse: bool
    ) -> Callable[[int], PairHits]:
        """Begin a screen, and give the function that waits for its hits.

        That function is told how many hits to give if there are more than `capacity`.

        `cuts` is float32, traits x (1 + MAX_DF): for each df, the share of the unexplained squares (linear) or the
        size of the statistic below which a pair is of no interest.
        """
