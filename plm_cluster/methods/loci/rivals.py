"""Loci on one chromosome may stand for the same effects. These rules join them, or share the effects among them."""

from collections.abc import Mapping, Sequence

import numpy as np

from .genome import Genome
from .genotypes import Genotypes
from .intervals import DROP, Interval, least_linked_r2
from .mapping import Locus, MappedLocus


def with_rivals(loci: list[Locus], genome: Genome) -> list[int]:
    """The places of the loci that have a weaker one on their chromosome. The sides of pairs have no rivals."""
    chromosomes = genome.places.chrom[[locus.lead for locus in loci]].tolist()
    return [
        place
        for place, locus in enumerate(loci)
        if chromosomes[place] in chromosomes[place + 1 :] and locus.partner is None
    ]


def absorbed(
    loci: list[Locus], intervals: Mapping[int, Interval | None], genome: Genome, keeps_signals: bool
) -> list[Locus]:
    """A locus whose lead lies in the interval of a better one becomes a part of that.

    Two markers on either side of one cause can be in little LD with each other. `intervals` are by the loci's places.
    """
    chrom = genome.places.chrom
    kept: dict[int, Locus] = {}
    for place, locus in enumerate(loci):
        position = genome.position(locus.lead) or 0
        for better_place, better in kept.items():
            interval = intervals.get(better_place)
            if interval and chrom[better.lead] == chrom[locus.lead] and interval.start <= position <= interval.end:
                kept[better_place] = _joined(better, locus, keeps_signals)
                break
        else:
            kept[place] = locus
    return list(kept.values())


def with_shared_sets(loci: list[Locus], mapped: Sequence[MappedLocus]) -> tuple[list[Locus], list[int]]:
    """Give each effect to one locus. Return the loci, and the places of those that must be mapped again.

    An effect that no signal stands for gives a credible set in every region that holds it. Of sets that share a marker,
    the one whose likeliest marker is in most LD with its lead is kept, and that marker becomes a signal of its locus.
    """
    sets = [
        (one.r2[found.markers[0]], place, one.markers[found.markers].tolist())
        for place, one in enumerate(mapped)
        if loci[place].partner is None
        for found in one.sets
    ]
    loci = list(loci)
    owners: dict[int, tuple[int, int]] = {}  # for each marker of a kept set: the locus's place, and the likeliest
    losers = set()
    for _, place, markers in sorted(sets, key=lambda found: -found[0]):
        rivals = [owners[marker] for marker in markers if marker in owners and owners[marker][0] != place]
        if not rivals:
            owners |= dict.fromkeys(markers, (place, markers[0]))
            continue
        owner, likeliest = rivals[0]
        if likeliest not in loci[owner].signals:
            loci[owner] = loci[owner]._replace(signals=[*loci[owner].signals, likeliest])
        losers.add(place)
    return loci, sorted(losers)


def without_explained(
    loci: list[Locus], mapped: Sequence[MappedLocus], genome: Genome, genotypes: Genotypes, keeps_signals: bool
) -> list[Locus]:
    """A locus that the others explain joins the one whose lead is in most LD with its own.

    Only the weakest such locus of a chromosome is joined, since the others may be needed once it is gone.
    """
    chrom = genome.places.chrom
    kept = dict(enumerate(loci))
    done = set()  # chromosomes
    for place, locus in reversed(list(enumerate(loci))):
        if locus.partner is not None or chrom[locus.lead] in done or not _is_explained(locus, mapped[place]):
            continue
        rivals = {other.lead: number for number, other in kept.items() if chrom[other.lead] == chrom[locus.lead]}
        del rivals[locus.lead]
        leads = np.array(sorted(rivals), np.int64)
        r2 = genotypes.r2_with(locus.lead, leads)
        if r2.max(initial=0) >= least_linked_r2(genotypes.n_samples):
            better, weaker = sorted([place, rivals[leads[r2.argmax()]]])
            kept[better] = _joined(kept[better], kept.pop(weaker), keeps_signals)
            done.add(chrom[locus.lead])
    return list(kept.values())


def _is_explained(locus: Locus, mapped: MappedLocus) -> bool:
    """Whether it has no credible set, and the other loci leave its lead too weak to have an interval of any use."""
    (score,) = np.nan_to_num(mapped.scores[mapped.markers == locus.lead])
    return not mapped.sets and score < min(DROP, locus.score / 2)


def _joined(better: Locus, weaker: Locus, keeps_signals: bool) -> Locus:
    return better._replace(
        hits=better.hits + weaker.hits,
        signals=better.signals + weaker.signals if keeps_signals else better.signals,
        replicates=better.replicates | weaker.replicates,
    )
