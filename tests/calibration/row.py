"""A row of the table: one kind of data, with a share of its traits under default options and under --plain."""

from typing import NamedTuple

import numpy as np
from scipy import stats

LEVEL = 0.05
MOST_FALSE = 0.075
FULL_DRAW = 400  # traits; a smaller draw is allowed the more that chance may give it


class Row(NamedTuple):
    case: str
    n: int  # of traits, or of whatever else the shares are of
    default: float
    plain: float | None
    is_right: bool


def for_dear_rows(n_traits):
    """A small draw has only half its traits where each costs much."""
    return n_traits if n_traits >= FULL_DRAW else n_traits // 2


def null_row(case, has_hit, has_plain_hit=None, is_fault=False):
    """From a flag for each trait with nothing to find. If the case `is_fault`, --plain must fail the same limit."""
    n = len(has_hit)
    limit = MOST_FALSE if n >= FULL_DRAW else max(MOST_FALSE, stats.binom.ppf(0.995, n, LEVEL) / n)
    default = np.mean(has_hit)
    plain = None if has_plain_hit is None else np.mean(has_plain_hit)
    return Row(case, n, default, plain, default <= limit and (not is_fault or plain > limit))


def power_row(case, is_found, is_found_plainly, most_loss):
    """From a flag for each trait's locus. The power of --plain must be such that a loss could show."""
    default = np.mean(is_found)
    plain = np.mean(is_found_plainly)
    return Row(case, len(is_found), default, plain, default >= plain - most_loss and 0.2 < plain < 0.95)
