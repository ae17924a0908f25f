"""Residuals by chromosome, as NAM studies use them: the trait less the effects of the other chromosomes' markers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..genotypes import Places
from ..models.base import TraitModel


def residuals_by_chromosome(model: TraitModel, inside: Sequence[int], places: Places) -> dict[str, np.ndarray]:
    """For each chromosome, refit the model without its markers, whether those were selected or conditioned on."""
    markers = [*model.conditioned, *inside]
    unconditioned = replace(model, conditioned=[])
    by_markers: dict[tuple[int, ...], np.ndarray] = {}  # chromosomes that have no marker share one fit
    residuals = {}
    for number, name in enumerate(places.chromosomes):
        others = tuple(index for index in markers if places.chrom[index] != number)
        if others not in by_markers:
            by_markers[others] = model.residuals(unconditioned.fit(others))
        residuals[name] = by_markers[others]
    return residuals
