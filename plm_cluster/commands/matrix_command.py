"""What `kinship` and `dist` share: a matrix of samples x samples, summed over a stretch of markers in each part."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from .. import stopping
from ..engine.products import MAX_SQUARE, Unpacker, product_backend
from ..methods.marker_sums import Entry, MarkerSum
from ..run.command import Command, Found
from ..run.job import Job
from ..run.ledger import Checkpoint
from ..run.split import Part
from ..study.inputs import StoreInputs, open_genotypes
from ..study.markers import limits_of
from ..study.preview import has_store, preview
from ..tsv import matrix_bytes
from .sample_study import SampleStudy, wanted_samples


class MatrixCommand(Command[Found]):
    """A subclass's `compute` calls `summed`, and its `merge` joins the entries that this left in the parts."""

    matrices_on_device: ClassVar[int]  # of samples x samples, that are held at once
    matrices_on_host: ClassVar[int]  # likewise, for a run with a single sum
    needs_matrix: ClassVar[bool] = True  # whether samples that are too many for one are refused

    @classmethod
    def preview(cls, job: Job) -> dict[str, Any] | None:
        if has_store(job):
            return None
        seen = preview(job)
        n = int(wanted_samples(job, seen.samples, cls.needs_matrix).analysed.sum())
        facts = {"n_samples": seen.n_samples, "n_markers": seen.n_markers}
        if n > MAX_SQUARE:
            return facts
        with product_backend(job.machine, job.options.mode, n, cls.matrices_on_device, cls.matrices_on_host, job.log):
            job.machine.say_need(job.log)
            return facts

    @classmethod
    def open_inputs(cls, job: Job) -> StoreInputs:
        return open_genotypes(job, expand=True)

    def __init__(self, job: Job, inputs: StoreInputs) -> None:
        self.job = job
        self.samples = SampleStudy(job, inputs.store, self.needs_matrix)
        self.n_samples = len(self.samples.labels)

    def planned(self) -> dict[str, Any]:
        return self.samples.study.record()

    def ranks(self) -> list[dict[str, Any]]:
        return self.samples.ranks()

    def open_unpacker(self, n_sums: int = 1) -> Unpacker:
        """Take a back end that has room for the matrices. Each further sum needs one more of them on the host."""
        job = self.job
        options = job.options
        on_host = self.matrices_on_host + n_sums - 1
        opening = product_backend(job.machine, options.mode, self.n_samples, self.matrices_on_device, on_host, job.log)
        backend = job.resources.enter_context(opening)
        job.machine.say_need(job.log)
        return Unpacker(backend, self.samples.study.store, self.samples.analysed, limits_of(options))

    def stretch_of(self, indices: np.ndarray) -> np.ndarray:
        """This part's share of some markers."""
        part = self.job.part or Part(1, 1)
        return indices[part.share(len(indices))]

    def summed(
        self, running: MarkerSum[Entry], indices: np.ndarray, checkpoint: Checkpoint, done: Callable[[int], object]
    ) -> Entry:
        """Collective. Sum over some markers, going on from the checkpoint's entry. The root gets the last entry.

        The ranks advance together, with a block each. So the markers that are done are always the first ones, and any
        number of ranks can continue from them.
        """
        comm = self.job.comm
        earlier = list(checkpoint.pieces())  # on the root, the entry of an earlier job if there is one
        n_earlier = comm.broadcast(earlier[0]["markers"] if earlier else 0)
        done(n_earlier)
        if checkpoint.is_known and n_earlier == len(indices):
            return running.joined(earlier)

        def keep(n_done: int) -> Entry:
            entry = running.joined([*earlier, running.entry(comm)])
            checkpoint.keep(entry, done=n_done / max(len(indices), 1))
            return entry

        n_at_once = running.unpacker.block * comm.size
        with stopping.stops(stopping.When.LATER):
            for start in range(n_earlier, len(indices), n_at_once):
                stop = min(start + n_at_once, len(indices))
                mine = comm.share_of(indices[start:stop])
                if len(mine):
                    running.add(mine)
                done(stop - start)
                checkpoint.pause(partial(keep, stop))
            entry = keep(len(indices))
        stopping.check()
        return entry

    def write_matrix(self, name: str, on_root: Callable[[], np.ndarray]) -> pd.DataFrame:
        """Collective. The root makes the matrix and writes it. Python callers get the table that this returns."""
        job = self.job
        labels = self.samples.labels
        matrix = on_root() if job.comm.is_root else np.empty((0, 0))
        job.write_bytes(name, matrix_bytes(labels, matrix, job.threads))
        if job.is_for_shell:
            return pd.DataFrame()
        return pd.DataFrame(job.comm.broadcast(matrix), labels, labels, copy=False)
