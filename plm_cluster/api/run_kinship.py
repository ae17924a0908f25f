"""`kinship`: sum the markers' products, a stretch of them in each part, and write the matrix and its components."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from ..analysis.kinship import COMPONENTS, EIGENVALUES, added, mean_matrix, n_used, principal_components, sum_products
from ..analysis.places import read_places, sample_columns
from ..comm import Comm
from ..engine.products import Unpacker, product_backend
from ..errors import InputError, quoted
from ..files import synced
from ..formats.kinship import KINSHIP, LOCO
from ..options import KinshipOptions
from ..tsv import matrix_lines
from ..work.split import Part
from . import is_for_shell
from .inputs import preview
from .job import DRY_RUN
from .marker_study import is_preview, started_job
from .outcomes import KinshipResult
from .resumable import ResumableJob
from .sample_study import SampleStudy, wanted_samples

_MOST_CHROMOSOMES = 100


def run(options: KinshipOptions, comm: Comm, started: float, is_merge: bool = False) -> KinshipResult:
    job, none = ResumableJob("kinship", options, comm, started, is_merge), pd.DataFrame()
    if options.loco and options.out is None:
        raise InputError("loco needs out, the folder in which its matrices are kept.")
    with started_job(job, (KINSHIP, LOCO, COMPONENTS, EIGENVALUES)) as (opened, machine):
        if is_preview(options):
            with preview(job, options, machine.threads) as seen:
                n = int(wanted_samples(options, seen.samples, job.log, True)[0].sum())
            with product_backend(machine, options.mode, n, 1, 4, job.log):
                return _dry_run(job, seen.n_samples, seen.n_markers)
        study = SampleStudy(job, options, opened, machine)
        opened.enter_context(job.keeping(study.inputs.checksums))
        sections, n = _sections(study, options), len(study.labels)
        backend = opened.enter_context(product_backend(machine, options.mode, n, 1, 3 + len(sections), job.log))
        if options.dry_run:
            job.check_folder(lambda: study.inputs.checksums)
            return _dry_run(job, study.store.n_samples, study.chosen.total)
        unpacker, sums = Unpacker(backend, study.store, study.analysed, options.max_missing, options.min_maf), {}
        mine = {name: own[(job.part or Part(1, 1)).share(len(own))] for name, own in sections.items()}
        with job.computing(), job.log.progress("Multiplying", sum(map(len, mine.values())), "markers") as done:
            for place, (name, indices) in enumerate(mine.items() if not job.is_done else ()):
                page = job.page().sub("components" if name is None else f"chrom {name}", place, len(mine))
                sums[name] = (
                    added(page.pieces())
                    if is_merge
                    else sum_products(unpacker, indices, name is None, comm, page, done)
                )
        if job.part:
            return KinshipResult(none, none, none, job.finish_part(study.ranks()))
        with threadpool_limits(machine.threads, "blas"):
            return _finish(study, options, sums)


def _dry_run(job: ResumableJob, n_samples: int, n_markers: int) -> KinshipResult:
    job.log.say(DRY_RUN)
    return KinshipResult(none := pd.DataFrame(), none, none, {"n_samples": n_samples, "n_markers": n_markers})


def _sections(study: SampleStudy, options: KinshipOptions) -> dict[str | None, np.ndarray]:
    """The markers of each sum: by chromosome with --loco ("" has those on none), and under None for components."""
    chosen = study.chosen.all(study.job.comm)
    sections: dict[str | None, np.ndarray] = {"": chosen}
    if options.loco:
        names, chrom, _ = read_places(study.store, study.map, study.job.comm)
        numbers = np.unique(own := chrom[chosen])
        if not 2 <= (n := int((numbers >= 0).sum())) <= _MOST_CHROMOSOMES:
            raise InputError(
                f"--loco needs markers on 2 to {_MOST_CHROMOSOMES} chromosomes, and they are on {n:,}. "
                "Give --map, or choose some with --chrom."
            )
        sections = {[*names, ""][number]: chosen[own == number] for number in numbers.tolist()}
    return sections | ({None: chosen} if options.components else {})


def _finish(study: SampleStudy, options: KinshipOptions, sums: dict[str | None, Any]) -> KinshipResult:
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
            COMPONENTS: pd.concat([sample_columns(study.store.samples, study.analysed), vectors], axis=1),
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
    record = study.finish(tables, left_out, keys, loco=chromosomes)
    frame = (
        pd.DataFrame()
        if is_for_shell()
        else pd.DataFrame(comm.broadcast(matrix), study.labels, study.labels, copy=False)
    )
    components = tables.get(COMPONENTS, pd.DataFrame())
    components = components.set_index("id") if "id" in components else components
    return KinshipResult(frame, components, tables.get(EIGENVALUES, pd.DataFrame()), record)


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
