"""`residuals.tsv` of `forward`: a row for each sample, and a column for each trait and chromosome."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from ..engine.reader import spans
from ..genotypes import Samples
from ..models.design import Design
from ..tsv import table_text
from .labels import TEXT, sample_columns

RESIDUALS = "residuals.tsv"
_SAMPLE = ""  # in a trait's own table, the column of each row's place among the genotyped samples
_CELLS_AT_ONCE = 1 << 21  # that are held as text
_SAVING_COPIES = 4  # of one trait's table, while a checkpoint writes or reads it


def held_bytes(design: Design, n_samples: int, n_chromosomes: int, n_traits: int) -> int:
    """The memory of all the traits' own tables and of the joined one."""
    n_columns = 1 + len(design.factors) + n_chromosomes
    return 8 * n_samples * n_columns * (2 * n_traits + _SAVING_COPIES)


def residual_frame(design: Design, by_chromosome: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """One trait's own table."""
    factors = {name: pd.array(levels, TEXT)[codes] for name, (levels, codes) in design.factors.items()}
    residuals = {f"{design.trait}_chr_{name}": values for name, values in by_chromosome.items()}
    return pd.DataFrame({_SAMPLE: design.samples, **factors, **residuals})


def joined_residuals(of_traits: Sequence[pd.DataFrame], samples: Samples) -> pd.DataFrame:
    """The traits' residuals side by side, after the IDs and the factors of all the samples that any trait has."""
    factors = pd.concat([frame.select_dtypes(exclude="float") for frame in of_traits])
    factors = factors.drop_duplicates(_SAMPLE).set_index(_SAMPLE).sort_index()
    names = [name for frame in of_traits for name in frame.select_dtypes("float")]
    values = np.full((len(factors), len(names)), np.nan)
    start = 0
    for frame in of_traits:
        residuals = frame.select_dtypes("float").to_numpy()
        stop = start + residuals.shape[1]
        values[factors.index.get_indexer(frame[_SAMPLE]), start:stop] = residuals
        start = stop
    table = pd.DataFrame(values, columns=names, copy=False)
    ids = sample_columns(samples, np.isin(np.arange(len(samples)), factors.index))
    for place, (name, column) in enumerate([*ids.items(), *factors.items()]):
        table.insert(place, name, column.array, allow_duplicates=True)
    return table


def residual_texts(table: pd.DataFrame) -> Iterator[str]:
    """The joined table's text, some rows at a time."""
    for start, stop in spans(0, len(table), _CELLS_AT_ONCE // table.shape[1]):
        yield table_text(table[start:stop], has_header=start == 0)
