"""The choice of each trait's model, which the options or else the genotypes make, and the matrix of a mixed one."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ..comm import Comm
from ..errors import InputError
from ..formats.kinship import MAX_MIXED_SAMPLES
from ..formats.maps import MarkerMap
from ..genotypes import Samples
from ..log import Log
from ..models.relatedness import Relatedness
from ..options import AnalysisOptions, FitOptions
from ..run.choices import chosen_once
from ..run.job import Job
from ..run.judgements import Judgement
from ..store import Store
from .designs import Designs
from .given_kinship import GivenKinship
from .places import read_places
from .relatives import judge, say_judgements

if TYPE_CHECKING:
    from .marker_kinship import MarkerKinship

DesignsOf = Callable[[Log, np.ndarray | None], Designs]  # from a log, and flags of the samples that a kinship has
CheckRelated = Callable[[Judgement], None]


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
    if max(designs.sizes) > MAX_MIXED_SAMPLES:
        raise InputError(
            f"There are {max(designs.sizes):,} samples to analyse, and the limit with --kinship is "
            f"{MAX_MIXED_SAMPLES:,}. Choose some with --keep."
        )


class ModelChoice:
    """Which traits get a mixed model. Making one is collective, and says in the log what the genotypes decided.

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
        judgements: list[Judgement] = []
        self._mixed: set[str] = set()
        self.host_bytes = 0  # that a rank needs for making a matrix
        self._sample_sets = designs.sample_sets
        if given or getattr(options, "loco", False):
            self._mixed.update(designs.traits)
        elif store and options.kinship == "auto" and not options.plain:
            judgements = chosen_once(job, "kinship", lambda: judge(job, store, marker_map, designs))
        for judgement in judgements:
            if judgement["is_related"]:
                self._mixed.update(judgement["traits"])
                if check_related:
                    check_related(judgement)

        source = given or (self._marker_kinship(job, store, marker_map, designs) if store and self._mixed else None)
        say_judgements(judgements, job.log)
        self.loco = source.chromosomes if source else []  # the chromosomes without which the kinship can be had
        self._relatedness = Relatedness(source.name, source.among, job.comm, job.threads) if source else None

    def relatedness(self, trait: str) -> Relatedness | None:
        """None for a trait whose samples are taken to be independent."""
        return self._relatedness if trait in self._mixed else None

    def group(self, trait: str) -> int | None:
        """Traits of one group share a matrix, or else need none."""
        return self._sample_sets[trait] if trait in self._mixed else None

    def name(self, trait: str) -> str:
        """What run.json calls the trait's model."""
        return "mixed" if trait in self._mixed else "linear"

    def _marker_kinship(
        self, job: Job, store: Store, marker_map: MarkerMap | None, designs: Designs
    ) -> "MarkerKinship":
        from .marker_kinship import MarkerKinship  # which most runs never need

        sizes = zip(designs.sizes, designs.traits, strict=True)
        size, trait = max((size, trait) for size, trait in sizes if trait in self._mixed)
        if size > MAX_MIXED_SAMPLES:
            raise InputError(
                f"{trait} has {size:,} samples, and the limit for a mixed model is {MAX_MIXED_SAMPLES:,}. "
                "Fit their groups with --factors, or components with --covariates, and add --kinship none."
            )
        is_loco = getattr(job.options, "loco", False)
        if is_loco and store.is_projected:
            raise InputError("With a projected store, --loco needs the folder of `plm kinship --loco`.")
        kinship = MarkerKinship(job, store, size, read_places(store, marker_map, job.comm) if is_loco else None)
        self.host_bytes = kinship.host_bytes
        return kinship
