"""X'X on several CPU ranks, which divide its rows among them and so hold one copy in all.

Each rank reads a share of a block's markers, and sends their packed rows to the others. Each then unpacks the whole
block, and multiplies only for its own bands of rows, as far as the diagonal.
"""

from collections.abc import Iterable

import numpy as np

from ..backends.base import Backend
from ..comm import Comm
from ..engine.products import Unpacker, marker_scales
from ..engine.reader import RowSource, read_rows
from ..engine.slice import HeldRows
from .kinship import ProductEntry, joined_products
from .marker_sums import MarkerSum, row_start

_MOST_BAND_ROWS = 512


class BandedProductSum(MarkerSum[ProductEntry]):
    """What `ProductSum` gives with no filters. `add` is collective: all the ranks give it the same markers."""

    reasons = ("constant",)

    def __init__(
        self, backend: Backend, source: RowSource, analysed: np.ndarray, comm: Comm, is_standardised: bool
    ) -> None:
        self._source = source
        self._is_standardised = is_standardised
        self._analysed = analysed
        self._comm = comm
        super().__init__(self._unpacker_of(backend, source))
        self._bands = bands_of_ranks(self.unpacker.n, comm.size)
        self._products = {(start, stop): np.zeros((stop - start, stop)) for start, stop in self._bands[comm.rank]}

    def add(self, indices: np.ndarray) -> None:
        source = self._source
        rows = np.vstack(self._comm.allgather(read_rows(source, self._comm.share_of(indices))))
        block = HeldRows(source.coding, source.n_samples, indices, rows)
        self.unpacker = self._unpacker_of(self.unpacker.backend, block)
        super().add(indices)

    def entry(self, comm: Comm) -> ProductEntry:
        """The root takes the bands one at a time, so that no message is large. The other ranks get no sums."""
        n_samples = self.unpacker.n
        lower = np.empty(row_start(n_samples) if comm.is_root else 0)
        for owner, bands in enumerate(self._bands):
            for start, stop in bands:
                band = comm.gather(self._products.get((start, stop)))
                if comm.is_root:
                    is_lower = np.tri(stop - start, stop, start, dtype=bool)
                    lower[row_start(start) : row_start(stop)] = np.asarray(band[owner])[is_lower]
        return ProductEntry(lower=lower, **self._counts(Comm()))

    def joined(self, entries: Iterable[ProductEntry]) -> ProductEntry:
        return joined_products(entries)

    def _add_block(self, is_used: np.ndarray) -> None:
        unpacker = self.unpacker
        scales = marker_scales(unpacker.coding, unpacker.means, is_used, self._is_standardised)
        values = unpacker.values(unpacker.means, scales)
        for (start, stop), products in self._products.items():
            unpacker.backend.add_product(products, values[:, start:stop], values[:, :stop])

    def _unpacker_of(self, backend: Backend, source: RowSource) -> Unpacker:
        return Unpacker(backend, source, self._analysed)


def bands_of_ranks(n_rows: int, n_ranks: int) -> list[list[tuple[int, int]]]:
    """Each rank's bands, as starts and stops. They are dealt back and forth, since a later band is a longer one."""
    n_rounds = 2 * -(-n_rows // (2 * n_ranks * _MOST_BAND_ROWS))
    edges = np.linspace(0, n_rows, n_rounds * n_ranks + 1).astype(int).tolist()
    bands: list[list[tuple[int, int]]] = [[] for _ in range(n_ranks)]
    for number in range(n_rounds * n_ranks):
        round_number, place = divmod(number, n_ranks)
        owner = n_ranks - 1 - place if round_number % 2 else place
        if edges[number] < edges[number + 1]:
            bands[owner].append((edges[number], edges[number + 1]))
    return bands
