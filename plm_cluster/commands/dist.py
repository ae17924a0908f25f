"""`dist`: write the distances between samples."""

from typing import Any

import numpy as np

from ..engine.products import Unpacker, product_backend
from ..errors import InputError
from ..methods.distances import Distances
from ..methods.left_out import Tally
from ..options import DistOptions
from ..results import CONVERTED, LEFT_OUT
from ..run.command import Command, Results
from ..run.job import Job
from ..study.inputs import StoreInputs, open_genotypes
from ..tsv import matrix_lines
from .sample_command import SampleStudy

DIST = "dist.tsv"


class DistCommand(Command[tuple[np.ndarray, Tally]]):
    name = "dist"
    files = DIST, LEFT_OUT, CONVERTED

    @classmethod
    def check(cls, options: DistOptions) -> None:
        if (options.metric == "minkowski") != (options.power is not None):
            raise InputError("--metric minkowski and --power go together. Give both, or neither.")

    @classmethod
    def open_inputs(cls, job: Job) -> StoreInputs:
        return open_genotypes(job, expand=True)

    def __init__(self, job: Job, inputs: StoreInputs) -> None:
        self._job = job
        self._samples = SampleStudy(job, inputs.store)

    def compute(self) -> tuple[np.ndarray, Tally]:
        job = self._job
        options = job.options
        study = self._samples.study
        n = len(self._samples.labels)
        backend = job.resources.enter_context(product_backend(job.machine, options.mode, n, 3, 8, job.log))
        unpacker = Unpacker(backend, study.store, self._samples.analysed, options.max_missing, options.min_maf)
        distances = Distances(unpacker, options.metric, options.power)
        with job.computing(), job.log.progress("Comparing", len(study.chosen.mine), "markers") as done:
            matrix, left_out, keys = distances.of(study.chosen.mine, job.comm, done)
        return matrix, Tally(left_out=left_out, left_out_keys=keys)

    def ranks(self) -> list[dict[str, Any]]:
        return self._samples.ranks()

    def finish(self, found: tuple[np.ndarray, Tally]) -> Results:
        matrix, tally = found
        self._job.write_text(DIST, matrix_lines(self._samples.labels, matrix))
        facts = self._samples.finish(tally)
        return Results({}, facts, {"threads": self._job.threads}, {DIST: self._samples.returned(matrix)})


COMMAND = DistCommand
