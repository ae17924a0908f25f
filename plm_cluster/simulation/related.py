"""Sibships in subpopulations: the two kinds of relatedness that give false hits unless a model allows for them."""

from functools import cached_property

import numpy as np

from ..options import SimulateOptions
from .populations import CHROMOSOME_CM, DrawKind, PanelPopulation

N_SUBPOPULATIONS = 4
SIBSHIP = 4  # full sibs, who are as many as their parents' haplotypes
_EVENNESS = 1.5  # of a subpopulation's shares of the ancestors, by Dirichlet's law; it gives an Fst of about 0.05
_MOST_CROSSOVERS = 7  # in a gamete's chromosome; about one in 6,000 would have more


class RelatedPopulation(PanelPopulation):
    """The parents' haplotypes are mosaics as in a panel, but each subpopulation favours ancestors of its own.

    A gamete changes between its parent's two haplotypes once per Morgan. A crossover takes effect at the next segment.
    """

    has_background = True

    def __init__(self, options: SimulateOptions) -> None:
        super().__init__(options)
        self._sibship_of_sample = np.arange(self.n) // SIBSHIP
        self._n_sibships = -(-self.n // SIBSHIP)
        self._subpopulation_of_sibship = np.arange(self._n_sibships) * N_SUBPOPULATIONS // self._n_sibships
        self._last_meioses: tuple[int, np.ndarray] | None = None

    @property
    def labels(self) -> dict[str, list[str]]:
        n_digits = len(str(self._n_sibships))
        subpopulations = self._subpopulation_of_sibship[self._sibship_of_sample]
        return {
            "family": [f"S{sibship + 1:0{n_digits}d}" for sibship in self._sibship_of_sample.tolist()],
            "population": [f"P{subpopulation + 1}" for subpopulation in subpopulations.tolist()],
        }

    @property
    def _n_founders(self) -> int:
        return 2 * self._n_sibships

    def _drawn_ancestors(self, random: np.random.Generator, is_restart: bool) -> np.ndarray:
        random_bytes = random.integers(256, size=(2, self._n_founders), dtype=np.uint8)
        drawn = self._ancestor_of_byte[self._subpopulation_of_sibship.repeat(2), random_bytes]
        if not is_restart:
            drawn[random.random(drawn.shape, np.float32) >= self.REDRAW_CHANCE] = self.N_ANCESTORS
        return drawn

    def _inherited(self, ancestors: np.ndarray, index: int) -> np.ndarray:
        (chromosome,), (fraction,) = self._locate(np.array([index]))
        haplotypes = np.logical_xor.reduce(self._switches(int(chromosome)) < np.float32(fraction), axis=0)
        parents = 2 * self._sibship_of_sample + np.arange(2)[:, None]
        return ancestors[haplotypes.view(np.uint8), parents]

    @cached_property
    def _ancestor_of_byte(self) -> np.ndarray:
        """Subpopulations x 256: the ancestor that a random byte stands for."""
        random = self.random(DrawKind.SUBPOPULATIONS)
        shares = random.dirichlet(np.full(self.N_ANCESTORS, _EVENNESS), N_SUBPOPULATIONS)
        quantiles = (np.arange(256) + 0.5) / 256
        return np.array([np.searchsorted(edges, quantiles) for edges in shares.cumsum(axis=1)], np.uint8)

    def _switches(self, chromosome: int) -> np.ndarray:
        """Switches x 2 gametes x samples: the fractions of a chromosome at which a gamete changes haplotype.

        The first is before the chromosome's start or after its end, by a coin toss. Any of the others may be after it.
        """
        last = self._last_meioses  # another thread may replace it
        if last is None or last[0] != chromosome:
            random = self.random(DrawKind.MEIOSES, chromosome)
            gaps = random.standard_exponential((_MOST_CROSSOVERS, 2, self.n), np.float32) * (100 / CHROMOSOME_CM)
            tosses = random.choice(np.array([-1, 2], np.float32), (1, 2, self.n))
            last = chromosome, np.concatenate([tosses, gaps.cumsum(axis=0)])
            self._last_meioses = last
        return last[1]
