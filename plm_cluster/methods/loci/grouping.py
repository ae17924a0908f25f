"""Group hits into loci, by distance and by linkage.

The best hit that is left leads a locus, and takes every hit on its chromosome that is within a window of it, or of
which it explains a fifth: r² times the lead's -log10 p, over the hit's own. So a hit that is as strong as the lead
needs an r² of 0.2, and the long skirts of a high peak need less.
"""

import math
from typing import NamedTuple

import numpy as np

from .genotypes import Genotypes

EXPLAINED = 0.2


class Hits(NamedTuple):
    """Distinct markers, in rising order."""

    indices: np.ndarray
    scores: np.ndarray  # -log10 p
    chromosomes: np.ndarray  # anything that tells them apart
    positions: np.ndarray  # NaN where there is none
    in_models: np.ndarray | None = None  # of selections: hits x models, flags of those that have each hit


def best_first(scores: np.ndarray) -> np.ndarray:
    """Of scores that agree to 7 decimals, the first is first."""
    return np.argsort(-scores.round(7), kind="stable")


def group_hits(hits: Hits, order: np.ndarray, genotypes: Genotypes, window: float, most_loci: int) -> list[np.ndarray]:
    """Each locus's places among the hits, with its lead first. Hits get their turn to lead in the `order` given."""
    is_left = np.ones(len(order), bool)
    loci: list[np.ndarray] = []
    while len(loci) < most_loci and is_left.any():
        order = order[is_left[order]]
        lead = order[0]
        is_left[lead] = False
        others = np.flatnonzero(is_left & (hits.chromosomes == hits.chromosomes[lead]))
        is_taken = (np.abs(hits.positions[others] - hits.positions[lead]) <= window) | math.isinf(window)
        far = others[~is_taken]
        r2 = genotypes.r2_with(int(hits.indices[lead]), hits.indices[far])
        is_explained = r2 * max(hits.scores[lead], 1) >= EXPLAINED * hits.scores[far].clip(1)
        is_taken[~is_taken] = is_explained & ~_enter_beside(hits, lead, far)
        is_left[others[is_taken]] = False
        loci.append(np.append(lead, others[is_taken]))
    return loci


def _enter_beside(hits: Hits, lead: int, others: np.ndarray) -> np.ndarray:
    """Flags of those that mostly share their models with the lead. It does not explain those, whatever their LD."""
    if hits.in_models is None:
        return np.zeros(len(others), bool)
    of_others = hits.in_models[others]
    return 2 * (of_others & hits.in_models[lead]).sum(axis=1) > of_others.sum(axis=1)
