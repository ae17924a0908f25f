"""`kinship` of samples that are too many for a matrix, which gives their principal components alone."""

from typing import Any

import numpy as np

from ..engine.products import MAX_SQUARE
from ..errors import InputError
from ..methods.iterated_components import iterated_components, n_rows_held
from ..methods.kinship import PrincipalComponents, ProductSum
from ..methods.left_out import Tally, tallied
from ..models.relatedness import kinship_markers
from ..run.command import Results
from ..run.job import Job
from ..study.markers import limits_of
from ..study.resident import reserved_markers
from ..tables.kinship import component_tables, indexed_components, say_shares
from .sample_study import SampleStudy


class ComponentsEntry(Tally):
    """Checkpoints store these fields. Those of the tally are of the sampled markers."""

    vectors: np.ndarray
    eigenvalues: np.ndarray
    shares: np.ndarray


def gives_no_matrix(job: Job, n_samples: int, is_projected: bool) -> bool:
    """Whether `kinship` gives only components. If so, the options that need a matrix are refused."""
    if n_samples <= MAX_SQUARE and not job.machine.switches.no_matrix:
        return False
    too_many = f"There are {n_samples:,} samples, and the limit for a matrix of them is {MAX_SQUARE:,}."
    if is_projected:
        raise InputError(f"{too_many} Choose some with --keep, or take the components from the linkage markers.")
    if job.options.loco or not job.options.components:
        raise InputError(
            f"{too_many} Beyond that only --components are given. The analyses need no matrix, even for --loco. "
            "For one, choose samples with --keep."
        )
    return True


class ComponentsAlone:
    """They come from an even sample of the chosen markers. That is one unit of work, which the first part does."""

    def __init__(self, job: Job, samples: SampleStudy) -> None:
        self._job = job
        self._samples = samples
        chosen = samples.study.all_chosen()
        self._markers = chosen[kinship_markers(len(chosen))]
        self._read = reserved_markers(job, samples.study.store, self._markers, 2 * n_rows_held(job.options.components))
        job.machine.say_need(job.log)
        job.log.warn(f"The limit for a matrix is {MAX_SQUARE:,} samples, so only the principal components are given.")
        job.warn_of_idle_parts(1, "Without a matrix the components cannot be split")

    def compute(self) -> None:
        job = self._job
        checkpoint = job.checkpoint().sub("components alone")
        self._entry: Any = checkpoint.recall()
        if self._entry is None and (job.part is None or job.part.number == 1):
            self._entry = self._computed()
            checkpoint.keep(self._entry, done=1)

    def finish(self) -> Results:
        samples = self._samples
        entry = self._entry
        components = PrincipalComponents(entry["vectors"], entry["eigenvalues"], entry["shares"])
        say_shares(components, self._job.log)
        tables = component_tables(components, samples.study.store.samples, samples.analysed)
        facts: dict[str, Any] = samples.finish(entry, len(self._markers)) | {"loco": []}
        return Results(tables, facts, {"threads": self._job.threads}, indexed_components(tables))

    def _computed(self) -> ComponentsEntry:
        job = self._job
        analysed = self._samples.analysed
        markers = self._read()
        with job.computing():
            moments = markers.moments(analysed, limits_of(job.options))
            is_left_out = moments.means < 0
            tally = tallied(job.comm, markers.indices[is_left_out], (-1 - moments.means[is_left_out]).astype(np.int8))
            left_out = {reason: n for reason, n in tally["left_out"].items() if reason in ProductSum.reasons}
            self._samples.check_some_are_left(left_out, len(self._markers))
            vectors, eigenvalues, shares = iterated_components(markers, analysed, moments, job.options.components)
        return ComponentsEntry(
            vectors=vectors,
            eigenvalues=eigenvalues,
            shares=shares,
            left_out=left_out,
            left_out_keys=tally["left_out_keys"],
        )
