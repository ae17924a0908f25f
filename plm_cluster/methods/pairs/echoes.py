"""Tell the real pairs of loci from their echoes.

Each marker of a real pair also seems to interact with any marker that is correlated with its partner. So the pairs of
loci that pass the threshold are taken in order, and each is tested given the better ones that still pass.
"""

from collections.abc import Callable

import numpy as np

from ...engine.pairs.best import Pairs
from ...engine.pairs.statistic import Statistic
from .search import LEAST_DF_RESID, with_pair

_MOST_GIVEN = 20  # pairs in the model
_LEAST_BATCH = 8

Passes = Callable[[np.ndarray], np.ndarray]  # from scores to whether each passes the threshold


def scores_given_better(statistic: Statistic, leads: Pairs, passes: Passes) -> np.ndarray:
    """The calibrated score of each of the `leads`, which pass the threshold and are in order. It is 0 with no test."""
    scores = leads.score.copy()
    last_passed = 0
    for _ in range(_MOST_GIVEN):
        if last_passed + 1 >= len(scores):
            return scores
        model = with_pair(statistic.null_fit, leads.take(slice(last_passed, last_passed + 1)), statistic)
        if model.is_perfect or model.df_resid < LEAST_DF_RESID:
            scores[last_passed + 1 :] = 0
            return scores
        statistic = statistic.in_model(model)
        last_passed = _next_to_pass(statistic, leads, last_passed + 1, passes, scores)
    rest = slice(last_passed + 1, None)
    scores[rest] = _scores(statistic, leads.take(rest))
    return scores


def _next_to_pass(statistic: Statistic, leads: Pairs, start: int, passes: Passes, scores: np.ndarray) -> int:
    """Test the leads from `start` on, and fill in their `scores`, until one passes. Give its number, or their count."""
    batch_size = _LEAST_BATCH
    while start < len(scores):
        batch = slice(start, start + batch_size)
        scores[batch] = _scores(statistic, leads.take(batch))
        if len(passing := np.flatnonzero(passes(scores[batch]))):
            return start + int(passing[0])
        start += batch_size
        batch_size *= 2
    return len(scores)


def _scores(statistic: Statistic, pairs: Pairs) -> np.ndarray:
    fits = statistic.fit(pairs.first, pairs.second)
    tested = np.flatnonzero(fits.df)
    scores = np.zeros(len(pairs.score))
    scores[tested] = statistic.calibrated(pairs.first[tested], pairs.second[tested], fits.take(tested))
    return scores
