"""`left_out.tsv`, which names each sample and marker that was not analysed, and what the log says of those."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from ..errors import count
from ..files import synced
from ..log import Log
from ..methods.left_out import (
    MARKER_REASONS,
    SAMPLE_REASONS,
    indices_and_reasons,
    joined_keys,
    keys_of,
    reasons_text,
    unpacked,
)
from ..results import EVERY_TRAIT, LEFT_OUT
from ..run.command import TraitResult
from ..run.job import Job
from ..store import Store
from ..study.study import Study
from ..tsv import as_text

if TYPE_CHECKING:
    from ..study.traits import Traits

_Row = tuple[str, int | str, str]  # name, index and reason


@dataclass(frozen=True)
class LeftOut:
    """The keys are as `methods.left_out` has them."""

    samples: Mapping[str, Callable[[], np.ndarray]]  # gives each trait's keys
    not_genotyped: Sequence[str] = ()
    unchosen: np.ndarray | None = None  # the packed keys of the markers that no trait had
    markers: Mapping[str, np.ndarray] = field(default_factory=dict)  # each trait's packed keys, on the root
    only_counted: Sequence[str] = ()  # the traits whose work was saved by a release that kept no keys

    @classmethod
    def of_traits(cls, study: "Study[Traits]", results: Mapping[str, TraitResult]) -> "LeftOut":
        designs = study.samples.designs
        markers = {trait: result.left_out_keys for trait, result in results.items() if result.left_out_keys is not None}
        only_counted = [trait for trait, result in results.items() if result.record and trait not in markers]
        return cls(designs.left_out_keys, designs.not_genotyped, study.chosen.left_out_keys, markers, only_counted)

    def write(self, job: Job, store: Store) -> None:
        """Collective. What holds for all of several traits is written once, with NA for the trait."""
        if job.out is None:
            return
        path = job.stage(LEFT_OUT)
        if not job.comm.is_root:
            return
        none = joined_keys([])
        with synced(path, is_text=True) as file:
            writer = _Writer(file, store, next(iter(self.samples)) if len(self.samples) == 1 else EVERY_TRAIT)
            writer.write("sample", [[(as_text(name), "NA", "not_genotyped") for name in self.not_genotyped]])
            writer.write_by_trait("sample", self.samples)
            writer.write("marker", writer.rows("marker", unpacked(none if self.unchosen is None else self.unchosen)))
            writer.write_by_trait(
                "marker", {trait: partial(unpacked, self.markers.get(trait, none)) for trait in self.samples}
            )
        n_rows = " and ".join(f"{count(n, 'row')} for {kind}s" for kind, n in writer.n_rows.items())
        job.log.say(f"{LEFT_OUT} names what was left out, in {n_rows}.")
        if self.only_counted:
            traits = ", ".join(self.only_counted)
            job.log.say(f"It lacks the filtered markers of {traits}, whose saved work has only their counts.")


class _Writer:
    """A `kind` is "sample" or "marker". `every_trait` is what the first column has for a row that all traits share."""

    def __init__(self, file: IO[str], store: Store, every_trait: str) -> None:
        self.n_rows = {"sample": 0, "marker": 0}
        self._file = file
        self._store = store
        self._labels = store.samples.labels
        self._every_trait = every_trait
        file.write("trait\tkind\tname\tindex\treason\n")

    def write(self, kind: str, pieces: Iterable[list[_Row]], trait: str | None = None) -> None:
        first_cells = as_text(self._every_trait if trait is None else trait), kind
        for rows in pieces:
            text = io.StringIO()
            csv.writer(text, delimiter="\t", lineterminator="\n").writerows(first_cells + row for row in rows)
            self._file.write(text.getvalue())
            self.n_rows[kind] += len(rows)

    def write_by_trait(self, kind: str, keys_of_trait: Mapping[str, Callable[[], np.ndarray]]) -> None:
        """A trait's keys come from a function, so that only one trait's are unpacked at a time."""
        shared = reduce(partial(np.intersect1d, assume_unique=True), (keys() for keys in keys_of_trait.values()))
        self.write(kind, self.rows(kind, shared))
        if len(keys_of_trait) > 1:
            for trait, get_keys in keys_of_trait.items():
                keys = get_keys()
                if len(keys) > len(shared):
                    self.write(kind, self.rows(kind, np.setdiff1d(keys, shared, assume_unique=True)), trait)

    def rows(self, kind: str, keys: np.ndarray) -> Iterator[list[_Row]]:
        """Markers are named a page of the map at a time."""
        if kind == "sample":
            yield _named(keys, self._labels, 0, SAMPLE_REASONS)
            return
        store = self._store
        edges = np.searchsorted(keys, keys_of(np.arange(store.n_pages + 1) * store.page_markers, 0))
        for page in np.flatnonzero(np.diff(edges)).tolist():
            on_page = keys[edges[page] : edges[page + 1]]
            yield _named(on_page, store.texts("name", page), page * store.page_markers, MARKER_REASONS)


def _named(keys: np.ndarray, names: Sequence[str], first_index: int, reasons: Sequence[str]) -> list[_Row]:
    indices, numbers = indices_and_reasons(keys)
    return [
        (as_text(names[index - first_index]), index + 1, reasons[number])
        for index, number in zip(indices.tolist(), numbers.tolist(), strict=True)
    ]


def say_counts(record: Mapping[str, Any], log: Log, of_what: str = "") -> None:
    for what in ("samples", "markers", "pairs"):
        counts = record.get(f"{what}_left_out")
        if counts is not None:
            log.say(f"{what.title()} left out{of_what}: {reasons_text(counts)}.")
