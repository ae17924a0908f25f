"""The columns that name markers and samples in a table, and the joining of the traits' tables."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..formats.maps import MarkerMap
from ..genotypes import NO_POSITION, Samples
from ..numerals import whole_texts
from ..store import Store
from ..store.layout import TEXT_COLUMNS
from ..texts import Texts
from ..tsv import name_texts, safe_texts, with_missing

TEXT = "string"
WHOLE = "int64"
WHOLE_OR_MISSING = "Int64"
REAL = "float64"


def marker_columns(store: Store, marker_map: MarkerMap | None, indices: np.ndarray) -> pd.DataFrame:
    """A row for each index, which counts from 0 here and from 1 in the table."""
    distinct, rows = np.unique(indices.astype(np.int64), return_inverse=True)
    markers = store.markers(distinct)
    if marker_map:
        marker_map.place(markers)

    def missing_if_empty(texts: list[str]) -> pd.api.extensions.ExtensionArray:
        return pd.array([text or None for text in texts] if "" in texts else texts, TEXT)

    columns = {
        "marker": pd.array(markers.name, TEXT),
        "index": distinct + 1,
        "chrom": missing_if_empty(markers.chrom),
        "pos": pd.arrays.IntegerArray(markers.pos.astype(np.int64), markers.pos == NO_POSITION),
        "effect_allele": missing_if_empty(markers.effect_allele),
        "other_allele": missing_if_empty(markers.other_allele),
    }
    return pd.DataFrame({name: column.take(rows) for name, column in columns.items()})


def marker_texts(store: Store, marker_map: MarkerMap | None, indices: np.ndarray) -> list[Texts]:
    """The text of `marker_columns`. Without a map, no name becomes a Python object on its way from the store."""
    distinct, rows = np.unique(indices.astype(np.int64), return_inverse=True)
    if marker_map:
        markers = store.markers(distinct)
        marker_map.place(markers)
        positions = markers.pos
        names = {column: name_texts(getattr(markers, column)) for column in TEXT_COLUMNS}
    else:
        positions = store.numbers_of("pos", distinct)
        names = {column: safe_texts(Texts.of_lines(store.lines_of(column, distinct))) for column in TEXT_COLUMNS}

    def missing_if_empty(texts: Texts) -> Texts:
        return with_missing(texts, texts.starts == texts.stops)

    columns = [
        names["name"],
        whole_texts(distinct + 1),
        missing_if_empty(names["chrom"]),
        with_missing(whole_texts(positions), positions == NO_POSITION),
        missing_if_empty(names["effect_allele"]),
        missing_if_empty(names["other_allele"]),
    ]
    return [column.take(rows) for column in columns]


def marker_labels(store: Store, marker_map: MarkerMap | None, indices: Sequence[int]) -> dict[int, dict[str, Any]]:
    """The same as a row for each index, with the marker's name as its `term` too."""
    table = marker_columns(store, marker_map, np.array(indices))
    return dict(zip(indices, table.assign(term=table["marker"]).to_dict("records"), strict=True))


def sample_columns(samples: Samples, is_shown: np.ndarray) -> pd.DataFrame:
    """The columns by which a table of traits names some samples."""
    if samples.family_ids and samples.ids_repeat:
        table = pd.DataFrame({"FID": samples.family_ids, "IID": samples.ids}, dtype=TEXT)
    else:
        table = pd.DataFrame({"id": samples.ids}, dtype=TEXT)
    return table[is_shown].reset_index(drop=True)


def trait_column(trait: str, n_rows: int) -> pd.api.extensions.ExtensionArray:
    return pd.array([trait] * n_rows, TEXT)


def stacked(of_traits: Sequence[Mapping[str, pd.DataFrame]], names: Iterable[str]) -> dict[str, pd.DataFrame]:
    """Each of the named tables that any trait has, with one trait's rows below another's."""
    parts = {name: [tables[name] for tables in of_traits if name in tables] for name in names}
    return {name: pd.concat(tables, ignore_index=True) for name, tables in parts.items() if tables}


def frame_of(rows: Sequence[Mapping[str, Any]], kinds: Mapping[str, str]) -> pd.DataFrame:
    """A table with just the columns in `kinds`. A row that lacks one has a missing value there."""
    return pd.DataFrame({name: pd.array([row.get(name) for row in rows], kind) for name, kind in kinds.items()})
