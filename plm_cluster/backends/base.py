"""What a back end offers.

Genotypes are rows of codes, padded with zeros to `pitch` bytes, and all sums are in units of one code. Arrays stay in
the back end's memory unless a method says that it gives a NumPy array.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..errors import PlmError
from ..genotypes import Coding
from ..stats.algebra import Algebra, Rounding
from ..switches import Switches
from .tiles import Recipe, Tiles

Array = Any  # NumPy's or CuPy's
T = TypeVar("T")
DISCOUNT = 0.99  # a rival matters less for each further step, since the guesses before that step may fail
GUESSABLE = 1e-5  # only a marker that surely keeps more than this share of its centred squares is guessed
LEADING_BITS = 16  # of a gain's mantissa
SHORT_BITS = 22  # a short column of weights is whole multiples of a power of two, with fewer than 2^22 in any weight
MOST_ROWS = 1 << 15  # of a batch of dense rows, which a GPU's grid must hold
STREAM_BUFFERS = 2  # on a device, one buffer is filled while the other is worked on
TURNED_BYTES = 1 << 28  # the most that a device takes for the rows that a transposed pass turns
# Why a marker cannot be tested. The kernels know the first four by their places.
REASONS = ("max_missing", "min_maf", "constant", "aliased", "min_mac")
FILTERS = ("max_missing", "min_maf", "min_mac")  # the reasons that are options
STATE_TYPES = (np.float64, np.float64, np.float64, np.float64, np.float32, np.float32)  # of the fields of `State`
STATE_BYTES = sum(np.dtype(kind).itemsize for kind in STATE_TYPES)


class DeviceFull(PlmError):
    """The GPU has no memory left for an allocation."""


class DeviceRefused(PlmError):
    """A GPU could not be opened. The text follows its name, as in "is full"."""


class Gpu(NamedTuple):
    """A GPU that this process can see."""

    number: int  # CUDA's, in this process
    name: str
    identity: str  # the same in every process of the host
    why_unusable: str = ""  # as for `DeviceRefused`


def pitch(coding: Coding, n_samples: int) -> int:
    """Bytes per padded row."""
    row_bytes = coding.row_bytes(n_samples)
    return row_bytes + -row_bytes % coding.alignment


class State(NamedTuple):
    """The running numbers of each marker x, with Q the model's basis and r its residual.

    A marker that is left out has a `css` of 0, and its `mean` is -1 less its place among `REASONS`.
    """

    mean: Array  # over the analysed samples; it stands in for a missing call
    css: Array  # the centred sum of squares
    s: Array  # |x|² - |Q'x|²
    c: Array  # x'r
    drift: Array  # float32: how far short weights may have moved s
    rivalry: Array  # float32: how near the marker came to the last guesses

    def part(self, start: int, stop: int) -> "State":
        if stop - start == len(self.s):
            return self
        return State(*(array[start:stop] for array in self))


class Filters(NamedTuple):
    """What a marker must pass to be tested."""

    n_samples: int
    top: int  # the code of the highest dosage
    max_missing: float
    min_maf: float
    least_minor: float = 0.0  # codes of the rarer allele. `start` ignores it, and `engine.counting` applies it.


class FilterTally(NamedTuple):
    """Counts of the markers that are left out, each under its first reason, and of kept markers with missing calls."""

    max_missing: int
    min_maf: int
    constant: int
    with_missing: int
    min_mac: int = 0  # as for `Filters.least_minor`


class Margins(NamedTuple):
    """How far the running numbers may be off, and so how a marker's gain c² / s is bounded.

    With |x|² = css + n mean², s may be off by its drift and `s_error` |x| √css more, and c by `c_error` |x| and
    `c_drift` √css more. The errors are those of float64, and the drifts are those of short weights.
    """

    n_samples: float
    s_error: float
    c_error: float
    aliased: float  # a marker with s under this share of css cannot enter
    slack: float  # gains this close to the best may tie with it
    c_drift: float = 0.0


FILTERS_ONLY = Margins(0.0, 0.0, 0.0, 0.0, 0.0)  # with these, no marker is aliased


class Contenders(NamedTuple):
    """The markers whose gain may reach `sure - slack`, as NumPy arrays in no particular order."""

    sure: float  # a gain that some marker is certain to have
    positions: np.ndarray
    at_most: np.ndarray  # the largest gain that each may have
    n_aliased: int  # in the whole state


class Trail(NamedTuple):
    """What `enter` keeps of some guessed steps, in the back end's memory. All is float64, and zero at first."""

    n_done: Array  # one number
    vectors: Array  # guesses x samples: the last rows of the basis
    effects: Array  # each vector's product with the residual
    rows: Array  # for each guess: its position, its effect, the rss that it leaves, its mean, and its coordinates


TRAIL_HEAD = 4  # the numbers in a trail's row before the coordinates


class GuessedSteps(NamedTuple):
    """What `check` holds the markers to. Its arrays are in the back end's memory.

    There is an effect q'r for each of some basis vectors q. The first `n_kept` vectors are taken out of the running
    numbers for good. The others are the guesses, whose gains are the squares of their effects. Each is only tried.
    """

    effects: Array
    rounding: Rounding  # that made each vector but the last short
    n_kept: int
    n_steps: int
    # Int32: how many of the last steps are lost, the number of challengers, and the position and first step of each.
    verdict: Array


# A marker's running numbers, with its sum `c` over one weight column.
HIT = np.dtype(
    [("column", np.int32), ("position", np.int32), ("c", np.float64), ("s", np.float64), ("mean", np.float64)]
)


@dataclass(frozen=True)
class Weights:
    """Weight columns in the form that a back end's `sums` takes."""

    n_columns: int
    data: Any
    offsets: Array  # where each column's means begin
    squared: bool  # whether the sums are Σ w x² and not Σ w x
    is_short: bool = False  # whether `data` is in the back end's form for short columns


class Backend(Algebra, ABC):
    """The arithmetic of one rank, on its CPU threads or on its GPU."""

    mode: str
    device: str | None = None  # the GPU's name
    has_coarse_planes = False
    short_columns = 0  # how many short columns cost no more than one does; 0 if they are as slow as any others
    counts_groups = False  # whether the screens of pairs of calls take each group's sums from counts
    scratch_values = 1 << 16  # how many sums one call may be asked for

    def __init__(self, threads: int, switches: Switches) -> None:
        self.threads = threads
        self.switches = switches
        self._pool = ThreadPoolExecutor(threads)

    def spread(self, work: Callable[[int, int], object], total: int, grain: int) -> None:
        """Call `work(start, stop)` on each thread, for an even part of `0..total` that is no smaller than `grain`."""
        n_parts = max(1, min(self.threads, total // grain))
        edges = [total * part // n_parts for part in range(n_parts + 1)]
        others = [self._pool.submit(work, edges[part], edges[part + 1]) for part in range(1, n_parts)]
        try:
            work(edges[0], edges[1])
        finally:
            for future in others:
                future.exception()  # waits, since no thread may outlive the arrays that it writes to
        for future in others:
            future.result()

    def close(self) -> None:
        self._pool.shutdown()

    def free_memory(self) -> int | None:
        """Free bytes on the device, if there is one."""
        return None

    def peak_memory(self) -> int | None:
        """The most bytes allocated on the device, if there is one."""
        return None

    def synchronise(self) -> None:
        """Wait for the work that has been queued."""

    def reserve(self, scratch_values: int, streamed_markers: int, row_pitch: int) -> None:
        """Take the memory for at least `scratch_values` sums, and for streaming blocks of `streamed_markers`."""
        self.scratch_values = max(self.scratch_values, scratch_values)

    def release(self) -> None:
        """Give back what was reserved or pinned, and all memory that is not in use."""

    def pin(self, array: np.ndarray) -> None:
        """Make a host array quick to copy to the device, until `release`."""

    def stream(self, blocks: Iterable[tuple[T, np.ndarray]]) -> Iterator[tuple[T, Array]]:
        """Bring labelled blocks of host rows to the back end, each while the one before it is worked on.

        A block is valid until the next is taken. The host's rows must last until the second after them is asked for.
        """
        return iter(blocks)

    def fetcher(self) -> Callable[[Array], np.ndarray]:
        """A `to_host` for what the work that is now queued will give. It does not wait for any later work."""
        return self.to_host

    def repeat(self, step: Callable[[], object], n_times: int) -> None:
        """Do a step again and again, with no Python between the times if the back end can.

        The step must use the same arrays each time, and must not bring any of them to or from the host.
        """
        for _ in range(n_times):
            step()

    def centred(self, genotypes: Array, positions: Array, coding: Coding, samples: Array) -> tuple[Array, Array]:
        """For some rows (int64) and rising samples (int32): the dosages less their means, and those means.

        A missing call counts as the mean, and so gives 0. A position of -1 gives a row of zeros.
        """
        wanted = self.to_host(positions)
        rows = self.to_host(self.take(genotypes, self.to_backend(np.maximum(wanted, 0))))
        places = self.to_host(samples)
        dosages = coding.impute(coding.unpack(rows, places[-1] + 1).take(places, axis=1))
        means = dosages.mean(axis=1)
        dosages -= means[:, None]
        dosages[wanted < 0] = 0
        return self.to_backend(dosages), self.to_backend(means)

    def flags_of_calls(self, genotypes: Array) -> tuple[Array, Array]:
        """Two arrays like these rows of calls, with a code of 1 for each heterozygote and for each missing call."""
        low_bits = genotypes & 0x55
        missing = low_bits & genotypes >> 1
        return low_bits ^ missing, missing

    @abstractmethod
    def new_state(self, n_markers: int) -> State:
        """Room for running numbers, which `start` fills."""

    @abstractmethod
    def allocate(self, n_markers: int, row_pitch: int) -> Array:
        """Rows of zeros."""

    @abstractmethod
    def put(self, rows: np.ndarray, out: Array) -> None:
        """Copy host rows, padded or not, into allocated ones."""

    def rows(self, genotypes: Array, positions: np.ndarray) -> np.ndarray:
        """Some rows, as a NumPy array."""
        return self.to_host(self.take(genotypes, self.to_backend(positions.astype(np.int64))))

    @abstractmethod
    def add_copies(self, columns: Array, edges: Array, out: Array) -> None:
        """out[:, i] = the sum of columns[:, edges[i] : edges[i + 1]], which may be empty. The edges are int32."""

    @abstractmethod
    def moments(self, genotypes: Array, coding: Coding, left_out: Array) -> Array:
        """The count, sum and sum of squares of each marker's calls (3 x markers, exact).

        `left_out` is one padded row with a missing call for each sample that is not analysed, and for the padding. With
        several such rows, the moments are added up. For projected markers it is their `moment_table`, and the moments
        are float64, with centred squares.
        """

    @abstractmethod
    def start(self, state: State, moments: Array, filters: Filters) -> FilterTally:
        """Set the running numbers for a model of the mean alone and a residual of zero."""

    @abstractmethod
    def weights(
        self,
        columns: Array,
        coding: Coding,
        offsets: np.ndarray | None = None,
        squared: bool = False,
        short: bool = False,
    ) -> Weights:
        """Prepare weight columns (columns x samples), on the host or in the back end. A sample not analysed has 0.

        A column's offset says where its means begin in those that `sums` is given. With `squared` weights,
        `sums` gives Σ w x² in place of Σ w x. `short` promises that the columns are so, which makes their sums quicker.
        """

    @abstractmethod
    def sums(self, genotypes: Array, coding: Coding, weights: Weights, means: Array | None) -> Array:
        """Σ w x, or Σ w x², for each weight column and marker (columns x markers), valid until the next call.

        `means` stand in for the missing calls, so in Σ w x² such a call counts as the square of its mean. None promises
        that no missing call has a weight.
        """

    @abstractmethod
    def add_transposed(
        self,
        total: Array,
        genotypes: Array,
        coding: Coding,
        factors: Array,
        scales: Array,
        means: Array | None,
        may_round: bool = False,
    ) -> None:
        """The transposed pass, for calls or dosages: total[column, sample] += Σ factor scale x over the markers.

        `factors` is columns x markers, and may be what `sums` gave. `scales` and `means` have a number for each marker.
        A missing call counts as its marker's mean or, with None, as 0. If it `may_round`, a back end that gains by it
        makes the columns of factor x scale short.
        """

    @abstractmethod
    def advance(self, state: State, sums: Array, factors: Array) -> None:
        """With d = each column's sum less its total times the marker's mean: s -= shrink * d², and c += shift * d.

        `sums` is columns x markers. `factors` is 3 x columns, and holds the shrinks, the shifts and the totals.
        """

    @abstractmethod
    def contenders(self, state: State, margins: Margins) -> Contenders:
        """The markers whose gain c² / s may be the largest, within the margins."""

    @abstractmethod
    def reasons(self, state: State, margins: Margins) -> np.ndarray:
        """As a NumPy array of int8, each marker's place among `REASONS`, or -1 if it can be tested."""

    @abstractmethod
    def peaks(self, state: State, sums: Array, least: float, best: Array) -> None:
        """Raise each column's `best` to its largest gain.

        A marker's gain in a column is sum² / s. A marker is passed over unless s is more than `least` times its css.
        """

    @abstractmethod
    def hits(self, state: State, sums: Array, least: float, cuts: Array) -> np.ndarray:
        """As a NumPy array of `HIT` in no order, the gains that reach their column's cut. Gains are as in `peaks`."""

    @abstractmethod
    def sampled(self, state: State, sums: Array, least: float, first: int, stride: int) -> np.ndarray:
        """As a NumPy array of columns x markers, the gains of the markers `first::stride`.

        Gains are as in `peaks`, and a marker that is passed over has -1.
        """

    @abstractmethod
    def unpacked(self, genotypes: Array, coding: Coding, samples: Array, centres: Array, scales: Array) -> Array:
        """Markers x some samples (int32) in float64: (code - centre) * scale, and 0 for a missing call."""

    @abstractmethod
    def add_product(self, total: Array, left: Array, right: Array | None = None) -> None:
        """total += left' right, in float64. With no `right` it is left' left, of which only the lower half is sure."""

    def add_product_of_calls(self, total: Array, genotypes: Array, coding: Coding, samples: Array) -> None:
        """As `add_product` with no `right`, for the calls less 1 of some samples (int32). None may be missing."""
        ones = self.to_backend(np.ones(len(genotypes)))
        self.add_product(total, self.unpacked(genotypes, coding, samples, centres=ones, scales=ones))

    @abstractmethod
    def leader_of(self, state: State, positions: Array) -> Callable[[], Array]:
        """A function that gives, as one int64, the one of `positions` whose gain c² / s is then the largest, or -1.

        Only a gain's LEADING_BITS count, so that of some twins the lowest position leads in spite of rounding error.
        A marker is passed over unless it is GUESSABLE.
        """

    @abstractmethod
    def enter(
        self,
        leader: Array,
        mean: Array,
        coordinates: Sequence[tuple[Array, Array]],
        rest: Array,
        residual: Array,
        trail: Trail,
    ) -> Array:
        """Put the leader on the trail as the next guess. Return the factors with which `advance` takes it out.

        `coordinates` are what two calls of `Basis.take_out` gave. The `rest` becomes q = rest / |rest|, and the
        `residual` r becomes r - (q'r) q. Both are single rows. A rest of zeros stays so, and changes nothing.
        """

    @abstractmethod
    def check(self, state: State, first: int, sums: Array | None, guessed: GuessedSteps, margins: Margins) -> None:
        """Hold some guessed steps of forward regression against the markers from position `first` on.

        A step is lost, with all after it, if a marker surely beats its guess. A marker is listed as a challenger if it
        may reach a guess before that; if the list is full, that step is lost too. A marker's rivalry becomes the
        largest, over the steps at which it is GUESSABLE, of its gain over the guess's, times DISCOUNT for each step
        before.
        """

    @abstractmethod
    def window_best(self, rivalry: Array, depth: int, lanes: int, out: Array) -> None:
        """Fill `out` (int64) with the position of the first maximum in each window.

        The markers are cut into stretches of `depth` x `lanes`, and a window is every `lanes`th marker of a stretch.
        """

    @abstractmethod
    def cell_sums(self, genotypes: Array, coding: Coding, pairs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """As a NumPy array of pairs x weights x 3 x 3, each weight's sum over each two-locus genotype of two rows.

        `pairs` is int32, and `weights` has a row over the store's samples for each. A dosage counts as the nearest of
        the two ends and the middle, and a sample that lacks either call is in no cell.
        """

    @abstractmethod
    def tiles(self, recipe: Recipe) -> Tiles:
        """The pair kernels."""
