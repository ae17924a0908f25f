"""What `kinship`, `dist` and `cor` share: genotypes with no trait, and their record."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
import pandas as pd

from .. import conversion
from ..analysis.left_out import reasons_text, say_counts
from ..analysis.markers import choose_markers
from ..analysis.samples import sifted, unwanted_samples
from ..engine.machine import Machine
from ..engine.products import MAX_SQUARE
from ..errors import InputError, count
from ..genotypes import Samples
from ..log import Log
from ..options import MarkerOptions
from .inputs import open_map, open_store
from .job import Job


def wanted_samples(
    options: MarkerOptions, samples: Samples, log: Log, are_paired: bool
) -> tuple[np.ndarray, dict[str, int], np.ndarray]:
    """As `sifted` gives them."""
    analysed, left_out, keys = sifted(len(samples), unwanted_samples(options, samples, log))
    if (n := int(analysed.sum())) < 2:
        raise InputError(f"There is {'only one' if n else 'no'} sample to analyse. Check --keep and --remove.")
    if are_paired and n > MAX_SQUARE:
        raise InputError(
            f"There are {n:,} samples, and the limit for a matrix of them is {MAX_SQUARE:,}. Choose some with --keep."
        )
    return analysed, left_out, keys


class SampleStudy:
    """Making one, and `finish`, are collective. `are_paired` says whether the result is a matrix of samples."""

    def __init__(
        self, job: Job, options: MarkerOptions, stack: ExitStack, machine: Machine, are_paired: bool = True
    ) -> None:
        self.job, self._machine = job, machine
        job.clock.enter("read")
        self.store, self.inputs = open_store(stack, job, options, machine.threads, expand=True)
        job.log.say(f"Genotypes: {conversion.summary(self.store)}.")
        self.analysed, self._left_out, self._keys = wanted_samples(options, self.store.samples, job.log, are_paired)
        self.labels = np.array(self.store.samples.labels, object)[self.analysed].tolist()
        self.map = open_map(job, options, self.store)
        self.chosen = choose_markers(self.store, self.map, options, job.comm, job.log)

    def n_used(self, left_out: Mapping[str, int]) -> int:
        if not (n := self.chosen.total - sum(left_out.values())):
            raise InputError(f"No marker is left to use. Left out were: {reasons_text(left_out)}. Loosen the filters.")
        return n

    def ranks(self) -> list[dict[str, Any]]:
        return self._machine.usage(None, markers=len(self.chosen.mine))

    def finish(
        self, tables: Mapping[str, pd.DataFrame], left_out: dict[str, int], keys: np.ndarray, **facts: Any
    ) -> dict[str, Any]:
        """`left_out` and its packed `keys` are of the markers that the filters left out."""
        job, n_used, left_out = self.job, self.n_used(left_out), self.chosen.left_out | left_out
        job.log.say(f"\n{count(len(self.labels), 'sample')} and {count(n_used, 'marker')} analysed.")
        say_counts(counts := {"samples_left_out": self._left_out, "markers_left_out": left_out}, job.log)
        job.write_left_out(self.store, {"NA": self._keys}, (), self.chosen.left_out_keys, {"NA": keys})
        facts |= {"inputs": self.inputs.record, "n_samples": self.store.n_samples, "n_markers": self.chosen.total}
        facts |= {"ranks": self.ranks(), "n": len(self.labels), "markers_used": n_used}
        return job.finish(tables, facts | counts, {"threads": self._machine.threads})
