"""Whether a chromosome is a sex chromosome, judged from each sample's share of heterozygous calls on it.

One sex has a single copy, and so almost no heterozygotes, while the other has many. A name is not enough: X can be a
Roman ten, and 23 an autosome. In this module a share is NaN for a sample that has no call.
"""

from collections.abc import Sequence

import numpy as np

from ..genotypes import FEMALE, MALE, UNKNOWN_SEX, Coding

_MANY = 0.05  # the least mean share in the sex that has two copies
_ALMOST_NONE = 0.25  # of that mean; it allows for a pseudoautosomal region and for some wrong labels
_LEAST_IN_SEX = 3
_HIGH_QUANTILE = 0.95
_ALMOST_NONE_OF_HIGH = 0.15  # of that quantile of the shares, for one sample
_LEAST_EXCESS = 0.05  # of the samples


def heterozygous(codes: np.ndarray, coding: Coding) -> np.ndarray:
    """Flags of the diploid calls, or dosages, that are nearer to one copy than a quarter."""
    return np.abs(coding.decode(codes) - 1) < 0.25


def differs_by_sex(shares: np.ndarray, sexes: np.ndarray) -> bool:
    """Whether one of the known sexes has almost no heterozygotes, and the other many."""
    by_sex = [shares[(sexes == sex) & ~np.isnan(shares)] for sex in (MALE, FEMALE)]
    if min(map(len, by_sex)) < _LEAST_IN_SEX:
        return False
    low, high = sorted(of_sex.mean() for of_sex in by_sex)
    return bool(high >= _MANY and low <= _ALMOST_NONE * high)


def sexes_by_division(shares: np.ndarray, of_autosomes: Sequence[np.ndarray], single_sex: int) -> np.ndarray | None:
    """Each sample's sex, if the samples divide on this chromosome as on no other. `single_sex` has one copy.

    Inbred lines, and many offspring of a cross, have no heterozygote on an autosome either. If a share c of the samples
    lacks them there, then at least that share of the others must also lack them here.
    """
    is_single = _lacks_heterozygotes(shares)
    is_double = ~is_single & ~np.isnan(shares)
    by_chance = max((_lacks_heterozygotes(other).mean() for other in of_autosomes), default=0.0)
    if min(is_single.sum(), is_double.sum()) < _LEAST_IN_SEX or shares[is_double].mean() < _MANY:
        return None
    if is_single.mean() - by_chance < max(by_chance, _LEAST_EXCESS) * (1 - by_chance):
        return None
    double_sex = FEMALE if single_sex == MALE else MALE
    return np.select([is_single, is_double], [single_sex, double_sex], UNKNOWN_SEX)


def is_single_in_all(shares: np.ndarray, of_autosomes: Sequence[np.ndarray]) -> bool:
    """Whether the samples have almost no heterozygotes here, and many on the autosomes, as in a study of males."""
    if np.isnan(shares).all():
        return False
    usual = max((np.nanmean(autosome) for autosome in of_autosomes if not np.isnan(autosome).all()), default=0.0)
    return bool(usual >= _MANY and np.nanmean(shares) <= _ALMOST_NONE_OF_HIGH * usual)


def _lacks_heterozygotes(shares: np.ndarray) -> np.ndarray:
    called = shares[~np.isnan(shares)]
    high = np.quantile(called, _HIGH_QUANTILE) if len(called) else 0.0
    return shares <= _ALMOST_NONE_OF_HIGH * high
