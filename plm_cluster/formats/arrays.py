"""Genotypes from Python: an array or a data frame of numbers, by default of samples by markers."""

from functools import partial

import numpy as np

from ..errors import InputError
from ..genotypes import Batch, Markers, Samples, Source, by_ranges, check_count
from ..options import GenotypeOptions
from .cells import NOT_A_NUMBER, finished_survey
from .dosages import Survey, not_a_dosage
from .frames import as_frame, cell_text
from .roles import named_id_columns
from .strays import Strays

_NAME = "the genotypes array"
_BLOCK_CELLS = 1 << 22


def read_array(options: GenotypeOptions) -> Source:
    frame = as_frame(options.genotypes, "genotypes")
    if options.id_column in frame.columns:
        frame = frame.set_index(options.id_column)
    elif len(frame.columns) > 1 and named_id_columns(["", cell_text(frame.columns[0])])[0]:
        frame = frame.set_index(frame.columns[0])
    frame = frame.T if options.markers_in == "rows" else frame
    samples = Samples([cell_text(label) for label in frame.index])
    n_markers = frame.shape[1]
    check_count(_NAME, len(samples), "samples")
    check_count(_NAME, n_markers, "markers")

    def names(start: int, stop: int) -> list[str]:
        return [cell_text(label) for label in frame.columns[start:stop]]

    def markers_by_samples(start: int, stop: int) -> np.ndarray:
        try:
            values = frame.iloc[:, start:stop].to_numpy(np.float64, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise InputError(f"{_NAME} must hold only numbers, with the sample IDs as its index: {error}.") from None
        return np.clip(values, -NOT_A_NUMBER, NOT_A_NUMBER).astype(np.float32).T

    survey = Survey(_NAME, options.missing_call)
    strays = Strays(_NAME, samples.ids, ("marker", "sample"), calls_in=None)
    size = max(1, _BLOCK_CELLS // len(samples))
    for start in range(0, n_markers, size):
        values = markers_by_samples(start, start + size)
        if (wrong := survey.see(values)) is not None:
            row, sample = divmod(wrong, len(samples))
            marker = start + row
            raise not_a_dosage(_NAME, samples.ids[sample], cell_text(frame.columns[marker]), frame.iloc[sample, marker])
        strays.see(names(start, start + size), survey.clean(values))
    coding, notes = finished_survey(survey, strays)

    def batch(start: int, stop: int) -> Batch:
        return coding.encode(survey.clean(markers_by_samples(start, stop))), Markers.named(names(start, stop))

    return Source(_NAME, samples, n_markers, coding, partial(by_ranges, batch, n_markers), notes)
