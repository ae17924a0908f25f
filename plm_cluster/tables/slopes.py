"""`slopes.tsv`: each reported marker's slope in each level of the factor of --interact."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..numerals import real_texts
from ..stats.marker_terms import SLOPE, SLOPE_SE
from ..study.study import Study
from ..study.traits import Traits
from ..texts import Texts
from ..tsv import name_texts, table_bytes
from .labels import TEXT, marker_columns, marker_texts
from .scan_rows import TraitRows, pieces_of

SLOPES = "slopes.tsv"


class _SlopeRows(NamedTuple):
    """The arrays have an entry for each row."""

    labels: list[tuple[str, str]]  # of each trait and level
    label_of_row: np.ndarray
    indices: np.ndarray
    beta: np.ndarray
    se: np.ndarray


def slope_bytes(study: Study[Traits], traits: Mapping[str, TraitRows], threads: int) -> Iterator[bytes | memoryview]:
    yield from table_bytes(list(slope_frame(study, {})), partial(_texts, study), pieces_of(traits), threads)


def slope_frame(study: Study[Traits], traits: Mapping[str, TraitRows]) -> pd.DataFrame:
    slopes = _slopes(traits)
    table = marker_columns(study.store, study.map, slopes.indices)
    table.insert(0, "trait", pd.array([trait for trait, _ in slopes.labels], TEXT).take(slopes.label_of_row))
    levels = pd.array([level for _, level in slopes.labels], TEXT).take(slopes.label_of_row)
    return table.assign(level=levels, beta=slopes.beta, se=slopes.se)


def _texts(study: Study[Traits], traits: Mapping[str, TraitRows]) -> list[Texts]:
    slopes = _slopes(traits)
    return [
        name_texts(trait for trait, _ in slopes.labels).take(slopes.label_of_row),
        *marker_texts(study.store, study.map, slopes.indices),
        name_texts(level for _, level in slopes.labels).take(slopes.label_of_row),
        real_texts(slopes.beta),
        real_texts(slopes.se),
    ]


def _slopes(traits: Mapping[str, TraitRows]) -> _SlopeRows:
    """A marker's levels follow one another. Traits may differ in their levels."""
    labels: list[tuple[str, str]] = []
    parts = [(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0), np.empty(0))]
    for trait, (_, rows) in traits.items():
        levels = [name.removeprefix(SLOPE) for name in rows if name.startswith(SLOPE)]
        label_of_row = np.tile(len(labels) + np.arange(len(levels)), len(rows["index"]))
        beta = np.column_stack([rows[SLOPE + level] for level in levels]).ravel()
        se = np.column_stack([rows[SLOPE_SE + level] for level in levels]).ravel()
        parts.append((label_of_row, np.repeat(rows["index"], len(levels)), beta, se))
        labels += [(trait, level) for level in levels]
    return _SlopeRows(labels, *map(np.concatenate, zip(*parts, strict=True)))
