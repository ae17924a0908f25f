"""`samples.tsv`, `markers.tsv`, and the list for --remove."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from ...engine.reader import spans
from ...genotypes import sex_words
from ...numerals import real_texts, whole_texts
from ...study.samples import ChosenSamples
from ...study.study import Study
from ...texts import Texts
from ...tsv import p_texts, table_bytes
from ..labels import TEXT, marker_columns, marker_texts, sample_columns
from .review import Review

SAMPLES = "samples.tsv"
MARKERS = "markers.tsv"
REMOVE = "remove.tsv"
_PIECE_ROWS = 1 << 15


def sample_table(study: Study[ChosenSamples], review: Review) -> pd.DataFrame:
    samples = study.store.samples
    analysed = study.samples.analysed
    shares = review.census.samples
    closest = review.census.closest
    labels = pd.array(samples.labels, TEXT)[analysed]
    table = sample_columns(samples, analysed).assign(
        missing=shares.missing,
        het=shares.het,
        inbreeding=shares.inbreeding,
        closest=labels.take(closest.sample, allow_fill=True),
        ibs=closest.ibs,
    )
    if review.sexes:
        table = table.assign(
            sex=pd.array(sex_words(review.given_sex, if_unknown=None), TEXT),
            x_het=shares.sex_linked_het,
            x_sex=pd.array(sex_words(review.called_sex, if_unknown=None), TEXT),
        )
    words, numbers = _flag_words(review.sample_flags)
    return table.assign(flags=pd.array(words, TEXT).take(numbers))


def remove_table(study: Study[ChosenSamples], review: Review) -> pd.DataFrame:
    """The IDs alone, as --remove reads them."""
    return sample_columns(study.store.samples, study.samples.analysed)[review.is_listed]


class MarkerTable:
    """Its rows are held as numbers, and named only as they are written."""

    def __init__(self, study: Study[ChosenSamples], review: Review) -> None:
        self._study = study
        self._markers = review.census.markers
        self._counts = dict(zip(("n0", "n1", "n2"), self._markers.classes, strict=True))
        self._shares = {"maf": review.maf, "missing": review.marker_missing, "het": self._markers.het}
        self._flag_words, self._flag_numbers = _flag_words(review.marker_flags)

    def frame(self, rows: slice = slice(None)) -> pd.DataFrame:
        scores = self._markers.hwe_scores[rows]
        return marker_columns(self._study.store, self._study.map, self._markers.index[rows]).assign(
            **{name: column[rows].astype(np.int64) for name, column in self._counts.items()},
            **{name: column[rows] for name, column in self._shares.items()},
            hwe_p=10.0**-scores,
            neg_log10_hwe_p=scores,
            flags=pd.array(self._flag_words, TEXT).take(self._flag_numbers[rows]),
        )

    def text(self, threads: int) -> Iterator[bytes | memoryview]:
        pieces = (slice(*span) for span in spans(0, len(self._markers.index), _PIECE_ROWS))
        yield from table_bytes(list(self.frame(slice(0))), self._texts, pieces, threads)

    def _texts(self, rows: slice) -> list[Texts]:
        scores = self._markers.hwe_scores[rows]
        return [
            *marker_texts(self._study.store, self._study.map, self._markers.index[rows]),
            *(whole_texts(column[rows]) for column in self._counts.values()),
            *(real_texts(column[rows]) for column in self._shares.values()),
            p_texts(scores),
            real_texts(scores),
            Texts.of([words or "NA" for words in self._flag_words]).take(self._flag_numbers[rows]),
        ]


def _flag_words(flags: Mapping[str, np.ndarray]) -> tuple[list[str | None], np.ndarray]:
    """The text of every set of flags, and the number of each row's set."""
    sets = [[word for bit, word in enumerate(flags) if number >> bit & 1] for number in range(1 << len(flags))]
    numbers = np.sum([is_flagged << bit for bit, is_flagged in enumerate(flags.values())], axis=0)
    return [",".join(words) or None for words in sets], numbers
