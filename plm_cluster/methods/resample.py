"""Subsamples and bootstrap samples of a trait, drawn within families so that each keeps its share."""

import numpy as np

from ..errors import InputError, count
from ..models.base import TraitModel
from ..projection import Projected
from .permutations import DRAWING


class Draws:
    """Each depends on the seed and its number alone.

    The families are the design's strata if `within` names those. Otherwise they are the levels of its first factor, or
    else the families of a projected store, or else all the samples as one.
    """

    def __init__(self, model: TraitModel, within: str | None, fraction: float, is_bootstrap: bool, seed: int) -> None:
        self._is_bootstrap = is_bootstrap
        self._seed = seed
        self.within, self._families = _families(model, within)
        sizes = np.bincount(self._families)
        n_wanted = np.floor(fraction * sizes + 0.5 + 1e-9).astype(int)
        self.n = int(n_wanted.sum())
        if self.n < 3:
            trait = model.design.trait
            raise InputError(f"--fraction leaves {count(self.n, 'sample')} of {trait} in a draw. Raise it.")
        if self.n == len(self._families) and not is_bootstrap and fraction < 1:
            raise InputError(
                f"The levels of {self.within} are so small that every draw has all the samples. "
                "Choose another --within."
            )
        # Think of a row of seats, one for each sample, with each family's together. A draw fills them all at random,
        # and takes the first few seats of each family.
        family_of_seat = np.sort(self._families)
        self._family_starts = (sizes.cumsum() - sizes)[family_of_seat]
        self._family_sizes = sizes[family_of_seat]
        self._is_taken = np.arange(len(family_of_seat)) - self._family_starts < n_wanted[family_of_seat]

    def counts(self, replicate: int) -> np.ndarray:
        """How many times each sample is drawn."""
        n_samples = len(self._families)
        keys = np.random.default_rng([self._seed, DRAWING, replicate]).random(n_samples)
        if self._is_bootstrap:
            by_family = np.argsort(self._families, kind="stable")
            seated = by_family[self._family_starts + (keys * self._family_sizes).astype(int)]
        else:
            seated = np.argsort(self._families + keys)
        return np.bincount(seated[self._is_taken], minlength=n_samples)


def _families(model: TraitModel, within: str | None) -> tuple[str | None, np.ndarray]:
    """What the families are called, and the number of each sample's."""
    design = model.design
    coding = model.source.coding
    if not within and design.factors:
        name, factor = next(iter(design.factors.items()))
        return name, factor.codes
    if not within and isinstance(coding, Projected):
        return "the store's families", np.unique(coding.families[design.analysed], return_inverse=True)[1]
    return within, design.strata
