"""Where a store's markers lie."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ..comm import Comm
from ..formats.maps import MarkerMap
from ..genotypes import Places
from ..store import Store


class PagePlaces(NamedTuple):
    """Of the markers on one page of the store's map."""

    chrom: np.ndarray  # each marker's place among the names
    names: np.ndarray  # of the page's chromosomes
    pos: np.ndarray


def page_places(store: Store, marker_map: MarkerMap | None, number: int) -> PagePlaces:
    if marker_map:
        page = store.page(number)
        marker_map.place(page)
        return _coded(page.chrom, page.pos)
    positions = store.numbers("pos", number)
    if (only := store.only_text("chrom", number)) is not None:
        return PagePlaces(np.zeros(len(positions), np.int16), np.array([only], object), positions)
    return _coded(store.texts("chrom", number), positions)


def _coded(chromosomes: list[str], positions: np.ndarray) -> PagePlaces:
    codes, names = pd.factorize(np.array(chromosomes, object))
    return PagePlaces(codes.astype(np.int16), names, positions)


def read_places(store: Store, marker_map: MarkerMap | None, comm: Comm) -> Places:
    """Collective. Of all the markers."""
    mine = [page_places(store, marker_map, number) for number in comm.share(store.n_pages)]
    pages = [page for of_rank in comm.allgather(mine) for page in of_rank]
    numbers = {"": -1}
    chromosomes = []
    for page in pages:
        of_names = [numbers.setdefault(name, len(numbers) - 1) for name in page.names]
        chromosomes.append(np.array(of_names, np.int32)[page.chrom])
    return Places(list(numbers)[1:], np.concatenate(chromosomes), np.concatenate([page.pos for page in pages]))
