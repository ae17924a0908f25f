"""Find a store's sex chromosome and its samples' sexes, from a few markers of each chromosome."""

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..formats.maps import MarkerMap
from ..genotypes import FEMALE, MALE, chromosome_key
from ..methods.sexes import differs_by_sex, heterozygous, is_single_in_all, sexes_by_division
from ..store import Store
from .places import page_places
from .structure import common_markers

OF_ONE_SEX = "y", "w"  # keys of chromosomes
OF_ORGANELLES = "m", "pt"
_SINGLE_SEX = {"x": MALE, "23": MALE, "z": FEMALE}  # by a chromosome's name, the sex that has one copy of it
_N_NUMBERED = 4  # after a species' autosomes, PLINK numbers X, Y, their shared region and the mitochondria
_N_AUTOSOMES = 4  # with which a division is compared
_MOST_PAGES = 128  # of the map, spread evenly
_MOST_CANDIDATES = 1024  # of a chromosome's markers
_ROUND = 32  # candidates that are looked at together
_ENOUGH_MARKERS = 64  # common ones
_LEAST_MARKERS = 3


class Sexes(NamedTuple):
    chromosome: str
    codes: np.ndarray  # of each genotyped sample
    single_sex: int  # that has one copy of the chromosome
    is_inferred: bool


class SexSurvey:
    def __init__(self, store: Store, marker_map: MarkerMap | None) -> None:
        self._store = store
        self._map = marker_map

    @property
    def is_possible(self) -> bool:
        store = self._store
        return not store.is_projected and (store.coding.low, store.coding.high) == (0, 2)

    def sexes(self) -> Sexes | None:
        given = self._store.samples.sexes
        return self._confirmed(np.array(given)) if given else self._inferred()

    def any_sexes(self) -> Sexes | None:
        """As `sexes`, but the heterozygotes decide if the recorded sexes fit no chromosome, and one sex will do."""
        return (self.sexes() or self._inferred() or self._of_one_sex()) if self.is_possible else None

    def _confirmed(self, codes: np.ndarray) -> Sexes | None:
        """Known sexes can confirm a chromosome of any name that a sex chromosome may have."""
        numbered = [name for name in self._markers if chromosome_key(name).isdecimal()]
        numbered.sort(key=lambda name: int(chromosome_key(name)))
        for name in dict.fromkeys([*self._named, *numbered[-_N_NUMBERED:]]):
            shares = self._shares(name)
            if differs_by_sex(shares, codes):
                males_have_fewer = np.nanmean(shares[codes == MALE]) < np.nanmean(shares[codes == FEMALE])
                return Sexes(name, codes, MALE if males_have_fewer else FEMALE, is_inferred=False)
        return None

    def _inferred(self) -> Sexes | None:
        for name in self._named:
            single_sex = _SINGLE_SEX[chromosome_key(name)]
            codes = sexes_by_division(self._shares(name), self._of_autosomes, single_sex)
            if codes is not None:
                return Sexes(name, codes, single_sex, is_inferred=True)
        return None

    def _of_one_sex(self) -> Sexes | None:
        given = self._store.samples.sexes
        for name in self._named:
            if is_single_in_all(self._shares(name), self._of_autosomes):
                single_sex = _SINGLE_SEX[chromosome_key(name)]
                codes = np.full(self._store.n_samples, single_sex)
                return Sexes(name, codes, single_sex, is_inferred=given != codes.tolist())
        return None

    @cached_property
    def _of_autosomes(self) -> list[np.ndarray]:
        """The shares on the largest few."""
        not_autosomes = *_SINGLE_SEX, *OF_ONE_SEX, *OF_ORGANELLES
        others = [name for name in self._markers if chromosome_key(name) not in not_autosomes]
        largest = sorted(others, key=lambda name: -len(self._markers[name]))[:_N_AUTOSOMES]
        return [self._shares(name) for name in largest]

    @cached_property
    def _named(self) -> list[str]:
        return [name for name in self._markers if chromosome_key(name) in _SINGLE_SEX]

    @cached_property
    def _markers(self) -> dict[str, np.ndarray]:
        """The indices of each chromosome's markers, on some pages of the map."""
        store = self._store
        parts = defaultdict(list)
        for number in _spread(store.n_pages, _MOST_PAGES).tolist():
            page = page_places(store, self._map, number)
            for code, name in enumerate(page.names):
                parts[name].append(number * store.page_markers + np.flatnonzero(page.chrom == code))
        return {name: np.concatenate(indices) for name, indices in parts.items() if name not in ("", "0")}

    def _shares(self, chromosome: str) -> np.ndarray:
        """Each sample's share of heterozygotes, among its calls at some common markers from all of a chromosome."""
        store = self._store
        markers = self._markers[chromosome]
        candidates = markers[_spread(len(markers), _MOST_CANDIDATES)]
        n_rounds = -(-len(candidates) // _ROUND)
        n_heterozygous = np.zeros(store.n_samples)
        n_called = np.zeros(store.n_samples)
        n_common = 0
        for start in range(n_rounds):
            for common in common_markers(store, candidates[start::n_rounds], np.arange(store.n_samples)):
                n_heterozygous += heterozygous(common.codes, store.coding).sum(axis=0)
                n_called += (common.codes != store.coding.missing).sum(axis=0)
                n_common += len(common.indices)
            if n_common >= _ENOUGH_MARKERS:
                break
        return n_heterozygous / np.where(n_called >= _LEAST_MARKERS, n_called, np.nan)


def _spread(n: int, most: int) -> np.ndarray:
    """At most so many numbers under n, evenly spaced from the first to the last."""
    return np.linspace(0, n - 1, min(n, most)).round().astype(np.int64)
