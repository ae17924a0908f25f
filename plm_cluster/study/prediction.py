"""What a prediction is trained on: its samples, each trait's fixed terms and folds, and the solver."""

from functools import cached_property, partial
from pathlib import Path

import numpy as np

from ..backends.base import Backend
from ..engine.kinship_products import ResidentMarkers
from ..engine.products import DECOMPOSING, product_backend
from ..engine.reader import read_codes
from ..errors import InputError, count
from ..formats.kinship import MAX_MIXED_SAMPLES
from ..genotypes import Samples
from ..log import Log
from ..methods.left_out import reasons_text
from ..methods.predict.factored import FactoredSolver
from ..methods.predict.gblup import FixedTerms, Solver
from ..methods.predict.markers import CentredMarkers, KinshipBlocks, WholeKinship
from ..methods.predict.validation import check_training, random_folds
from ..models.design import Design, Factor
from ..options import PredictOptions
from ..run.choices import chosen_once
from ..run.job import Job
from ..stats.spectrum import Spectrum
from ..store import Store
from .choice import designs_and_kinship, record_repeats
from .designs import Designs
from .markers import limits_of
from .named import conditioned_markers
from .resident import reserved_markers
from .samples import sifted
from .sexes import choose_sex
from .study import open_study

_LEVEL = 0.05  # genome-wide, at which a fold keeps a locus that forward regression selected
# Matrices of the training samples that are held at once.
_MATRICES = 4  # K, V⁻¹, and two while that is made
_MATRICES_WITH_FOLDS = DECOMPOSING + 2  # K and its eigenvectors, beside the fit of K∘K
_MATRICES_ON_DEVICE = DECOMPOSING + 4  # a GPU makes more copies as it inverts
_MATRICES_OFF_ROOT = 1.5
_ROWS_OF_DRAWS = 6  # arrays with a row for each simulated trait
_TABLE_ROW_BYTES = 350  # for a marker's effect or a sample's prediction, until all the traits are written


def training_designs(
    options: PredictOptions, samples: Samples, log: Log, in_kinship: np.ndarray | None = None
) -> Designs:
    return Designs(options, samples, log, options.fold_by, in_kinship=in_kinship, keeps_unlabelled=True)


class Training:
    """Making one is collective, and checks all the traits. `predicted` flags the samples that get a prediction."""

    def __init__(self, job: Job, store: Store) -> None:
        self._job = job
        self._store = store
        options: PredictOptions = job.options
        designs_of = partial(training_designs, options, store.samples)
        self.study = open_study(
            job, store, lambda: designs_and_kinship(options, store.samples, job.comm, job.log, designs_of)
        )
        self.designs, self._given = self.study.samples
        choose_sex(job, store, self.study.map, self.designs)
        record_repeats(job, self.designs)
        self.predicted = sifted(store.n_samples, self.designs.unwanted).analysed
        if self._given:
            self.predicted &= self._given.has_sample
        self.loci = job.comm.on_root(lambda: conditioned_markers(options.condition, self.designs.traits, store))
        for design in self.designs:
            self._check(design)
        self.without_matrix = self._too_large_for_matrix()
        if job.comm.is_root:
            self._set_aside_tables()
        self.backend = self._backend()
        if not self.without_matrix:
            job.machine.say_need(job.log)
        self._last_solver: dict[int, Solver] = {}

    @cached_property
    def markers(self) -> CentredMarkers | None:
        """Collective. None with --kinship, whose markers are not known."""
        if self._given:
            return None
        job = self._job
        mine = self.study.chosen.mine
        markers = CentredMarkers(self.backend, self._store, mine, self.predicted, limits_of(job.options), job.comm)
        if not markers.n_markers:
            left_out = reasons_text(markers.tally["left_out"])
            raise InputError(f"No marker is left to use. Left out were: {left_out}. Loosen the filters.")
        return markers

    @property
    def loci_threshold(self) -> float | None:
        """The p that a locus must reach again in each fold, if a forward run selected it."""
        condition = self._job.options.condition
        return _LEVEL / self.study.chosen.total if isinstance(condition, Path) and condition.is_dir() else None

    def solver(self, design: Design) -> Solver:
        """Collective. Traits with the same samples share it."""
        key = self.designs.sample_sets[design.trait]
        if key not in self._last_solver:
            self._last_solver.clear()  # first, since each holds matrices
            self._last_solver[key] = self._new_solver(design)
        return self._last_solver[key]

    def terms(self, design: Design) -> FixedTerms:
        """Of all the predicted samples."""
        factors = []
        for labels in self.designs.factors.values():
            levels, codes = np.unique(labels[self.predicted], return_inverse=True)
            factors.append(np.where(levels[codes] == "", -1, codes))
        covariates = [values[self.predicted] for values in self.designs.covariates.values()]
        dosages = self.dosages(self.loci[design.trait])
        return FixedTerms(factors, covariates, dosages - dosages.mean(axis=1, keepdims=True))

    def dosages(self, indices: list[int]) -> np.ndarray:
        """Some markers x the predicted samples."""
        if not indices:
            return np.empty((0, int(self.predicted.sum())))
        distinct, places = np.unique(indices, return_inverse=True)
        return self._store.coding.impute(read_codes(self._store, distinct)[:, self.predicted])[places]

    def folds(self, design: Design) -> Factor | None:
        """A sample with no level of --fold-by has -1. It is never held out, and so trains every model."""
        options: PredictOptions = self._job.options
        if options.fold_by:
            return self.designs.strata_of(design)
        return random_folds(len(design.values), options.folds, options.seed) if options.folds else None

    def _check(self, design: Design) -> None:
        options: PredictOptions = self._job.options
        n_samples = len(design.values)
        if options.folds and options.folds > n_samples:
            raise InputError(f"{design.trait} has {count(n_samples, 'sample')}, which is too few for --folds.")
        folds = self.folds(design)
        if folds and len(np.unique(folds.codes)) < 2:
            raise InputError(
                f"{options.fold_by} has {'one' if folds.levels else 'no'} level among the samples of {design.trait}, "
                "and --fold-by needs 2."
            )
        has_trait = design.analysed[self.predicted]
        terms = self.terms(design)
        check_training(design.trait, terms.columns(has_trait, np.arange(len(terms.loci))).x[has_trait], design.values)

    def _too_large_for_matrix(self) -> list[str]:
        job = self._job
        if self._given:
            if self.predicted.sum() > MAX_MIXED_SAMPLES:
                raise InputError(
                    f"There are {self.predicted.sum():,} samples to predict, and the limit with --kinship is "
                    f"{MAX_MIXED_SAMPLES:,}. Leave that out, or choose some with --keep."
                )
            return []
        most = 0 if job.machine.switches.no_matrix else MAX_MIXED_SAMPLES
        large = [trait for trait, size in self.designs.sizes.items() if size > most]
        if not large:
            return []
        job.log.say(
            f"No matrix is made for {count(len(large), 'trait')}, since the limit for one is {MAX_MIXED_SAMPLES:,} "
            "samples with the trait. A solver iterates on the markers, and the reliabilities are estimates."
        )
        return chosen_once(job, "no_matrix", lambda: large)

    def _set_aside_tables(self) -> None:
        n_traits = len(self.designs.traits)
        n_effects = 0 if self._given else self.study.chosen.total
        n_bytes = _TABLE_ROW_BYTES * n_traits * (n_effects + int(self.predicted.sum()))
        what = f"Holding the results of {count(n_traits, 'trait')}"
        self._job.machine.keep_room(what, n_bytes, "fewer traits or markers")

    def _backend(self) -> Backend:
        """With room for the largest matrices. A merge computes nothing."""
        job = self._job
        options: PredictOptions = job.options
        sizes = self.designs.sizes.items()
        side = max((size for trait, size in sizes if trait not in self.without_matrix), default=0)
        n_matrices = _MATRICES_WITH_FOLDS if options.has_folds else _MATRICES
        if self._given:
            side = int(self.predicted.sum())
            n_matrices = _MATRICES_WITH_FOLDS + 1
        on_host = n_matrices if job.comm.is_root else _MATRICES_OFF_ROOT
        on_device = _MATRICES_ON_DEVICE if job.comm.is_root else 1
        opening = product_backend(job.machine, options.mode, 0 if job.is_merge else side, on_device, on_host, job.log)
        return job.resources.enter_context(opening)

    def _new_solver(self, design: Design) -> Solver:
        has_trait = design.analysed[self.predicted]
        if design.trait not in self.without_matrix:
            return FactoredSolver(self._kinship, has_trait, self.backend, self._job.comm, self._job.options.has_folds)
        from ..methods.predict.iterated import IteratedSolver  # which most runs never need

        assert self.markers
        return IteratedSolver(self._resident, self.markers, self.predicted, has_trait)

    @cached_property
    def _resident(self) -> ResidentMarkers:
        from ..methods.predict.iterated import N_DRAWS

        assert self.markers
        indices = np.concatenate(self._job.comm.allgather(self.markers.indices))
        read_markers = reserved_markers(self._job, self._store, indices, _ROWS_OF_DRAWS * N_DRAWS)
        self._job.machine.say_need(self._job.log)
        return read_markers()

    @cached_property
    def _kinship(self) -> KinshipBlocks:
        """Collective. A matrix from a file loses the small negative eigenvalues that its rounding has given it."""
        if self.markers:
            return self.markers
        assert self._given
        matrix = None
        if self._job.comm.is_root:
            spectrum = Spectrum.of_centred(self._given.among(self.predicted, None, self.backend), self.backend)
            if not spectrum.is_covariance:
                raise InputError(
                    f"{self._given.name} is no covariance: it is constant, or has large negative eigenvalues. Leave "
                    "--kinship out."
                )
            matrix = self.backend.to_host(spectrum.matrix(np.arange(self.predicted.sum())))
        self._job.comm.barrier()
        return WholeKinship(matrix)
