"""Small scans that one rank makes alone, such as that of a sample of pairs for the inflation factor."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...backends.tiles import PADDING
from ...comm import Comm
from ...engine.pairs.best import BestPairs, Pairs
from ...engine.pairs.scan import PairScan, Scanner
from ...engine.pairs.space import Space
from ...engine.pairs.statistic import Statistic
from ...engine.slice import Slice
from ...stats.distributions import inflation_factor

_SAMPLED_PAIRS = 20_000
_DIGITS = 6
_LEAST_SAMPLED = 100  # with fewer pairs, the factor's standard error would be over a quarter
SAMPLED_FITS = 4000  # where the screen is approximate, so that every sampled pair must be refitted


class Inflation(NamedTuple):
    factor: float  # NaN if too few pairs have a p
    n_sampled: int


def sampled_inflation(scanner: Scanner, statistic: Statistic, random: np.random.Generator) -> Inflation:
    """The median nominal p of a sample of pairs, as a chi-square with 1 df, over its expected value."""
    if not statistic.has_p:
        return Inflation(math.nan, 0)
    is_refitted = statistic.needs_refits
    sample = scanner.space.sample(SAMPLED_FITS if is_refitted else _SAMPLED_PAIRS, random)
    pairs = every_pair(scanner, statistic, sample)
    if is_refitted:
        fits = statistic.rough_fits(pairs.first, pairs.second)
        scores = fits.score[fits.df > 0]
        n_sampled = len(scores)
    else:  # the middle pair or two are fitted on the host, so that every back end gives the same digits
        n_sampled = len(pairs.score)
        middle = pairs.take(np.argsort(pairs.score)[(n_sampled - 1) // 2 : n_sampled // 2 + 1])
        scores = statistic.fit(middle.first, middle.second).score
    if n_sampled < _LEAST_SAMPLED:
        return Inflation(math.nan, 0)
    factor = inflation_factor(float(np.median(scores)))
    if is_refitted and statistic.setting.calibrates:  # the last digits of these fits depend on the back end
        factor = round(factor, _DIGITS)
    return Inflation(factor, n_sampled)


def every_pair(scanner: Scanner, statistic: Statistic, small_space: Space) -> Pairs:
    """All the pairs of a small space that can be tested, in no order, with their scores for the first trait."""
    lists = [BestPairs(small_space.n_pairs + 1) for _ in range(statistic.recipe.n_traits)]
    scan_alone(scanner, statistic, small_space, lists, most_in_block=2 * PADDING)
    return lists[0].held()


def scan_alone(
    scanner: Scanner, statistic: Statistic, small_space: Space, lists: Sequence[BestPairs], most_in_block: int
) -> None:
    """Fill a list for each trait from the pairs of a small space, whose markers are read for the purpose."""
    setting = statistic.setting
    markers = Slice.of_markers(setting.backend, setting.source, small_space.owned)
    block = min(scanner.markers.plan.work.block, most_in_block)
    small_scanner = Scanner(markers, small_space, scanner.places, Comm(), block)
    scan = PairScan(small_scanner, statistic, lists, [small_space.patch()])
    for _ in scan.rounds():
        pass
    scan.settle()
