"""`kinship`: sum the markers' products, a stretch of them in each part, and write the matrix and its components."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..engine.products import DECOMPOSING, square_bytes
from ..errors import InputError, quoted
from ..files import synced
from ..formats.kinship import BINARY, KINSHIP, LOCO
from ..methods.kinship import (
    MOST_CHROMOSOMES,
    PrincipalComponents,
    ProductEntry,
    ProductSum,
    joined_products,
    principal_components,
    relationship_matrix,
    relationship_matrix_without,
)
from ..methods.marker_sums import counts_of, n_used
from ..options import KinshipOptions
from ..results import CONVERTED, LEFT_OUT
from ..run.command import Results
from ..run.job import Job
from ..run.ledger import Checkpoint
from ..study.inputs import StoreInputs
from ..tables.kinship import COMPONENTS, EIGENVALUES, component_tables, indexed_components, say_shares
from .components import ComponentsAlone, gives_no_matrix
from .matrix_command import MatrixCommand

_MOST_DECOMPOSED_ON_GPU = 20_000  # samples, so that cuSOLVER's workspace has fewer than 2³¹ values


class KinshipSection(NamedTuple):
    """One of a run's sums. With --loco each chromosome has one, and the components always have their own."""

    chromosome: str = ""  # empty for the markers on none, and for a sum over all the markers
    is_standardised: bool = False

    @property
    def key(self) -> str:
        """Its name in a checkpoint."""
        return "components" if self.is_standardised else f"chrom {self.chromosome}"


_STANDARDISED = KinshipSection(is_standardised=True)
KinshipSums = dict[KinshipSection, ProductEntry]  # only the root's count


class KinshipCommand(MatrixCommand[KinshipSums]):
    """Each part sums a stretch of the markers of each section."""

    name = "kinship"
    files = KINSHIP, BINARY, LOCO, COMPONENTS, EIGENVALUES, LEFT_OUT, CONVERTED
    matrices_on_device = 1
    matrices_on_host = 4
    needs_matrix = False

    @classmethod
    def check(cls, options: KinshipOptions) -> None:
        if options.loco and options.out is None:
            raise InputError("loco needs out, the folder in which its matrices are kept.")

    def __init__(self, job: Job, inputs: StoreInputs) -> None:
        super().__init__(job, inputs)
        self._options: KinshipOptions = job.options
        self._alone = None
        if gives_no_matrix(job, self.n_samples, inputs.store.is_projected):
            self._alone = ComponentsAlone(job, self.samples)
            return
        chosen = self.samples.study.all_chosen()
        self._markers = self._by_chromosome(chosen) if self._options.loco else {KinshipSection(): chosen}
        if self._options.components:
            self._markers[_STANDARDISED] = chosen
        self._unpacker = self.open_unpacker(n_sums=len(self._markers))

    def compute(self) -> KinshipSums:
        if self._alone:
            self._alone.compute()
            return {}
        stretches = {section: self.stretch_of(markers) for section, markers in self._markers.items()}
        n_markers = sum(map(len, stretches.values()))
        sums = {}
        with self.job.computing(), self.job.log.progress("Multiplying", n_markers, "markers") as done:
            for section, checkpoint in self._checkpoints().items():
                running = ProductSum(self._unpacker, section.is_standardised)
                sums[section] = self.summed(running, stretches[section], checkpoint, done)
                del running  # The GPU may have room for only one section's matrix.
        return sums

    def merge(self) -> KinshipSums:
        if self._alone:
            return self.compute()
        with self.job.computing():
            checkpoints = self._checkpoints()
            return {section: joined_products(checkpoint.pieces()) for section, checkpoint in checkpoints.items()}

    def finish(self, found: KinshipSums) -> Results:
        if self._alone:
            return self._alone.finish()
        job = self.job
        centred = {section.chromosome: entry for section, entry in found.items() if not section.is_standardised}
        total = joined_products(centred.values() if job.comm.is_root else ())
        counts = job.comm.broadcast(counts_of(total))
        self.samples.check_some_are_left(counts["left_out"])

        tables = self._components(found[_STANDARDISED]) if self._options.components else {}
        chromosomes = {name: entry for name, entry in centred.items() if name}
        if chromosomes:
            path = job.stage(LOCO)
            job.comm.on_root(lambda: _write_loco(path, chromosomes, total, self.n_samples, job.threads))
        matrix = relationship_matrix(total, self.n_samples, job.threads) if job.comm.is_root else np.empty((0, 0))
        if job.out is not None:
            path = job.stage(BINARY)
            job.comm.on_root(lambda: _write_binary(path, matrix))
        returned = {KINSHIP: self.write_matrix(KINSHIP, lambda: matrix)}
        returned |= indexed_components(tables)
        facts = self.samples.finish(counts) | {"loco": list(chromosomes)}
        return Results(tables, facts, {"threads": job.threads}, returned)

    def _by_chromosome(self, chosen: np.ndarray) -> dict[KinshipSection, np.ndarray]:
        """Collective."""
        places = self.samples.study.places()
        chromosome_of_marker = places.chrom[chosen]  # a place among the chromosomes, or -1
        numbers = np.unique(chromosome_of_marker)
        n_chromosomes = np.count_nonzero(numbers >= 0)
        if not 2 <= n_chromosomes <= MOST_CHROMOSOMES:
            raise InputError(
                f"--loco needs markers on 2 to {MOST_CHROMOSOMES} chromosomes, and they are on {n_chromosomes:,}. "
                "Give --map, or choose some with --chrom."
            )
        markers = {}
        for number in numbers.tolist():
            name = places.chromosomes[number] if number >= 0 else ""
            markers[KinshipSection(name)] = chosen[chromosome_of_marker == number]
        return markers

    def _checkpoints(self) -> dict[KinshipSection, Checkpoint]:
        whole = self.job.checkpoint().sub(self.name)
        n_sections = len(self._markers)
        return {section: whole.sub(section.key, place, n_sections) for place, section in enumerate(self._markers)}

    def _components(self, standardised: ProductEntry) -> dict[str, pd.DataFrame]:
        """Collective. They need the sum over all the markers, so no part can compute them."""
        job = self.job

        def find() -> PrincipalComponents:
            matrix = relationship_matrix(standardised, self.n_samples, job.threads)
            if self.n_samples <= _MOST_DECOMPOSED_ON_GPU:
                backend = job.machine.backend_for(square_bytes(self.n_samples, DECOMPOSING))
            else:
                backend = job.resources.enter_context(closing(job.machine.open_cpu()))
            return principal_components(matrix, self._options.components, backend)

        job.clock.enter("compute")
        components = job.comm.on_root(find)
        job.clock.enter("write")
        say_shares(components, job.log)
        return component_tables(components, self.samples.study.store.samples, self.samples.analysed)


COMMAND = KinshipCommand


def _write_binary(path: Path, matrix: np.ndarray) -> None:
    with synced(path) as file:
        np.save(file, matrix)


def _write_loco(
    path: Path, chromosomes: Mapping[str, ProductEntry], total: ProductEntry, n_samples: int, threads: int
) -> None:
    """The file is an array of chromosomes x samples x samples. Only one of its matrices is in memory at a time."""
    with synced(path) as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (len(chromosomes), n_samples, n_samples)}
        np.lib.format.write_array_header_1_0(file, header)
        for name, chromosome in chromosomes.items():
            if n_used(chromosome) == n_used(total):
                raise InputError(
                    f"--loco: all the markers that vary are on chromosome {quoted(name)}. Leave --loco out."
                )
            file.write(relationship_matrix_without(chromosome, total, n_samples, threads).data)
