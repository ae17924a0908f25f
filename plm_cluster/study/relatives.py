"""`--kinship auto`: judge whose samples are so related that least squares would give false hits, and say so."""

from collections import defaultdict
from collections.abc import Sequence

from ..errors import InputError, some
from ..formats.kinship import MAX_MIXED_SAMPLES
from ..formats.maps import MarkerMap
from ..log import Log
from ..models.design import Design
from ..run.choices import chosen_once
from ..run.job import Job
from ..run.judgements import (
    CUT,
    FAMILY_CUT,
    SPARSE_CUT,
    SPARSE_MARKERS,
    Judgement,
    Reason,
    by_outcome,
    evidence,
    traits_of,
)
from ..store import Store
from .designs import Designs
from .structure import StructureSurvey, spread_of_variances

_FAMILY_SHARE = 0.025  # of the markers' variance, that the factors explain in a family design; 0.04 in the maize NAM
_LEAST_MARKERS = 50  # fewer have too few pairs for an S
# With a larger S, a kinship from that chromosome absorbs loci and still leaves false hits.
_MOST_ON_ONE_CHROMOSOME = 3.0
_GIVE_MATRIX = "--kinship PATH fits one from `plm kinship`"
_MOST_ROUGHNESS = 0.5  # samples for each marker; with more, the markers' own shares grow little
_MOST_UNEVENNESS = 0.1  # up to which about 7% of sibships' traits with h² = 0.8 have a false hit
_NEARLY_ALL = 0.8  # of the usable samples; a trait that has so many is judged on them all


def judge(job: Job, store: Store, marker_map: MarkerMap | None, designs: Designs) -> list[Judgement]:
    """Collective. It depends on the data and the options alone, and a trait's on none of the other traits."""
    if reason := _why_unjudged(job, store):
        return [Judgement(traits=designs.traits, is_related=False, reason=reason)]

    nearly_all: list[str] = []
    by_samples: dict[int | None, list[str]] = defaultdict(list, {None: nearly_all})
    for trait, size in designs.sizes.items():
        is_nearly_all = size >= _NEARLY_ALL * designs.n_usable
        by_samples[None if is_nearly_all else designs.sample_sets[trait]].append(trait)
    groups = [traits for traits in by_samples.values() if traits]

    survey = StructureSurvey(store, marker_map, job.threads)
    mine = []
    for place in job.comm.share(len(groups)):
        traits = groups[place]
        design = designs.of_usable_samples() if traits is nearly_all else designs[traits[0]]
        mine.append(_judged(traits, design, survey, is_sparse=store.n_markers < SPARSE_MARKERS))
    return [judgement for of_rank in job.comm.allgather(mine) for judgement in of_rank]


def _why_unjudged(job: Job, store: Store) -> Reason | None:
    if getattr(job.options, "nest", None):
        return "nest"
    if store.is_projected:
        return "projected"
    return "few_markers" if store.n_markers < _LEAST_MARKERS else None


def _judged(traits: list[str], design: Design, survey: StructureSurvey, is_sparse: bool) -> Judgement:
    structure, is_one_chromosome = survey.structure(design)
    is_of_families = structure is not None and structure.factor_share > _FAMILY_SHARE
    if structure is None or (is_one_chromosome and is_of_families):  # within a family, a whole chromosome is linked
        reason: Reason = "few_markers" if is_sparse and not is_one_chromosome else "one_chromosome"
        return Judgement(traits=traits, is_related=False, reason=reason)

    statistic = round(structure.statistic, 2)
    if is_one_chromosome and statistic > _MOST_ON_ONE_CHROMOSOME:
        raise InputError(
            f"The genotypes have one chromosome, and its distant markers are correlated (S = {statistic:.2f}). If the "
            f"samples of {traits[0]} are related, one chromosome cannot allow for that. Convert all the chromosomes "
            "into one store and choose with --chrom, or give --kinship the folder of `plm kinship` on all of them. "
            "For a single cross, where linkage is the cause, add --kinship none."
        )
    factor_share = round(max(structure.factor_share, 0.0), 3)
    cut = SPARSE_CUT if is_sparse else FAMILY_CUT if is_of_families else CUT
    return Judgement(
        traits=traits,
        is_related=statistic >= cut,
        reason="structure",
        n=len(design.values),
        structure=statistic,
        cut=cut,
        factor_share=factor_share,
    )


def standardises_markers(job: Job, store: Store, designs: Designs) -> bool:
    """Collective. Whether the kinship gives each marker the same weight, and not one that follows its variance.

    Few markers for each sample show only a part of the relatedness. REML makes up for the rest with each marker's own
    share of the kinship. If that follows its variance, the rarer markers get too little, and give false hits.
    """

    def choose() -> bool:
        samples = designs.of_usable_samples().samples
        roughness = min(len(samples) / store.n_markers, _MOST_ROUGHNESS)
        return roughness * spread_of_variances(store, samples) > _MOST_UNEVENNESS

    is_standardised = chosen_once(job, "standardised", lambda: job.comm.on_root(choose))
    if is_standardised:
        job.log.say("The kinship is of standardised markers, since they are few and differ much in frequency.")
    return is_standardised


def say_judgements(judgements: Sequence[Judgement], log: Log) -> None:
    """One line for each outcome, however many sets of samples had it."""
    outcomes = by_outcome(judgements)
    for alike in outcomes:
        whose = f" for {some(traits_of(alike))}" if len(outcomes) > 1 else ""
        if alike[0]["is_related"]:
            log.say(f"Mixed model{whose}: {evidence(alike)}. --kinship none leaves the kinship out.")
        elif alike[0]["reason"] == "nest":
            log.say(f"No kinship: {evidence(alike)}.")
        elif alike[0]["reason"] == "one_chromosome":
            log.say(f"No kinship{whose}: {evidence(alike)}. Use a store of the whole genome, and choose with --chrom.")
        else:
            how = "`plm scan --loco` fits one" if alike[0].get("n", 0) > MAX_MIXED_SAMPLES else _GIVE_MATRIX
            log.say(f"No kinship{whose}: {evidence(alike)}. {how}.")
