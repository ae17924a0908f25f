"""The samples and markers of a store that pass the filters, as a source that can be written again."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from ..comm import Comm
from ..engine.counting import NO_LIMITS
from ..errors import InputError, count
from ..genotypes import Batch, Markers, Source, by_ranges
from ..log import Log
from ..options import ConvertOptions
from ..store import Store
from .call_filters import CallFilters
from .markers import choose_markers, limits_of
from .samples import sifted, unwanted_samples

_BATCH_GENOTYPES = 1 << 22


class _HeldMap:
    """A store's map in memory, as bytes. Out of file order, each batch would otherwise read every page of it."""

    def __init__(self, store: Store) -> None:
        self.positions = np.empty(store.n_markers, np.int64)
        self._centimorgans = np.empty(store.n_markers)
        self._ends = np.zeros(store.n_markers + 1, np.int64)  # of each marker's texts
        self._texts = bytearray()
        for number, start in enumerate(range(0, store.n_markers, store.page_markers)):
            page = store.page(number)
            stop = start + len(page.name)
            self.positions[start:stop] = page.pos
            self._centimorgans[start:stop] = page.cm
            texts = zip(page.name, page.chrom, page.effect_allele, page.other_allele, strict=True)
            encoded = ["\n".join(of_marker).encode() for of_marker in texts]
            self._ends[start + 1 : stop + 1] = len(self._texts) + np.cumsum(list(map(len, encoded)))
            self._texts += b"".join(encoded)

    def markers(self, indices: np.ndarray) -> Markers:
        spans = zip(self._ends[indices].tolist(), self._ends[indices + 1].tolist(), strict=True)
        texts = [self._texts[start:stop].decode().split("\n") for start, stop in spans]
        names, chromosomes, effects, others = map(list, zip(*texts, strict=True))
        return Markers(names, chromosomes, self.positions[indices], self._centimorgans[indices], effects, others)


class Subset:
    """Making one is collective. Frequencies and missing calls are counted among the samples that are kept."""

    def __init__(self, store: Store, options: ConvertOptions, comm: Comm, log: Log, threads: int) -> None:
        self._store = store
        self._map: Store | _HeldMap = store
        call_filters = CallFilters(store, None, comm, log, threads)
        if options.max_sample_missing < 1:
            call_filters.note_missing_shares()
        self._is_kept = sifted(store.n_samples, unwanted_samples(options, store.samples, log)).analysed
        self._n_samples = int(self._is_kept.sum())
        if not self._n_samples:
            raise InputError("--keep, --remove and --max-sample-missing leave no sample.")
        chosen = choose_markers(store, None, options, comm, log)
        if options.judges_heterozygotes:
            chosen = call_filters.passing(chosen, self._is_kept, options)
        mine = chosen.mine
        if limits_of(options) != NO_LIMITS:
            size = max(1, _BATCH_GENOTYPES // store.n_samples)
            batches = np.split(mine, range(size, len(mine), size))
            with ThreadPoolExecutor(threads) as pool:
                mine = np.concatenate(list(pool.map(partial(self._passing, options), batches)))
        self._indices = np.concatenate(comm.allgather(mine))
        if not len(self._indices):
            raise InputError("--min-maf, --min-mac and --max-missing leave no marker. Make them less strict.")
        if options.has_filters:
            log.say(
                f"The filters keep {len(self._indices):,} of {count(store.n_markers, 'marker')} "
                f"and {self._n_samples:,} of {count(store.n_samples, 'sample')}."
            )

    def source(self, name: str) -> Source:
        samples = self._store.samples.take(np.flatnonzero(self._is_kept).tolist())
        n_markers = len(self._indices)
        return Source(name, samples, n_markers, self._store.coding, partial(by_ranges, self._batch, n_markers))

    def group_chromosomes(self, log: Log) -> list[str]:
        """Name the chromosomes in order. If one's markers lie apart, sort all by chromosome and position."""
        numbers: dict[str, int] = {}
        chromosomes = []
        for page, rows in self._pages():
            names = self._store.texts("chrom", page)
            chromosomes.append(np.array([numbers.setdefault(names[row], len(numbers)) for row in rows], np.int32))
        chromosome = np.concatenate(chromosomes)
        if (chromosome[1:] < chromosome[:-1]).any():
            self._map = _HeldMap(self._store)
            self._indices = self._indices[np.lexsort((self._map.positions[self._indices], chromosome))]
            log.say("The markers are sorted by chromosome and position, since a chromosome's must stand together.")
        return list(numbers)

    def _pages(self) -> Iterator[tuple[int, list[int]]]:
        """Each page of the map that has chosen markers, with their rows in it."""
        size = self._store.page_markers
        starts = np.searchsorted(self._indices, np.arange(self._store.n_pages, dtype=np.int32) * size)
        for page, indices in enumerate(np.split(self._indices, starts[1:])):
            if len(indices):
                yield page, (indices % size).tolist()

    def _passing(self, options: ConvertOptions, indices: np.ndarray) -> np.ndarray:
        """Those of the markers that pass --max-missing, --min-maf and --min-mac, by the rule of the analyses."""
        coding = self._store.coding
        codes = coding.unpack(self._rows(indices), self._n_samples)
        is_called = codes != coding.missing
        n_called = is_called.sum(axis=1)
        total = codes.sum(axis=1, where=is_called, dtype=np.int64)
        return indices[limits_of(options).reasons(self._n_samples, coding, n_called, total) < 0]

    def _batch(self, start: int, stop: int) -> Batch:
        indices = self._indices[start:stop]
        return self._rows(indices), self._map.markers(indices)

    def _rows(self, indices: np.ndarray) -> np.ndarray:
        """Packed rows of the kept samples, for markers in any order."""
        store = self._store
        rising, order = np.unique(indices, return_inverse=True)
        rows = np.empty((len(indices), store.row_bytes), np.uint8)
        store.read(rising, rows)
        if self._n_samples < store.n_samples:
            rows = store.coding.pack(store.coding.unpack(rows, store.n_samples)[:, self._is_kept])
        return rows[order]
