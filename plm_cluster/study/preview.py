"""What a dry run can learn of a study without converting its genotypes."""

from dataclasses import dataclass
from pathlib import Path

from .. import conversion
from ..formats.maps import MarkerMap
from ..genotypes import Coding, Samples
from ..run.job import Job
from ..store import Store, is_store
from .checksums import known_checksums
from .choice import CheckRelated
from .designs import Designs
from .markers import Chosen
from .status import Status
from .study import count_missing_calls, open_markers
from .traits import Traits


@dataclass(frozen=True)
class Preview:
    """The last three are known only of a store. Other genotypes' markers are counted, and not filtered."""

    samples: Samples
    coding: Coding
    n_markers: int
    n_mine: int  # of this rank
    store: Store | None = None
    map: MarkerMap | None = None
    chosen: Chosen | None = None

    @property
    def n_samples(self) -> int:
        return len(self.samples)

    def designs(
        self, job: Job, strata: str | None, status: Status | None = None, check_related: CheckRelated | None = None
    ) -> tuple[Designs, int]:
        """Collective. Check the traits and, with a store, say which models they would get.

        The number is the host memory that a kinship would take on this rank.
        """
        options = job.options
        if self.store:
            traits = Traits(options, self.store, job.comm, job.log, strata, status)
            traits.choose_models(job, self.map, check_related)
            return traits.designs, traits.choice.host_bytes
        if options.given_markers or options.given_kinship is not None:
            job.log.say("--condition and --kinship are checked only against a store, so they are ignored here.")
        if options.given_kinship is None and not options.against_kinship:
            job.log.say("Relatedness is judged only from a store, so this plan has no mixed model.")
        return Designs(options, self.samples, job.log, strata or getattr(options, "nest", None), status), 0


def has_store(job: Job) -> bool:
    """Whether the genotypes need no conversion, so that a dry run can open the study itself."""
    genotypes = job.options.genotypes
    return isinstance(genotypes, Path) and is_store(genotypes)


def preview(job: Job, expand: bool = False) -> Preview:
    """Collective. With `expand`, projected genotypes count as dosages."""
    options = job.options
    job.check_saved_work(lambda: known_checksums(options))
    if not has_store(job):
        source = conversion.survey(options, job.comm, job.log, job.threads)
        return Preview(source.samples, source.coding, source.n_markers, len(job.comm.share(source.n_markers)))
    store = job.resources.enter_context(Store(options.genotypes, expand))
    count_missing_calls(job, store)
    marker_map, chosen = open_markers(job, store)
    return Preview(store.samples, store.coding, chosen.total, len(chosen.mine), store, marker_map, chosen)
