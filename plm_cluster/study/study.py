"""The one place where a study is opened: its genotypes, its samples, its map and its chosen markers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np

from .. import conversion
from ..formats.lists import CheckSize, any_size
from ..formats.maps import MarkerMap
from ..genotypes import Places
from ..log import Log
from ..run.job import Job
from ..store import Store
from .markers import Chosen, choose_markers
from .places import read_places
from .samples import kept_samples

Who = TypeVar("Who")
_ONCE_BY_CONVERT = "give it to `plm convert`, and use the store that it writes"
_SAMPLE_BYTES = 400  # for its ID, in the store and in the tables that are matched to it
_FEW_SAMPLES = 250_000  # so many are among the bytes that a rank keeps beside its plan


@dataclass(frozen=True)
class Study(Generic[Who]):
    """`samples` says who is analysed: `Traits` for a command with traits, or else `ChosenSamples`."""

    job: Job
    store: Store
    samples: Who
    map: MarkerMap | None
    chosen: Chosen

    def places(self) -> Places:
        """Collective. Where every marker of the store lies."""
        return read_places(self.store, self.map, self.job.comm)

    def all_chosen(self) -> np.ndarray:
        """Collective. The indices of every rank's markers."""
        return self.chosen.all(self.job.comm)

    def record(self) -> dict[str, Any]:
        return {"n_samples": self.store.n_samples, "n_markers": self.chosen.total}


def open_study(job: Job, store: Store, choose_samples: Callable[[], Who]) -> Study[Who]:
    """Collective. The samples come first, since a slip in their tables is the likeliest and the quickest to find."""
    job.log.say(f"Genotypes: {conversion.summary(store)}.")
    if store.n_samples > _FEW_SAMPLES:
        n_bytes = _SAMPLE_BYTES * (store.n_samples - _FEW_SAMPLES)
        job.machine.keep_room(f"Matching {store.n_samples:,} samples", n_bytes, "a store of fewer")
    samples = choose_samples()
    return Study(job, store, samples, *open_markers(job, store))


def open_markers(job: Job, store: Store) -> tuple[MarkerMap | None, Chosen]:
    """Collective. The map and the chosen markers. The map and the lists of names count in the job's plans."""
    machine = job.machine
    marker_map = open_map(job, store, partial(machine.make_room, "--map", remedy=_ONCE_BY_CONVERT))
    if marker_map:
        machine.set_aside(marker_map.n_bytes, 0)
    check_size = partial(machine.make_room, "The list of --extract or --exclude", remedy=_ONCE_BY_CONVERT)
    options = job.options
    chosen = choose_markers(store, marker_map, options, job.comm, job.log, check_size)
    if options.judges_heterozygotes:
        from .call_filters import MARKER_BYTES, CallFilters  # which most runs never need

        machine.make_room("--max-het or --hwe", MARKER_BYTES * len(chosen.mine), _ONCE_BY_CONVERT)
        filters = CallFilters(store, marker_map, job.comm, job.log, job.threads)
        chosen = filters.passing(chosen, kept_samples(options, store.samples), options)
    return marker_map, chosen


def count_missing_calls(job: Job, store: Store) -> None:
    """Collective. If --max-sample-missing is given, this must come before the samples are chosen."""
    options = job.options
    if options.max_sample_missing < 1:
        from .call_filters import CallFilters

        marker_map = None if options.map is None else MarkerMap(options.map, options.sheet, Log(speaks=False))
        CallFilters(store, marker_map, job.comm, job.log, job.threads).note_missing_shares()


def open_map(job: Job, store: Store, check_size: CheckSize = any_size) -> MarkerMap | None:
    """Collective. That of --map, if it was given."""
    options = job.options
    if options.map is None:
        return None
    marker_map = MarkerMap(options.map, options.sheet, job.log, check_size)
    n_placed = sum(marker_map.place(store.page(number)) for number in job.comm.share(store.n_pages))
    marker_map.report(sum(job.comm.allgather(n_placed)), store.n_markers, store.texts("name", 0), job.log)
    return marker_map
