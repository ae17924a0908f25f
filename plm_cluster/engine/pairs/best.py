"""The best pairs so far, in bounded memory, and the cut that they set for the rest."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ..gains import TIE


class Pairs(NamedTuple):
    first: np.ndarray  # places in the file, the first before the second
    second: np.ndarray
    score: np.ndarray  # -log10 p, or an accuracy

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        none = np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0)
        return cls(*map(np.concatenate, zip(none, *parts, strict=True)))

    def take(self, which: np.ndarray | slice) -> Self:
        return type(self)(*(array[which] for array in self))

    def ranking(self) -> np.ndarray:
        """The best first, and ties in file order."""
        order = np.argsort(-self.score)
        scores = self.score[order]
        # The floor keeps rounding from ordering pairs that explain nothing.
        tie = np.cumsum(-np.diff(scores, prepend=scores[:1]) > TIE * np.maximum(scores, 1e-3))
        return order[np.lexsort((self.second[order], self.first[order], tie))]

    def best(self, most: int) -> Self:
        return self.take(self.ranking()[:most])


class BestPairs:
    """At most `most` pairs, none with a score under `cut`."""

    def __init__(self, most: int, cut: float = 0.0) -> None:
        self.most, self.cut = most, _lowered(cut)
        self._parts: list[Pairs] = []
        self._n_new = 0

    def add(self, pairs: Pairs) -> None:
        self._parts.append(pairs.take(pairs.score >= self.cut))
        self._n_new += len(self._parts[-1].score)
        if self._n_new > self.most // 8 or len(self._parts) > 1000:
            self.foresee(np.concatenate([part.score for part in self._parts]))
            held = self.held()  # sorted only if ties at the cut are too many
            self._parts, self._n_new = [held.best(self.most) if 8 * len(held.score) > 9 * self.most else held], 0

    def foresee(self, scores: np.ndarray) -> None:
        """Raise the cut by the scores of some distinct pairs, which have been or will be added somewhere."""
        if len(scores) >= self.most:
            self.cut = max(self.cut, _lowered(float(np.partition(scores, -self.most)[-self.most])))

    def held(self) -> Pairs:
        """In no order, and with a few more than `most`."""
        pairs = Pairs.joined(self._parts)
        return pairs.take(pairs.score >= self.cut)

    def pairs(self) -> Pairs:
        return Pairs.joined(self._parts).best(self.most)


def _lowered(score: float) -> float:
    """Low enough for all that could tie with it."""
    return score - 1000 * TIE * max(score, 1e-3)
