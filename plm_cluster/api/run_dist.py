"""`dist`: write the distances between samples."""

from contextlib import ExitStack

import pandas as pd

from ..analysis.distances import Distances
from ..comm import Comm
from ..engine.machine import Machine
from ..engine.products import Unpacker, product_backend
from ..errors import InputError
from ..options import DistOptions
from ..results import CONVERTED, LEFT_OUT
from ..tsv import matrix_lines
from . import is_for_shell
from .job import Job
from .outcomes import DistResult
from .sample_study import SampleStudy

DIST = "dist.tsv"


def run(options: DistOptions, comm: Comm, started: float) -> DistResult:
    job = Job("dist", options, comm, started)
    if (options.metric == "minkowski") != (options.power is not None):
        raise InputError("--metric minkowski and --power go together. Give both, or neither.")
    with job.running(options.out, (DIST, LEFT_OUT, CONVERTED)), ExitStack() as stack:
        machine = stack.enter_context(
            Machine(comm, options.mode, options.threads, options.host_memory, options.device_memory)
        )
        study = SampleStudy(job, options, stack, machine)
        backend = stack.enter_context(product_backend(machine, options.mode, len(study.labels), 3, 8, job.log))
        unpacker = Unpacker(backend, study.store, study.analysed, options.max_missing, options.min_maf)
        with job.computing(), job.log.progress("Comparing", len(study.chosen.mine), "markers") as done:
            matrix, left_out, keys = Distances(unpacker, options.metric, options.power).of(
                study.chosen.mine, comm, done
            )
        job.write_text(DIST, matrix_lines(study.labels, matrix))
        record = study.finish({}, left_out, keys)
        frame = (
            pd.DataFrame()
            if is_for_shell()
            else pd.DataFrame(comm.broadcast(matrix), study.labels, study.labels, copy=False)
        )
        return DistResult(frame, record)
