"""`kinship`: sum the markers' products, a stretch of them in each part, and write the matrix and its components."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from ..engine.products import Unpacker, product_backend
from ..errors import InputError, quoted
from ..files import synced
from ..formats.kinship import KINSHIP, LOCO
from ..methods.kinship import COMPONENTS, EIGENVALUES, added, mean_matrix, n_used, principal_components, sum_products
from ..methods.left_out import Tally
from ..options import KinshipOptions
from ..run.command import Command, Results
from ..run.job import Job
from ..run.ledger import Checkpoint
from ..run.split import Part
from ..study.inputs import StoreInputs, open_genotypes
from ..study.preview import has_store, preview
from ..tables.labels import sample_columns
from ..tsv import matrix_lines
from .marker_command import SHARED_FILES
from .sample_command import SampleStudy, wanted_samples

_MOST_CHROMOSOMES = 100


class KinshipCommand(Command[dict[str | None, Any]]):
    """Each part sums a stretch of the markers of each section."""

    name = "kinship"
    files = KINSHIP, LOCO, COMPONENTS, EIGENVALUES, *SHARED_FILES

    @classmethod
    def check(cls, options: KinshipOptions) -> None:
        if options.loco and options.out is None:
            raise InputError("loco needs out, the folder in which its matrices are kept.")

    @classmethod
    def dry_run(cls, job: Job) -> dict[str, Any]:
        if has_store(job):
            inputs = cls.open_inputs(job)
            command = cls(job, inputs)
            job.check_saved_work(lambda: inputs.checksums)
            return command._samples.study.record()
        seen = preview(job)
        n = int(wanted_samples(job, seen.samples, are_paired=True).analysed.sum())
        with product_backend(job.machine, job.options.mode, n, 1, 4, job.log):
            return {"n_samples": seen.n_samples, "n_markers": seen.n_markers}

    @classmethod
    def open_inputs(cls, job: Job) -> StoreInputs:
        return open_genotypes(job, expand=True)

    def __init__(self, job: Job, inputs: StoreInputs) -> None:
        self._job = job
        self._samples = SampleStudy(job, inputs.store)
        self._sections = _sections(self._samples, job.options)
        n = len(self._samples.labels)
        self._backend = job.resources.enter_context(
            product_backend(job.machine, job.options.mode, n, 1, 3 + len(self._sections), job.log)
        )

    def compute(self) -> dict[str | None, Any]:
        job = self._job
        options = job.options
        store = self._samples.study.store
        unpacker = Unpacker(self._backend, store, self._samples.analysed, options.max_missing, options.min_maf)
        mine = {name: own[(job.part or Part(1, 1)).share(len(own))] for name, own in self._sections.items()}
        with job.computing(), job.log.progress("Multiplying", sum(map(len, mine.values())), "markers") as done:
            return {
                name: sum_products(unpacker, mine[name], name is None, job.comm, checkpoint, done)
                for name, checkpoint in self._checkpoints().items()
            }

    def merge(self) -> dict[str | None, Any]:
        with self._job.computing():
            return {name: added(checkpoint.pieces()) for name, checkpoint in self._checkpoints().items()}

    def ranks(self) -> list[dict[str, Any]]:
        return self._samples.ranks()

    def finish(self, found: dict[str | None, Any]) -> Results:
        with threadpool_limits(self._job.threads, "blas"):
            return _finish(self._samples, self._job.options, found)

    def _checkpoints(self) -> dict[str | None, Checkpoint]:
        whole = self._job.checkpoint().sub(self.name)
        return {
            name: whole.sub("components" if name is None else f"chrom {name}", place, len(self._sections))
            for place, name in enumerate(self._sections)
        }


COMMAND = KinshipCommand


def _sections(study: SampleStudy, options: KinshipOptions) -> dict[str | None, np.ndarray]:
    """The markers of each sum: by chromosome with --loco ("" has those on none), and under None for components."""
    chosen = study.study.all_chosen()
    sections: dict[str | None, np.ndarray] = {"": chosen}
    if options.loco:
        names, chrom, _ = study.study.places()
        numbers = np.unique(own := chrom[chosen])
        if not 2 <= (n := int((numbers >= 0).sum())) <= _MOST_CHROMOSOMES:
            raise InputError(
                f"--loco needs markers on 2 to {_MOST_CHROMOSOMES} chromosomes, and they are on {n:,}. "
                "Give --map, or choose some with --chrom."
            )
        sections = {[*names, ""][number]: chosen[own == number] for number in numbers.tolist()}
    return sections | ({None: chosen} if options.components else {})


def _finish(study: SampleStudy, options: KinshipOptions, sums: dict[str | None, Any]) -> Results:
    job, comm, n, tables = study.job, study.job.comm, len(study.labels), {}
    standardised, matrix = sums.pop(None, None), np.empty((0, 0))
    total = added(sums.values()) if comm.is_root else {}
    left_out, keys = comm.on_root(lambda: (total["left_out"], total["left_out_keys"]))
    n_markers = study.n_used(left_out)
    if options.components:
        job.clock.enter("compute")
        vectors, values = comm.on_root(
            lambda: principal_components(mean_matrix(standardised["lower"], n_markers, n), options.components)
        )
        job.clock.enter("write")
        tables = {
            COMPONENTS: pd.concat([sample_columns(study.study.store.samples, study.analysed), vectors], axis=1),
            EIGENVALUES: values,
        }
        job.log.say(
            f"The components explain {', '.join(f'{own:.1%}' for own in values['share'][:10])} of the variance."
        )
    if chromosomes := [name for name in sums if name]:
        path = job.stage(LOCO)
        comm.on_root(lambda: _write_loco(path, total, [(name, sums[name]) for name in chromosomes], n))
    if comm.is_root:
        matrix = mean_matrix(total["lower"], n_markers, n)
    job.write_text(KINSHIP, matrix_lines(study.labels, matrix))
    facts = study.finish(Tally(left_out=left_out, left_out_keys=keys)) | {"loco": chromosomes}
    returned = {KINSHIP: study.returned(matrix)}
    if "id" in tables.get(COMPONENTS, ()):
        returned[COMPONENTS] = tables[COMPONENTS].set_index("id")
    return Results(tables, facts, {"threads": job.threads}, returned)


def _write_loco(path: Any, total: dict[str, Any], chromosomes: list[tuple[str, Any]], n: int) -> None:
    def matrices() -> Iterable[np.ndarray]:
        for name, own in chromosomes:
            if not (n_others := n_used(total) - n_used(own)):
                raise InputError(
                    f"--loco: all the markers that vary are on chromosome {quoted(name)}. Leave --loco out."
                )
            yield mean_matrix(total["lower"] - own["lower"], n_others, n)

    with synced(path) as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (len(chromosomes), n, n)}
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(matrix.data for matrix in matrices())
