"""What all the scans of one trait share, and the work on listed pairs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from ... import stopping
from ...backends.base import Array, Backend, pitch
from ...backends.tiles import Limits
from ...stats.algebra import NUMPY, Algebra
from ...stats.basis import Whitening
from ...stats.least_squares import LinearFit
from ...stats.pair_fits import PairFits, fit_products, product_rows
from ...stats.spectrum import Covariance
from ..counting import left_out_row
from ..reader import RowSource, read_rows, spans
from ..slice import Slice
from .columns import PairColumns

if TYPE_CHECKING:
    from ...stats.logistic_fit import LogisticFit

T = TypeVar("T")
_BATCH_VALUES = 1 << 16  # genotypes of one side that a thread fits at once, so that they stay in its cache
_MOST_THREADS = 4  # more threads only wait for Python's lock
_HELD_VALUES = 1 << 21  # dosages in float64 that the back end holds at once
FEW_PAIRS = 4  # the host fits so many before a GPU could answer
_WHITENED_PAIRS = 64  # the fewest in a batch, since each batch reads all the eigenvectors
_WHITENED_VALUES = 1 << 23  # in a batch on a GPU that holds the eigenvectors, and has set room aside with them
_COLUMN_VALUES_ON_GPU = 1 << 20  # in each of the dozen columns of a batch that is calibrated
_MOST_COLUMNS = 4096  # pairs in such a batch
_BATCH_BYTES_ON_GPU = 1 << 28  # at most, in all the arrays of a batch that is fitted or calibrated
_MOST_ENLARGED = 8  # times, between scans
_BAND = 16  # first markers whose pairs are sorted together, by their second markers
_READ_BYTES = 1 << 24


class _PairRows(NamedTuple):
    """The packed rows of some pairs' distinct markers, and the two rows of each pair."""

    rows: np.ndarray
    pairs: np.ndarray  # int32, pairs x 2


class _Terms(NamedTuple):
    """A batch of pairs, as `fit_products` takes it."""

    rows: Array
    markers: np.ndarray  # for each row, a number for its marker, or -1 if it is the room for a product


class _EachRowOnce(NamedTuple):
    """The `Whitening` of one batch's terms, among which a marker may stand many times."""

    covariance: Whitening
    backend: Backend
    terms: _Terms

    def whitened(self, rows: Array, source: Algebra = NUMPY) -> Array:
        backend = self.backend
        markers = self.terms.markers
        names = np.where(markers < 0, -1 - np.arange(len(markers)), markers)  # no two products are the same
        _, examples, places = np.unique(names, return_index=True, return_inverse=True)
        distinct = backend.take(rows, backend.to_backend(examples))
        return backend.take(self.covariance.whitened(distinct, backend), backend.to_backend(places))

    def as_weights(self, rows: np.ndarray) -> np.ndarray:
        return self.covariance.as_weights(rows)


@dataclass(frozen=True)
class PairSetting:
    """In its methods, `first` and `second` are the places in the file of each pair's two markers."""

    source: RowSource
    backend: Backend
    analysed: np.ndarray  # a flag for each sample of the store
    values: np.ndarray  # the trait's values in the analysed samples
    is_status: bool  # whether the values are 1 for a case and 0 for a control
    has_missing: bool  # whether any call is missing
    limits: Limits
    loaded: Slice | None = None  # this rank's markers, whose rows need not be read again
    n_pairs: int = 0  # in a whole scan
    calibrates: bool = False  # whether a small nominal p is checked by robust tests
    factors: tuple[np.ndarray, ...] = ()  # for each of the model's factors, the level of each analysed sample
    covariates: tuple[np.ndarray, ...] = ()  # likewise, the values of its numeric covariates
    fit_without_loci: LinearFit | None = None  # if the model holds main loci that the run chose itself
    mixed: "LogisticFit | None" = None  # for a status in related samples, if it has a genetic effect
    is_stratified: bool = False  # whether the trait is permuted within sets of samples

    def screened_fit(self, fit: LinearFit) -> LinearFit:
        """The model whose columns a screen holds. The main loci reach it only through the residual of `fit`."""
        return self.fit_without_loci or fit

    def rows(self, indices: np.ndarray) -> np.ndarray:
        """The padded rows of a few markers, in rising order."""
        if not self.loaded:
            return read_rows(self.source, indices)
        positions = np.searchsorted(self.loaded.indices, indices.astype(self.loaded.indices.dtype))
        is_loaded = self.loaded.indices.take(positions, mode="clip") == indices
        if is_loaded.all():
            return self.loaded.rows(positions)
        rows = np.empty((len(indices), pitch(self.source.coding, self.source.n_samples)), np.uint8)
        rows[is_loaded] = self.loaded.rows(positions[is_loaded])
        rows[~is_loaded] = read_rows(self.source, indices[~is_loaded])
        return rows

    def codes(self, rows: np.ndarray) -> np.ndarray:
        """The codes in some packed rows, as markers x the analysed samples."""
        codes = self.source.coding.unpack(rows, self.source.n_samples)
        return codes if self.analysed.all() else codes[:, self.analysed]

    def over_pairs(
        self, work: Callable[[np.ndarray, np.ndarray], T], first: np.ndarray, second: np.ndarray, least: int = 1
    ) -> list[T]:
        """Call `work` on the codes of both markers, on several threads, for small batches of about `least` or more."""

        def work_on_rows(rows: np.ndarray, pairs: np.ndarray) -> T:
            return work(self.codes(rows[pairs[:, 0]]), self.codes(rows[pairs[:, 1]]))

        batch_size = max(least, _BATCH_VALUES // self.source.n_samples)
        results = []
        for rows, pairs in self._read(first, second):
            results += self._in_threads(partial(work_on_rows, rows), pairs, batch_size)
        return results

    @property
    def enlargement(self) -> int:
        """So many times larger may a GPU's batches be between scans, when they have the room of the tiles.

        A small batch takes longer to launch than to compute.
        """
        room = self.loaded.plan.work.n_bytes if self.loaded else 0
        return min(max(room // _BATCH_BYTES_ON_GPU, 1), _MOST_ENLARGED)

    def product_fits(
        self, fit: LinearFit, residual: np.ndarray, first: np.ndarray, second: np.ndarray, enlargement: int = 1
    ) -> PairFits:
        """The test of the product of each pair's dosages, for a `residual` of the model `fit`."""
        if fit.covariance:
            return self._whitened_fits(fit, residual, first, second)
        algebra = self._algebra_for(first)
        work = partial(fit_products, fit, fit.basis.copy_to(algebra, room=0), residual)
        return PairFits.joined(self._over_terms(work, first, second, algebra, enlargement))

    def column_batches(
        self, first: np.ndarray, second: np.ndarray, are_whitened: bool
    ) -> Iterator[tuple[slice, PairColumns]]:
        """Some pairs in batches, each with its places among them. No scan may be running."""
        backend = self.backend
        samples = backend.to_backend(np.flatnonzero(self.analysed).astype(np.int32))
        n_values = self.enlargement * _COLUMN_VALUES_ON_GPU if backend.device else _BATCH_VALUES
        batch_size = min(max(n_values // len(samples), _WHITENED_PAIRS if are_whitened else 1), _MOST_COLUMNS)
        n_done = 0
        for rows, pairs in self._read(first, second):
            for start, stop in spans(0, len(pairs), batch_size):
                stopping.check()
                places = slice(n_done + start, n_done + stop)
                yield places, PairColumns(backend, self.source.coding, samples, rows[pairs[start:stop].T])
            n_done += len(pairs)

    def imputed_ld(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Each pair's r², with a missing call at its marker's mean."""
        algebra = self._algebra_for(first)

        def of_batch(terms: Array) -> np.ndarray:
            products = algebra.to_host(algebra.grams(terms, 3))
            return products[:, 0, 1] ** 2 / (products[:, 0, 0] * products[:, 1, 1])

        return np.concatenate([np.empty(0), *self._over_terms(of_batch, first, second, algebra)])

    def cell_sums(self, first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Pairs x weights x 3 x 3: each cell's sums of some `weights`, as rows over the analysed samples."""
        over_all_samples = np.zeros((len(weights), len(self.analysed)))
        over_all_samples[:, self.analysed] = weights
        parts = [np.empty((0, len(weights), 3, 3))]
        for rows, pairs in self._read(first, second):
            stopping.check()
            genotypes = self.backend.to_backend(rows)
            parts.append(self.backend.cell_sums(genotypes, self.source.coding, pairs, over_all_samples))
        return np.concatenate(parts)

    def correlations(self, indices: np.ndarray) -> np.ndarray:
        """Markers x markers, for some that vary and are in rising order. A missing call is its marker's mean."""
        backend = self.backend
        coding = self.source.coding
        genotypes = backend.to_backend(self.rows(indices))
        left_out = backend.to_backend(left_out_row(coding, self.analysed))
        n_called, total, _ = backend.to_host(backend.moments(genotypes, coding, left_out))
        means = backend.to_backend(total / n_called)
        ones = backend.to_backend(np.ones(len(indices)))
        samples = np.flatnonzero(self.analysed).astype(np.int32)
        products = np.zeros((len(indices), len(indices)))
        for start, stop in spans(0, len(samples), _HELD_VALUES // len(indices)):
            centred = backend.unpacked(genotypes, coding, backend.to_backend(samples[start:stop]), means, ones)
            products += backend.to_host(backend.products(centred, centred))
        per_length = products.diagonal() ** -0.5
        return products * per_length * per_length[:, None]

    def tables(self, first: np.ndarray, second: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Pairs x groups x 3 x 3 counts of calls. `groups` has flags, as groups x the analysed samples."""
        return self.cell_sums(first, second, groups).astype(np.int64)

    def by_status(self, first: np.ndarray, second: np.ndarray, status: np.ndarray) -> np.ndarray:
        """The `tables` of the cases and of the controls. A sample whose status is NaN is in neither."""
        return self.tables(first, second, np.array([status == 1, status == 0]))

    def _in_threads(self, work: Callable[[np.ndarray], T], pairs: np.ndarray, batch_size: int) -> list[T]:
        batches = spans(0, len(pairs), batch_size)
        results: list[Any] = [None] * len(batches)

        def run(start: int, stop: int) -> None:
            for number in range(start, stop):
                stopping.check()
                results[number] = work(pairs[slice(*batches[number])])

        self.backend.spread(run, len(batches), max(2, len(batches) // _MOST_THREADS))
        return results

    def _algebra_for(self, first: np.ndarray) -> Algebra:
        """Where the pairs of these first markers are fitted."""
        return self.backend if self.backend.device and len(first) > FEW_PAIRS else NUMPY

    def _whitened_fits(self, fit: LinearFit, residual: np.ndarray, first: np.ndarray, second: np.ndarray) -> PairFits:
        """Whitening a row takes samples² operations. So pairs that share markers go together, and share those rows."""
        assert isinstance(fit.covariance, Covariance)
        basis = fit.basis.copy_to(self.backend, room=0)
        band = np.unique(first, return_inverse=True)[1] // _BAND
        order = np.lexsort((second, band))
        n_at_once = _WHITENED_PAIRS
        if self.backend.device and fit.covariance.spectrum.algebra is self.backend:
            n_at_once = max(n_at_once, _WHITENED_VALUES // (3 * fit.n))
        parts = []
        for terms in self._batches(first[order], second[order], n_at_once):
            basis.covariance = _EachRowOnce(fit.covariance, self.backend, terms)
            parts.append(fit_products(fit, basis, residual, terms.rows))
        return PairFits.joined(parts).take(np.argsort(order))

    def _over_terms(
        self, work: Callable[[Array], T], first: np.ndarray, second: np.ndarray, algebra: Algebra, enlargement: int = 1
    ) -> list[T]:
        """Call `work` on batches of the `terms` of `fit_products`, on the host's threads or in the GPU's memory."""
        coding = self.source.coding

        def work_on_codes(a: np.ndarray, b: np.ndarray) -> T:
            return work(product_rows(coding.impute(a), coding.impute(b)))

        if algebra is NUMPY:
            return self.over_pairs(work_on_codes, first, second)
        n_at_once = enlargement * _HELD_VALUES // (3 * len(self.values))
        return [work(terms.rows) for terms in self._batches(first, second, n_at_once)]

    def _batches(self, first: np.ndarray, second: np.ndarray, least: int) -> Iterator[_Terms]:
        """The terms of at least so many pairs at a time, in the back end."""
        backend = self.backend
        samples = backend.to_backend(np.flatnonzero(self.analysed).astype(np.int32))
        for rows, pairs in self._read(first, second):
            genotypes = backend.to_backend(rows)
            # A position of -1 gives a row of zeros, which is the room for the product.
            positions = np.pad(pairs.astype(np.int64), ((0, 0), (0, 1)), constant_values=-1)
            for start, stop in spans(0, len(pairs), max(least, _HELD_VALUES // (3 * len(samples)))):
                stopping.check()
                wanted = positions[start:stop].ravel()
                distinct, places = np.unique(wanted, return_inverse=True)
                centred, _ = backend.centred(genotypes, backend.to_backend(distinct), self.source.coding, samples)
                yield _Terms(backend.take(centred, backend.to_backend(places)), wanted)

    def _read(self, first: np.ndarray, second: np.ndarray) -> Iterator[_PairRows]:
        row_bytes = self.source.coding.row_bytes(self.source.n_samples)
        most_pairs = max(_READ_BYTES // 2 // row_bytes, 2 * self.backend.threads)
        for start, stop in spans(0, len(first), most_pairs):
            both = np.column_stack([first[start:stop], second[start:stop]])
            indices, pairs = np.unique(both, return_inverse=True)
            yield _PairRows(self.rows(indices), pairs.astype(np.int32))
