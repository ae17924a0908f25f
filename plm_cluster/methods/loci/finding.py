"""The loci of each kind of run, from its hits. Markers are given by their indices, which may come in any order."""

import numpy as np

from .genome import Genome
from .genotypes import Genotypes
from .grouping import Hits, best_first, group_hits
from .mapping import Locus

_GROUPS_FOR_LOCUS = 10  # of a resampling, most of whose groups are one marker of one model


class LocusFinder:
    """Its methods give at most `most_loci` loci, the best first."""

    def __init__(self, genome: Genome, genotypes: Genotypes, window: float, most_loci: int) -> None:
        self._genome = genome
        self._genotypes = genotypes
        self._window = window
        self._most_loci = most_loci

    def of_scan(self, indices: np.ndarray, scores: np.ndarray) -> list[Locus]:
        """Only a locus's lead is fitted."""
        return self._led_by_the_best(indices, scores, in_models=None)

    def of_selection(self, indices: np.ndarray, scores: np.ndarray) -> list[Locus]:
        """The markers are in one model, so none explains another by LD, and all are fitted."""
        loci = self._led_by_the_best(indices, scores, in_models=np.ones((len(indices), 1), bool))
        return [locus._replace(signals=locus.hits) for locus in loci]

    def of_resampling(
        self, indices: np.ndarray, scores: np.ndarray, replicates: np.ndarray, n_replicates: int, least_rmip: float
    ) -> list[Locus]:
        """The arrays have an entry for each marker of each model. Markers in LD take turns, so they count together.

        A locus is led by its most frequent marker, whose score is its median.
        """
        order = np.argsort(indices, kind="stable")
        markers, starts, counts = np.unique(indices[order], return_index=True, return_counts=True)
        hits = self._hits(markers, np.array([np.median(some) for some in np.split(scores[order], starts[1:])]))
        in_models = np.zeros((len(markers), n_replicates), bool)
        in_models[np.searchsorted(markers, indices), replicates - 1] = True
        hits = hits._replace(in_models=in_models)
        most_frequent = np.lexsort([-hits.scores.round(7), -counts])
        loci = []
        for locus in self._grouped(hits, most_frequent, _GROUPS_FOR_LOCUS * self._most_loci):
            including = frozenset(replicates[np.isin(indices, locus.hits)].tolist())
            if len(including) / n_replicates >= least_rmip:
                loci.append(locus._replace(replicates=including))
        return sorted(loci, key=lambda locus: -len(locus.replicates))[: self._most_loci]

    def of_pairs(self, pairs: np.ndarray, scores: np.ndarray, numbers: np.ndarray, as_classes: bool) -> list[Locus]:
        """Two loci in turn for each pair of loci. `pairs` is rows x 2, the best first, and `numbers` groups those."""
        chrom = self._genome.places.chrom
        loci = []
        for number in np.unique(numbers)[: max(self._most_loci // 2, 1)]:
            rows = np.flatnonzero(numbers == number)
            leads = pairs[rows[0]].tolist()
            for side, (lead, partner) in enumerate([leads, leads[::-1]]):
                hits = np.unique(pairs[rows, side])
                hits = hits[chrom[hits] == chrom[lead]].tolist()
                loci.append(Locus(lead, float(scores[rows[0]]), hits, [lead], partner=partner, as_classes=as_classes))
        return loci

    def _led_by_the_best(self, indices: np.ndarray, scores: np.ndarray, in_models: np.ndarray | None) -> list[Locus]:
        """`in_models` is as in `Hits`, whose markers are in rising order."""
        order = np.argsort(indices)
        hits = self._hits(indices[order], scores[order])._replace(in_models=in_models)
        return self._grouped(hits, best_first(hits.scores), self._most_loci)

    def _hits(self, indices: np.ndarray, scores: np.ndarray) -> Hits:
        positions = np.array([self._genome.position(index) for index in indices.tolist()], float)
        return Hits(indices, scores, self._genome.places.chrom[indices], positions)

    def _grouped(self, hits: Hits, order: np.ndarray, most_loci: int) -> list[Locus]:
        loci = []
        for places in group_hits(hits, order, self._genotypes, self._window, most_loci):
            members = hits.indices[places].tolist()
            loci.append(Locus(members[0], float(hits.scores[places[0]]), members, members[:1]))
        return loci
