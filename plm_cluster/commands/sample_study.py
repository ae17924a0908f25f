"""What `kinship`, `dist`, `cor` and `qc` share: a study of genotypes with no trait, and its record."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..engine.products import MAX_SQUARE
from ..errors import InputError, count
from ..genotypes import Samples
from ..methods.left_out import Tally, reasons_text
from ..results import EVERY_TRAIT
from ..run.job import Job
from ..store import Store
from ..study.samples import ChosenSamples, sifted, unwanted_samples
from ..study.study import open_study
from ..tables.left_out import LeftOut, say_counts


def wanted_samples(job: Job, samples: Samples, are_paired: bool) -> ChosenSamples:
    """`are_paired` says whether the result is a matrix of samples x samples."""
    chosen = sifted(len(samples), unwanted_samples(job.options, samples, job.log))
    n = int(chosen.analysed.sum())
    if n < 2:
        how_many = "only one" if n else "no"
        raise InputError(f"There is {how_many} sample to analyse. Check --keep, --remove and --max-sample-missing.")
    if are_paired and n > MAX_SQUARE:
        raise InputError(
            f"There are {n:,} samples, and the limit for a matrix of them is {MAX_SQUARE:,}. Choose some with --keep."
        )
    return chosen


class SampleStudy:
    """The chosen samples and markers of a store. Making one is collective, and so are `ranks` and `finish`."""

    def __init__(self, job: Job, store: Store, are_paired: bool = True) -> None:
        self.job = job
        self.study = open_study(job, store, lambda: wanted_samples(job, store.samples, are_paired))
        self.analysed = self.study.samples.analysed
        self.labels: list[str] = np.array(store.samples.labels, object)[self.analysed].tolist()

    def check_some_are_left(self, left_out: Mapping[str, int], n_taken: int | None = None) -> None:
        """`left_out` counts, by reason, those that the filters left out of the chosen markers, or of `n_taken`."""
        if sum(left_out.values()) == (n_taken or self.study.chosen.total):
            raise InputError(f"No marker is left to use. Left out were: {reasons_text(left_out)}. Loosen the filters.")

    def ranks(self) -> list[dict[str, Any]]:
        return self.job.machine.usage(None, markers=len(self.study.chosen.mine))

    def finish(self, tally: Tally, n_taken: int | None = None) -> dict[str, Any]:
        """Say and write who was left out, and give the facts for run.json. `n_taken` is as above."""
        job = self.job
        study = self.study
        self.check_some_are_left(tally["left_out"], n_taken)
        n_used = (n_taken or study.chosen.total) - sum(tally["left_out"].values())
        counts = {
            "samples_left_out": study.samples.left_out,
            "markers_left_out": study.chosen.left_out | tally["left_out"],
        }
        job.log.say(f"\n{count(len(self.labels), 'sample')} and {count(n_used, 'marker')} analysed.")
        say_counts(counts, job.log)
        samples = {EVERY_TRAIT: study.samples.left_out_keys.view}
        markers = {EVERY_TRAIT: tally["left_out_keys"]}
        LeftOut(samples, unchosen=study.chosen.left_out_keys, markers=markers).write(job, study.store)
        return study.record() | {"n": len(self.labels), "markers_used": n_used} | counts
