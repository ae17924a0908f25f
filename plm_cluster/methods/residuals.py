"""Residuals by chromosome, as NAM studies use them: the trait less the effects of the other chromosomes' markers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..genotypes import Places
from ..models.base import TraitModel


def residuals_by_chromosome(model: TraitModel, inside: Sequence[int], places: Places) -> dict[str, np.ndarray]:
    """For each chromosome, refit the model without its markers, whether those were selected or conditioned on."""
    markers = [*model.conditioned, *inside]
    markers_on = {
        name: frozenset(index for index in markers if places.chrom[index] == number)
        for number, name in enumerate(places.chromosomes)
    }
    residuals = replace(model, conditioned=[]).residuals_by_name(markers, markers_on)
    return {name: left.values for name, left in residuals.items()}
