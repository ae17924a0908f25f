"""Where all of a store's markers lie, and the map's columns for the few that are reported."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ..comm import Comm
from ..formats.maps import MarkerMap
from ..genotypes import NO_POSITION, Samples
from ..store import Store


class Places(NamedTuple):
    chromosomes: list[str]  # in the order of the file
    chrom: np.ndarray  # each marker's place among them, or -1
    pos: np.ndarray


def page_places(store: Store, marker_map: MarkerMap | None, number: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of a page's markers: each one's place among the names of their chromosomes, those names, and the positions."""
    if marker_map:
        marker_map.place(page := store.page(number))
        chrom, pos = page.chrom, page.pos
    else:
        chrom, pos = store.texts("chrom", number), store.numbers("pos", number)
    codes, names = pd.factorize(np.array(chrom, object))
    return codes.astype(np.int16), names, pos


def read_places(store: Store, marker_map: MarkerMap | None, comm: Comm) -> Places:
    """Collective."""
    pages = [page_places(store, marker_map, number) for number in comm.share(store.n_pages)]
    pages, numbers = [page for part in comm.allgather(pages) for page in part], {"": -1}
    chroms = [
        np.array([numbers.setdefault(own, len(numbers) - 1) for own in names], np.int32)[codes]
        for codes, names, _ in pages
    ]
    return Places(list(numbers)[1:], np.concatenate(chroms), np.concatenate([pos for *_, pos in pages]))


def marker_columns(store: Store, marker_map: MarkerMap | None, indices: np.ndarray) -> pd.DataFrame:
    """A row for each index, which counts from 0 here and from 1 in the table."""
    distinct, which = np.unique(indices.astype(np.int64), return_inverse=True)
    found = store.markers(distinct)
    if marker_map:
        marker_map.place(found)

    def texts(column: list[str]) -> pd.api.extensions.ExtensionArray:
        return pd.array([text or None for text in column], "string")

    columns = {"marker": pd.array(found.name, "string"), "index": distinct + 1, "chrom": texts(found.chrom)}
    columns["pos"] = pd.arrays.IntegerArray(found.pos.astype(np.int64), found.pos == NO_POSITION)
    columns |= {"effect_allele": texts(found.effect_allele), "other_allele": texts(found.other_allele)}
    return pd.DataFrame({name: column.take(which) for name, column in columns.items()})


def sample_columns(samples: Samples, which: np.ndarray) -> pd.DataFrame:
    """The columns by which a table of traits names these samples."""
    columns = (
        {"FID": samples.family_ids, "IID": samples.ids}
        if samples.family_ids and samples.ids_repeat
        else {"id": samples.ids}
    )
    return pd.DataFrame(columns, dtype="string")[which].reset_index(drop=True)
