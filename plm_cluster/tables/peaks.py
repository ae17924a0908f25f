"""The markers that stand for a scan's loci in its log."""

from typing import Any

import numpy as np

from ..methods.loci.genotypes import Genotypes
from ..methods.loci.grouping import Hits, best_first, group_hits
from ..models.base import TraitModel
from ..options.loci import LOCUS_WINDOW
from ..study.study import Study
from .labels import marker_columns

_MOST_HITS = 20_000  # whose places are looked up
_MOST_COMPARED = 1000  # whose genotypes may be read
_BIN = LOCUS_WINDOW // 10  # base pairs, of which only the best hit is compared


def leads_among(study: Study[Any], model: TraitModel, indices: np.ndarray, scores: np.ndarray, most: int) -> np.ndarray:
    """The places among some hits, which are in file order, of the first loci's leads. This is not collective."""
    best = best_first(scores)[:_MOST_HITS]
    markers = marker_columns(study.store, study.map, indices[best]).assign(place=best)
    markers["pos"] = markers["pos"].where(markers["chrom"].notna() & (markers["pos"] > 0)).astype(float)
    markers["chrom"] = markers["chrom"].fillna("")
    is_beside_better = markers.assign(bin=markers["pos"] // _BIN).duplicated(["chrom", "bin"]) & markers["pos"].notna()
    compared = markers[~is_beside_better][:_MOST_COMPARED].sort_values("place")
    places = compared["place"].to_numpy()
    hits = Hits(indices[places], scores[places], compared["chrom"].to_numpy(str), compared["pos"].to_numpy())
    genotypes = Genotypes(model, study.job.host_backend)
    loci = group_hits(hits, best_first(hits.scores), genotypes, LOCUS_WINDOW, most)
    return places[[members[0] for members in loci]]
