"""Which chromosomes are not autosomes. On those, a sample may have one copy or none, and its calls mean less."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from ..comm import Comm
from ..formats.maps import MarkerMap
from ..genotypes import FEMALE, MALE, chromosome_key
from ..store import Store
from .places import read_places
from .sex_survey import OF_ONE_SEX, OF_ORGANELLES, Sexes, SexSurvey


class Inheritance(IntEnum):
    AUTOSOMAL = 0
    SEX_LINKED = 1  # X or Z, of which one sex has two copies
    ONE_SEX = 2  # Y or W
    ORGANELLE = 3


_BY_NAME = dict.fromkeys(OF_ONE_SEX, Inheritance.ONE_SEX) | dict.fromkeys(OF_ORGANELLES, Inheritance.ORGANELLE)
_BY_NUMBER_AFTER_X = {1: Inheritance.ONE_SEX, 3: Inheritance.ORGANELLE}  # as PLINK numbers them


@dataclass(frozen=True)
class Chromosomes:
    inheritance: np.ndarray  # of each of the store's markers
    chrom: np.ndarray  # each marker's number of a chromosome, or -1
    sexes: Sexes | None  # None if the store has no sex chromosome

    @classmethod
    def of(cls, store: Store, marker_map: MarkerMap | None, comm: Comm) -> "Chromosomes":
        """Collective."""
        sexes = comm.on_root(SexSurvey(store, marker_map).any_sexes)
        places = read_places(store, marker_map, comm)
        of_chromosomes = [inheritance_of(name, sexes) for name in places.chromosomes]
        inheritance = np.array([*of_chromosomes, Inheritance.AUTOSOMAL], np.int8)[places.chrom]  # none is -1, the last
        numbers = [-1 if name == "0" else number for number, name in enumerate(places.chromosomes)]  # PLINK's unknown
        return cls(inheritance, np.array([*numbers, -1], np.int32)[places.chrom], sexes)

    @property
    def has_two_copies(self) -> np.ndarray:
        """A flag for each sample, for a store with a sex chromosome."""
        assert self.sexes
        return self.sexes.codes == (FEMALE if self.sexes.single_sex == MALE else MALE)


def inheritance_of(chromosome: str, sexes: Sexes | None) -> Inheritance:
    """Only the genotypes can tell a sex chromosome, since X may be a Roman ten and 23 an autosome."""
    name = chromosome_key(chromosome)
    if sexes and chromosome == sexes.chromosome:
        return Inheritance.SEX_LINKED
    if sexes and name.isdecimal() and chromosome_key(sexes.chromosome).isdecimal():
        return _BY_NUMBER_AFTER_X.get(int(name) - int(chromosome_key(sexes.chromosome)), Inheritance.AUTOSOMAL)
    return _BY_NAME.get(name, Inheritance.AUTOSOMAL)
