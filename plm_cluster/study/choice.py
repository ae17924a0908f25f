"""The choice of each trait's model, which the options or else the genotypes make, and the matrix of a mixed one."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ..comm import Comm
from ..errors import InputError, count, some
from ..formats.kinship import MAX_MIXED_SAMPLES
from ..formats.maps import MarkerMap
from ..genotypes import Samples
from ..log import Log, size_text
from ..models.relatedness import Relatedness
from ..options import AnalysisOptions, FitOptions
from ..options.analyses import StatusOptions
from ..options.base import flag
from ..run.choices import chosen_once
from ..run.job import Job
from ..run.judgements import Judgement
from ..store import Store
from .designs import Designs
from .given_kinship import GivenKinship
from .places import read_places
from .relatives import judge, say_judgements, standardises_markers

if TYPE_CHECKING:
    from ..backends.base import Backend
    from ..models.resident_kinship import ResidentKinship
    from .marker_kinship import MarkerKinship

DesignsOf = Callable[[Log, np.ndarray | None], Designs]  # from a log, and flags of the samples that a kinship has
CheckRelated = Callable[[Judgement], None]
_DECOMPOSING_ON_CPU = 5  # matrices: the kinship, LAPACK's copy and workspace, and the eigenvectors
_WITH_SQUARE_ON_CPU = 8  # those, while the second component of pairs is fitted and its sum with K decomposed
_MATRICES_BESIDE = 2  # while a draw or a sum of two components is decomposed: K's eigenvectors, and K's square
_VERDICTS = "structure", "nest", "projected"  # the reasons of a judgement that had enough to go by
_ONLY_LINEAR = {
    "residuals": "Leave that out",
    "nest": "Give the families in --factors",
    "permute_within": "Its permutations are draws from the fitted model, so give that column in --factors",
}


def designs_and_kinship(
    options: AnalysisOptions | FitOptions, samples: Samples, comm: Comm, log: Log, designs_of: DesignsOf
) -> tuple[Designs, GivenKinship | None]:
    """Collective. The traits, and any matrix that --kinship names. A sample that the matrix lacks is left out."""
    if options.given_kinship is None:
        return designs_of(log, None), None

    def check_size(n_rows: int) -> None:
        if n_rows > MAX_MIXED_SAMPLES:  # it may still do for traits that have fewer samples
            _check_given_size(designs_of(Log(speaks=False), None))

    given = GivenKinship(options, samples, comm, log, check_size)
    designs = designs_of(log, given.has_sample)
    _check_given_size(designs)
    return designs, given


def _check_given_size(designs: Designs) -> None:
    n_samples = max(designs.sizes.values())
    if n_samples > MAX_MIXED_SAMPLES:
        raise InputError(
            f"There are {n_samples:,} samples to analyse, and the limit with --kinship is "
            f"{MAX_MIXED_SAMPLES:,}. Choose some with --keep. Beyond that, only --kinship auto fits a mixed model."
        )


def _backend_for_matrices(job: Job, n_samples: int) -> "Backend":
    from ..engine.products import DECOMPOSING, square_bytes  # which `fit` needs only for a mixed model

    n_bytes = square_bytes(n_samples, DECOMPOSING + _MATRICES_BESIDE) if n_samples else 0
    backend = job.machine.backend_for(n_bytes)
    if job.machine.backend.device and not backend.device:
        job.log.say(f"The kinship's eigenvectors are on the CPU, since the GPU cannot spare {size_text(n_bytes)}.")
    return backend


def record_repeats(job: Job, designs: Designs) -> None:
    """Collective. Keep in run.json the terms that are fitted to a sample's several rows."""
    if designs.of_plots:
        chosen_once(job, "repeats", lambda: designs.of_plots)


def logistic_traits(job: Job, designs: Designs) -> list[str]:
    """Collective. It refuses an option that only a linear model has."""
    options = job.options
    if not designs.statuses or (isinstance(options, StatusOptions) and not options.may_be_logistic):
        return []
    if not isinstance(options, StatusOptions):
        return designs.statuses
    for name, remedy in _ONLY_LINEAR.items():
        if getattr(options, name, None):
            raise InputError(
                f"{designs.statuses[0]} has two values, and so a logistic model, which cannot go with {flag(name)}. "
                f"{remedy}, or give --model linear."
            )
    if options.model == "logistic":
        return designs.statuses
    traits = chosen_once(job, "logistic", lambda: designs.statuses)
    job.log.say(f"Two values, and so a logistic model: {some(traits)}. --model linear fits least squares instead.")
    return traits


class ModelChoice:
    """Which traits get a logistic or a mixed model. Making one is collective, and says in the log what was decided.

    `check_related` may refuse samples that are found to be related.
    """

    def __init__(
        self,
        job: Job,
        store: Store | None,
        marker_map: MarkerMap | None,
        designs: Designs,
        given: GivenKinship | None,
        check_related: CheckRelated | None = None,
    ) -> None:
        options = job.options
        record_repeats(job, designs)
        self._logistic = set(logistic_traits(job, designs))
        judgements: list[Judgement] = []
        self._mixed: set[str] = set()
        self.host_bytes = 0  # that a rank needs for making and decomposing a matrix
        self._sample_sets = designs.sample_sets
        if given or getattr(options, "loco", False):
            self._mixed.update(designs.traits)
        elif store and options.kinship == "auto" and not options.plain:
            judgements = chosen_once(job, "kinship", lambda: judge(job, store, marker_map, designs))
        self._judged = {trait for one in judgements if one["reason"] in _VERDICTS for trait in one["traits"]}
        for judgement in judgements:
            if judgement["is_related"]:
                self._mixed.update(judgement["traits"])
                if check_related:
                    check_related(judgement)

        say_judgements(judgements, job.log)

        source: GivenKinship | MarkerKinship | None = given
        self._resident: ResidentKinship | None = None
        self._without_matrix: set[str] = set()
        if store and self._mixed and not given:
            self._without_matrix = self._too_large_for_matrix(job, designs)
            source = self._marker_kinship(job, store, marker_map, designs)
            self._resident = source.resident() if self._without_matrix else None
        if self._without_matrix:
            job.log.say(
                f"No matrix is made for {count(len(self._without_matrix), 'trait')}, since the limit for one is "
                f"{MAX_MIXED_SAMPLES:,} samples. A solver iterates on the markers in its place."
            )
        self.loco = source.chromosomes if source else []  # the chromosomes without which the kinship can be had
        self._relatedness = None
        if source:
            backend = _backend_for_matrices(job, self._largest_matrix(designs))
            self._relatedness = Relatedness(source.name, source.among, job.comm, backend)
            self._plan_host_memory(job, backend, self._largest_matrix(designs))

    def relatedness(self, trait: str) -> Relatedness | None:
        """None for a trait whose samples are taken to be independent."""
        return self._relatedness if trait in self._mixed else None

    def resident_kinship(self, trait: str) -> "ResidentKinship | None":
        """For a trait whose mixed model needs no matrix. It then takes the place of `relatedness`."""
        return self._resident if trait in self._without_matrix else None

    def relatives(self, trait: str) -> "ResidentKinship | Relatedness | None":
        """Whichever of those two the trait's model takes."""
        return self.resident_kinship(trait) or self.relatedness(trait)

    def allows_for_structure(self, trait: str) -> bool:
        """Whether the trait has a mixed model, or was found to need none."""
        return trait in self._mixed or trait in self._judged

    def is_logistic(self, trait: str) -> bool:
        return trait in self._logistic

    def group(self, trait: str) -> int | None:
        """Traits of one group share a matrix, or else need none."""
        return self._sample_sets[trait] if trait in self._mixed else None

    def name(self, trait: str) -> str:
        """What run.json calls the trait's model."""
        if self.is_logistic(trait):
            return "logistic-mixed" if trait in self._mixed else "logistic"
        return "mixed" if trait in self._mixed else "linear"

    def _plan_host_memory(self, job: Job, backend: "Backend", n_samples: int) -> None:
        """Collective. The root decomposes a matrix while the other ranks of its host wait, so they all make room."""
        if job.is_merge and job.command != "epistasis":  # any other merge needs no matrix
            return
        hosts, devices = zip(*job.comm.allgather((job.machine.share.host, backend.device)), strict=True)
        if devices[0] is None and hosts[job.comm.rank] == hosts[0]:
            has_square = job.command == "epistasis" and not job.options.plain and self._mixed - self._logistic
            decomposing_bytes = (_WITH_SQUARE_ON_CPU if has_square else _DECOMPOSING_ON_CPU) * 8 * n_samples**2
            self.host_bytes = max(self.host_bytes, decomposing_bytes // hosts.count(hosts[0]))
        if self.host_bytes > job.machine.host_room:
            raise InputError(
                f"The kinship of {n_samples:,} samples needs {size_text(self.host_bytes)} of host memory on each "
                f"rank, and {size_text(job.machine.host_room)} may be used. Use a host with more memory, a larger "
                "--host-memory, or --kinship none."
            )

    def _too_large_for_matrix(self, job: Job, designs: Designs) -> set[str]:
        """The mixed traits that iterate on the markers instead. Pairs have no such model."""
        sizes = {trait: n for trait, n in designs.sizes.items() if trait in self._mixed}
        large = [trait for trait, size in sizes.items() if size > MAX_MIXED_SAMPLES]
        if job.command == "epistasis":
            if large:
                raise InputError(
                    f"{large[0]} has {sizes[large[0]]:,} related samples, and the limit for a mixed model of pairs is "
                    f"{MAX_MIXED_SAMPLES:,}. Fit their groups with --factors, or components with --covariates, and "
                    "add --kinship none."
                )
            return set()
        if job.machine.switches.no_matrix:
            large = list(sizes)
        if not large:
            return set()
        if getattr(job.options, "permute_within", None):
            raise InputError(
                f"{large[0]} has too many related samples for a matrix, so its permutations are draws from the fitted "
                "mixed model. Leave --permute-within out, and fit that column with --factors."
            )
        return set(chosen_once(job, "no_matrix", lambda: large))

    def _largest_matrix(self, designs: Designs) -> int:
        """Its number of samples, or 0 if no trait has a matrix."""
        return max((designs.sizes[trait] for trait in self._mixed - self._without_matrix), default=0)

    def _marker_kinship(
        self, job: Job, store: Store, marker_map: MarkerMap | None, designs: Designs
    ) -> "MarkerKinship":
        from .marker_kinship import MarkerKinship  # which most runs never need

        is_loco = getattr(job.options, "loco", False)
        if is_loco and store.is_projected:
            raise InputError("With a projected store, --loco needs the folder of `plm kinship --loco`.")
        size = self._largest_matrix(designs)
        places = read_places(store, marker_map, job.comm) if is_loco else None
        is_standardised = not is_loco and standardises_markers(job, store, designs)
        kinship = MarkerKinship(job, store, size, places, is_standardised)
        self.host_bytes = kinship.host_bytes
        return kinship
