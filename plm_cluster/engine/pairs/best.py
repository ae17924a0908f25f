"""The best pairs so far, in bounded memory, and the cut that they set for the rest."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ..gains import TIE

_SCORE_FLOOR = 1e-3  # ties are judged relative to at least this, so that rounding does not order pairs with no effect
_MOST_PARTS = 1000


class Pairs(NamedTuple):
    """Each array has an entry for each pair. Markers are places in the file, and `first` comes before `second`."""

    first: np.ndarray
    second: np.ndarray
    score: np.ndarray  # -log10 p, or an accuracy

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        empty = cls(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0))
        return cls(*(np.concatenate(arrays) for arrays in zip(empty, *parts, strict=True)))

    def take(self, which: np.ndarray | slice) -> Self:
        return type(self)(*(array[which] for array in self))

    def codes(self) -> np.ndarray:
        """A number for each pair, which no other pair has."""
        return self.first.astype(np.int64) << 32 | self.second

    def ranking(self) -> np.ndarray:
        """The order that puts the best pair first, and tied pairs in file order."""
        order = np.argsort(-self.score)
        scores = self.score[order]
        drops = -np.diff(scores, prepend=scores[:1])
        tie_group = np.cumsum(drops > TIE * np.maximum(scores, _SCORE_FLOOR))
        return order[np.lexsort((self.second[order], self.first[order], tie_group))]

    def best(self, most: int) -> Self:
        return self.take(self.ranking()[:most])


class BestPairs:
    """Keeps the best `most` pairs, of which none has a score under `cut`. The cut rises as good pairs are added."""

    def __init__(self, most: int, cut: float = 0.0) -> None:
        self.most = most
        self.cut = below_ties(cut)
        self._parts: list[Pairs] = []
        self._n_new = 0

    def add(self, pairs: Pairs) -> None:
        passing = pairs.take(pairs.score >= self.cut)
        self._parts.append(passing)
        self._n_new += len(passing.score)
        if self._n_new > self.most // 8 or len(self._parts) > _MOST_PARTS:
            self._prune()

    def foresee(self, scores: np.ndarray) -> None:
        """Raise the cut by the scores of some distinct pairs, which have been or will be added somewhere."""
        if len(scores) >= self.most:
            last_to_fit = float(np.partition(scores, -self.most)[-self.most])
            self.cut = max(self.cut, below_ties(last_to_fit))

    def held(self) -> Pairs:
        """The pairs that reach the cut, in no order. There may be a few more than `most`."""
        pairs = Pairs.joined(self._parts)
        return pairs.take(pairs.score >= self.cut)

    def pairs(self) -> Pairs:
        """The best `most` pairs, in order."""
        return Pairs.joined(self._parts).best(self.most)

    def _prune(self) -> None:
        """Raise the cut and drop the pairs under it. The rest are sorted only if too many of them tie at the cut."""
        self.foresee(np.concatenate([part.score for part in self._parts]))
        held = self.held()
        if 8 * len(held.score) > 9 * self.most:
            held = held.best(self.most)
        self._parts = [held]
        self._n_new = 0


def below_ties(score: float) -> float:
    """A cut that is low enough for every pair that could tie with a score."""
    return score - 1000 * TIE * max(score, _SCORE_FLOOR)
