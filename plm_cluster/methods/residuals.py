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
    distinct = list(dict.fromkeys(markers_on.values()))  # chromosomes that have no marker share one fit
    residuals = dict(zip(distinct, replace(model, conditioned=[]).residuals_without(markers, distinct), strict=True))
    return {name: residuals[dropped].values for name, dropped in markers_on.items()}
