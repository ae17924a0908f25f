"""The matrix of a mixed model that is given none: it is made in memory, from the store's markers."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np

from ..backends.base import Array, Backend
from ..engine.products import Unpacker, product_backend
from ..engine.reader import spans
from ..errors import InputError
from ..genotypes import Places
from ..methods.kinship import (
    MOST_CHROMOSOMES,
    ProductEntry,
    ProductSum,
    relationship_matrix,
    relationship_matrix_without,
)
from ..methods.kinship_bands import BandedProductSum
from ..methods.marker_sums import MarkerSum, n_used
from ..models.relatedness import kinship_markers, none_varies
from ..models.resident_kinship import ResidentKinship
from ..run.job import Job
from ..stats.algebra import moved
from ..stats.probed_covariance import N_PROBES
from ..store import Store
from .resident import reserved_markers

_MATRICES_ON_HOST = 1.5  # of each rank: its sum, and the lower half that it sends
_MATRICES_WITH_BANDS = 2  # of a whole host: the bands, and the root's lower half and matrix
_ROWS_ON_HOST = 2 * N_PROBES  # with no matrix: the probes, and as much again for fits and for weights


class MarkerKinship:
    """The matrix of `methods/kinship.py`, for an even sample of the store's markers and for a trait's samples.

    Making one is collective. With `places`, a chromosome can be left out.
    """

    name = "the kinship of the markers"

    def __init__(self, job: Job, store: Store, most_samples: int, places: Places | None, is_standardised: bool) -> None:
        self._job = job
        self._is_standardised = is_standardised
        self._machine = job.machine
        host = self._machine.share.host
        hosts, devices = zip(*job.comm.allgather((host, self._machine.backend.device)), strict=True)
        self._is_banded = job.comm.size > 1 and not any(devices)
        n_matrices = _MATRICES_WITH_BANDS / hosts.count(host) if self._is_banded else _MATRICES_ON_HOST
        self.host_bytes = int(n_matrices * 8 * most_samples**2)  # that a rank needs beside its slice
        self._store = store
        self._markers = kinship_markers(store.n_markers)
        self._by_chromosome = _by_chromosome(self._markers, places) if places else {}
        self.chromosomes = list(self._by_chromosome)
        self._totals: dict[bytes, ProductEntry] = {}  # of the last samples, if chromosomes are to be left out

    def among(self, analysed: np.ndarray, without: str | None, backend: Backend) -> Array:
        """See `MatrixAmong`. If one rank needs one sum, that stays where it was made."""
        if self._job.comm.size > 1 or self.chromosomes:
            matrix = self._joined(analysed, without, backend)
            return None if matrix is None else backend.to_backend(matrix)
        with self._summing(analysed, self._markers, backend) as running:
            matrix = running.relationship_matrix()
            if matrix is None:
                raise none_varies(int(analysed.sum()))
            return moved(matrix, running.unpacker.backend, backend)

    def _joined(self, analysed: np.ndarray, without: str | None, backend: Backend) -> np.ndarray | None:
        """Collective. On the root, the matrix from the sums of all the ranks, less those of a chromosome."""
        n_samples = int(analysed.sum())
        total = self._totals.get(analysed.tobytes()) or self._summed(analysed, self._markers, backend)
        if self.chromosomes:
            self._totals = {analysed.tobytes(): total}
        left_out = None
        if without in self._by_chromosome:
            left_out = self._summed(analysed, self._by_chromosome[without], backend)
        if not self._job.comm.is_root:
            return None
        if n_used(total) == (n_used(left_out) if left_out else 0):
            raise none_varies(n_samples, without if left_out else None)
        if left_out:
            return relationship_matrix_without(left_out, total, n_samples, self._job.threads)
        return relationship_matrix(total, n_samples, self._job.threads)

    def resident(self) -> ResidentKinship:
        """Collective. The same kinship with no matrix. Memory is set aside for its markers, which are read later."""
        read = reserved_markers(self._job, self._store, self._markers, _ROWS_ON_HOST)
        return ResidentKinship(self._job.comm, read, self._by_chromosome, self._is_standardised)

    def _summed(self, analysed: np.ndarray, markers: np.ndarray, backend: Backend) -> ProductEntry:
        """Collective. The root gets the sum over all the ranks."""
        comm = self._job.comm
        if self._is_banded:
            banded = BandedProductSum(backend, self._store, analysed, comm, self._is_standardised)
            self._add(banded, markers)
            return banded.entry(comm)
        with self._summing(analysed, markers, backend) as running:
            entry = running.entry(comm)
        return entry if comm.is_root else entry | {"lower": np.empty(0)}

    @contextmanager
    def _summing(self, analysed: np.ndarray, markers: np.ndarray, backend: Backend) -> Iterator[ProductSum]:
        """The sum over this rank's share of some markers. A GPU with no room to decompose it may have room for it."""
        job = self._job
        wherever_it_fits = product_backend(self._machine, "auto", int(analysed.sum()), 1, _MATRICES_ON_HOST, job.log)
        with nullcontext(backend) if backend.device else wherever_it_fits as summer:
            unpacker = Unpacker(summer, self._store, analysed)
            running = ProductSum(unpacker, self._is_standardised)
            self._add(running, job.comm.share_of(markers))
            yield running

    def _add(self, running: MarkerSum[ProductEntry], markers: np.ndarray) -> None:
        with self._job.log.progress("Making the kinship", len(markers), "markers") as done:
            for start, stop in spans(0, len(markers), running.unpacker.block):
                running.add(markers[start:stop])
                done(stop - start)


def _by_chromosome(markers: np.ndarray, places: Places) -> dict[str, np.ndarray]:
    """Of a genome in very many scaffolds, only the largest count. Each of the others is a trifle in the matrix."""
    chromosome_of_marker = places.chrom[markers]
    sizes = np.bincount(chromosome_of_marker[chromosome_of_marker >= 0])
    if np.count_nonzero(sizes) < 2:
        raise InputError(
            f"--loco needs markers on 2 or more chromosomes, and they are on {np.count_nonzero(sizes)}. Give --map, "
            "or a store of the whole genome."
        )
    largest = np.sort(np.argsort(-sizes, kind="stable")[:MOST_CHROMOSOMES])
    return {places.chromosomes[number]: markers[chromosome_of_marker == number] for number in largest if sizes[number]}
