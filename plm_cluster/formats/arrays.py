"""Genotypes from Python: an array or a data frame of numbers, by default of samples by markers."""

from functools import partial

import numpy as np
import pandas as pd

from ..errors import InputError
from ..genotypes import CALLS, Batch, Markers, Samples, Source, by_ranges, check_count
from ..options import GenotypeOptions
from .cells import NOT_A_NUMBER, finished_survey
from .dosages import Survey, not_a_dosage
from .frames import as_frame, cell_text
from .roles import named_id_columns
from .strays import Strays

_NAME = "the genotypes array"
_BLOCK_CELLS = 1 << 22


def read_array(options: GenotypeOptions) -> Source:
    """Look at every value once, to choose the coding. The batches then encode the values as they are asked for."""
    frame = _samples_by_markers(options)
    samples = Samples([cell_text(label) for label in frame.index])
    n_markers = frame.shape[1]
    check_count(_NAME, len(samples), "samples")
    check_count(_NAME, n_markers, "markers")

    survey = Survey(_NAME, options.missing_call)
    strays = Strays(_NAME, samples.ids, ("marker", "sample"), calls_in=None)
    size = max(1, _BLOCK_CELLS // len(samples))
    for start in range(0, n_markers, size):
        values = _marker_values(frame, start, start + size)
        first_wrong = survey.see(values)
        if first_wrong is not None:
            row, sample = divmod(first_wrong, len(samples))
            marker = start + row
            raise not_a_dosage(_NAME, samples.ids[sample], cell_text(frame.columns[marker]), frame.iloc[sample, marker])
        strays.see(_marker_names(frame, start, start + size), survey.clean(values))
    coding, notes = finished_survey(survey, strays)

    def batch(start: int, stop: int) -> Batch:
        dosages = survey.clean(_marker_values(frame, start, stop))
        return coding.encode(dosages), Markers.named(_marker_names(frame, start, stop))

    return Source(_NAME, samples, n_markers, coding, partial(by_ranges, batch, n_markers), notes)


def _samples_by_markers(options: GenotypeOptions) -> pd.DataFrame:
    """The genotypes with the samples' IDs as their index. A first column of IDs, so named, becomes the index."""
    frame = as_frame(options.genotypes, "genotypes")
    if options.id_column in frame.columns:
        frame = frame.set_index(options.id_column)
    elif len(frame.columns) > 1:
        id_place, _ = named_id_columns(["", cell_text(frame.columns[0])])  # the index counts as an unnamed column
        if id_place == 1 and _holds_ids(frame.iloc[:, 0]):
            frame = frame.set_index(frame.columns[0])
    return frame.T if options.markers_in == "rows" else frame


def _holds_ids(column: pd.Series) -> bool:
    """A marker may be called `id` or `line` too. Numbered IDs are whole, mostly differ, and go past any call."""
    try:
        values = column.to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError):
        return True
    distinct = np.unique(values[~np.isnan(values)])
    return bool(2 * len(distinct) > len(values) and (distinct % 1 == 0).all() and distinct.max() > CALLS.top)


def _marker_names(frame: pd.DataFrame, start: int, stop: int) -> list[str]:
    return [cell_text(label) for label in frame.columns[start:stop]]


def _marker_values(frame: pd.DataFrame, start: int, stop: int) -> np.ndarray:
    """Some markers' values, as markers x samples in float32."""
    try:
        values = frame.iloc[:, start:stop].to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"{_NAME} must hold only numbers, with the sample IDs as its index: {error}.") from None
    return np.clip(values, -NOT_A_NUMBER, NOT_A_NUMBER).astype(np.float32).T
