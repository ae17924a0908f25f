"""Products with the relationship matrix K = X'X / m, from its packed markers. No matrix of samples is ever formed.

Each rank keeps an even share of the m markers in memory. A product v K is a pass for u = X v, a transposed pass for
X'u, and a sum over the ranks.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from ..backends.base import SHORT_BITS, TURNED_BYTES, Array, Backend, pitch
from ..comm import Comm
from ..errors import InputError
from ..genotypes import Coding
from ..log import Log, size_text
from ..stats.algebra import Algebra, Groups, copy_of
from ..stats.leading import n_leading
from .counting import NO_LIMITS, MarkerLimits, counting, start_filtered
from .machine import Machine
from .reader import Reader, RowSource, StoreShape, read_rows, spans

T = TypeVar("T")
_BATCH_VALUES = 1 << 25  # in the rows that share a product
_LEAST_WIDTH = 8
_MOST_WIDTH = 256
_BATCHES_HELD = 10  # by a solver and its product, at once
_MARKER_VALUES = 5  # for each marker and row of a batch: its sum, and the weights of the transposed pass
_BLOCK_BYTES = 1 << 26  # of rows that are moved at once
_CPU_BLOCK = 1 << 13  # markers
_MOST_OF_ROOM = 0.75  # the rest is for the markers that are tested


def width_for(n_samples: int) -> int:
    """How many rows share a product. A power of two fills the kernels' groups of columns."""
    affordable = max(_BATCH_VALUES // n_samples, _LEAST_WIDTH)
    return min(1 << (affordable.bit_length() - 1), _MOST_WIDTH)


class KinshipPlan(NamedTuple):
    """Where a rank's share of the markers will live. Those that are not on the device are in host memory."""

    uses_device: bool
    on_device: int

    @classmethod
    def set_aside(cls, machine: Machine, mode: str, shape: StoreShape, n_markers: int, more_rows: int) -> "KinshipPlan":
        """Take the memory for so many markers out of the machine's rooms, with `more_rows` of samples on the host.

        These markers are read hundreds of times, and so come before those that are tested.
        """
        n_samples = shape.n_samples
        row_bytes = pitch(shape.coding, n_samples)
        width = width_for(n_samples)
        n_rows = _BATCHES_HELD * width + 2 * n_leading(n_samples)
        solver_bytes = 8 * (n_rows * n_samples + _MARKER_VALUES * width * n_markers)
        passing_bytes = min(TURNED_BYTES + _BLOCK_BYTES, 3 * n_markers * row_bytes)
        whole_bytes = solver_bytes + passing_bytes + n_markers * row_bytes

        plan = cls(uses_device=False, on_device=0)
        if machine.device_room is not None:
            spare = int(_MOST_OF_ROOM * machine.device_room) - solver_bytes - passing_bytes
            plan = cls(uses_device=spare >= 0, on_device=int(np.clip(spare // row_bytes, 0, n_markers)))
            if mode == "gpu" and plan != (True, n_markers):
                raise InputError(
                    f"--mode gpu does not fit: the kinship's markers need {size_text(whole_bytes / _MOST_OF_ROOM)} on "
                    f"the GPU, and {size_text(machine.device_room)} may be used. "
                    "Use --mode auto, more GPUs, or a larger --device-memory."
                )

        host_bytes = (n_markers - plan.on_device) * row_bytes + 8 * more_rows * n_samples
        if not plan.uses_device:
            host_bytes += solver_bytes
        if host_bytes > _MOST_OF_ROOM * machine.host_room:
            raise InputError(
                f"To keep the kinship's markers, a rank needs {size_text(host_bytes / _MOST_OF_ROOM)} of host "
                f"memory, and {size_text(machine.host_room)} may be used. Use more nodes, or a larger --host-memory."
            )
        device_bytes = solver_bytes + passing_bytes + plan.on_device * row_bytes if plan.uses_device else 0
        machine.set_aside(host_bytes, device_bytes)
        return plan


class MarkerMoments(NamedTuple):
    """Of a rank's markers, in codes, over some samples."""

    means: np.ndarray  # -1 less its place among `REASONS`, for a marker that is left out
    css: np.ndarray  # the centred sums of squares
    has_missing: bool


class ResidentMarkers:
    """A rank's share of the kinship's markers. Making it reads them. Those on the host go to a GPU at each use."""

    def __init__(
        self, backend: Backend, source: RowSource, indices: np.ndarray, on_device: int, comm: Comm, log: Log
    ) -> None:
        self.backend = backend
        self.comm = comm
        self.log = log
        self.source = source
        self.coding: Coding = source.coding
        self.n_samples = source.n_samples
        self.indices = indices
        row_bytes = pitch(self.coding, self.n_samples)
        moved_at_once = max(1, min(len(indices), _BLOCK_BYTES // row_bytes))
        self._host_block = moved_at_once if backend.device else _CPU_BLOCK

        reader = Reader(backend, source, indices, moved_at_once)
        self._on_device = backend.allocate(on_device, row_bytes)
        for (start, stop), rows in reader.blocks(spans(0, on_device, moved_at_once)):
            backend.put(rows, self._on_device[start:stop])
        self._on_host = np.zeros((len(indices) - on_device, row_bytes), np.uint8)
        for start, stop in spans(0, len(self._on_host), 16 * moved_at_once):
            reader.fill(on_device + start, self._on_host[start:stop])
        backend.pin(self._on_host)

    def blocks(self) -> Iterator[tuple[slice, Array]]:
        """Each block's positions, and its rows in the back end's memory."""
        on_device = len(self._on_device)
        if on_device:
            yield slice(0, on_device), self._on_device
        for start, stop in spans(0, len(self._on_host), self._host_block):
            yield slice(on_device + start, on_device + stop), self.backend.to_backend(self._on_host[start:stop])
            self.backend.synchronise()  # so that blocks do not pile up on the device

    def moments(self, analysed: np.ndarray, limits: MarkerLimits = NO_LIMITS) -> MarkerMoments:
        backend = self.backend
        filters = limits.filters(int(analysed.sum()), self.coding)
        counted = backend.to_backend(counting(self.coding, analysed))
        state = backend.new_state(len(self.indices))
        has_missing = False
        for block, rows in self.blocks():
            moments = backend.moments(rows, self.coding, counted)
            tally = start_filtered(backend, state.part(block.start, block.stop), moments, filters)
            has_missing |= tally.with_missing > 0
        return MarkerMoments(backend.to_host(state.mean), backend.to_host(state.css), has_missing)


class KinshipProducts:
    """K = Σ weight x x' over the markers x of all the ranks, centred. It is the `Products` of `stats.leading`.

    `counts` says how often each of the store's samples is in K. `weights` has one for each of this rank's markers, in
    codes. Only the root's vectors count, so ranks with different hardware cannot drift apart.
    """

    def __init__(
        self, markers: ResidentMarkers, counts: np.ndarray, moments: MarkerMoments, weights: np.ndarray
    ) -> None:
        backend = markers.backend
        self.algebra: Algebra = backend
        self.n = int(counts.sum())
        self.width = width_for(markers.n_samples)
        self._markers = markers
        self._comm = markers.comm
        self._count_products: Callable[[int], object] = lambda _: None
        self._weights = backend.to_backend(weights)
        self._means = backend.to_backend(moments.means)
        self._has_missing = moments.has_missing
        self._is_everyone = bool((counts == 1).all())
        self._samples = backend.to_backend(np.repeat(np.arange(len(counts), dtype=np.int32), counts))
        self._copy_edges = backend.to_backend(np.append(0, counts).cumsum(dtype=np.int32))
        self._one_group = backend.held_groups(Groups(np.zeros(self.n, np.intp)))

    def led(self, work: Callable[[], T]) -> T:
        """The root announces each product, and then that there are no more."""
        comm = self._comm
        if comm.is_root:
            with self._markers.log.progress("Multiplying by the kinship", None, "vectors") as self._count_products:
                result = work()
            comm.broadcast(None)
            return comm.broadcast(result)
        announced: tuple[int, bool] | None
        while announced := comm.broadcast(None):
            n_rows, is_rough = announced
            self._shared_product(np.empty((n_rows, self.n)), is_rough)
        return comm.broadcast(None)

    def times(self, rows: Array, is_rough: bool = False) -> Array:
        if len(rows) <= self.width:
            return self._batch_times(rows, is_rough)
        product = self.algebra.empty(*rows.shape)
        for start in range(0, len(rows), self.width):
            batch = slice(start, start + self.width)
            self.algebra.copy(self._batch_times(rows[batch], is_rough), product[batch])
        return product

    def centre(self, rows: Array) -> None:
        self.algebra.take_out_groups(rows, self._one_group)

    def centred_markers(self, indices: np.ndarray) -> Array:
        return centred_codes(self._markers.backend, self._markers.source, indices, self._samples)

    def _batch_times(self, rows: Array, is_rough: bool) -> Array:
        self.centre(rows)  # the markers are not centred, so they would magnify any rounding error in the mean
        if self._comm.size == 1:
            product = self._own_product(rows, is_rough)
        else:
            self._comm.broadcast((len(rows), is_rough))
            product = self.algebra.to_backend(self._shared_product(self.algebra.to_host(rows), is_rough))
        self.centre(product)
        self._count_products(len(rows))
        return product

    def _shared_product(self, rows: np.ndarray, is_rough: bool) -> np.ndarray:
        """Collective. On the root, the product of its rows."""
        self._comm.hand_out(rows)
        product = self.algebra.to_host(self._own_product(self.algebra.to_backend(rows), is_rough))
        self._comm.add_up(product)
        return product

    def _own_product(self, rows: Array, is_rough: bool) -> Array:
        """A rough one has short weights."""
        markers = self._markers
        backend = markers.backend
        if self._is_everyone:
            columns = copy_of(backend, rows) if is_rough else rows
        else:
            columns = backend.empty(len(rows), markers.n_samples)
            backend.add_copies(rows, self._copy_edges, columns)
        rounding = backend.shorten(columns, SHORT_BITS) if is_rough else None
        weights = backend.weights(columns, markers.coding, short=is_rough)
        del columns

        total = backend.zeros(len(rows), markers.n_samples)
        for block, genotypes in markers.blocks():
            means = self._means[block]
            of_missing = means if self._has_missing else None
            sums = backend.sums(genotypes, markers.coding, weights, of_missing)
            if rounding:  # the rounded columns no longer sum to zero, so the markers' means must be taken out
                backend.subtract(sums, rounding.totals[:, None], means[None])
            backend.add_transposed(total, genotypes, markers.coding, sums, self._weights[block], of_missing, is_rough)
        return total if self._is_everyone else backend.at_samples(total, self._samples)


def centred_codes(backend: Backend, source: RowSource, indices: np.ndarray, samples: Array) -> Array:
    """The codes of some of the store's markers less their means, as rows over some samples (int32, in the back end)."""
    distinct, places = np.unique(indices, return_inverse=True)
    genotypes = backend.to_backend(read_rows(source, distinct))
    dosages, _ = backend.centred(genotypes, backend.to_backend(places), source.coding, samples)
    backend.blend(dosages, 1 / source.coding.scale, dosages, 0.0)
    return dosages


def mean_weights(comm: Comm, moments: MarkerMoments, squared_scales: np.ndarray) -> tuple[np.ndarray, float]:
    """Collective. The weights that make K a mean over the markers whose scale is not 0, and K's trace."""
    n_used = sum(comm.allgather(np.count_nonzero(squared_scales)))
    weights = squared_scales / max(n_used, 1)
    return weights, math.fsum(comm.allgather(float(weights @ moments.css)))
