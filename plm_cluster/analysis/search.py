"""Two ways to find forward regression's next marker, which give the same one: a pass per step, or a few in all."""

import os
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..comm import Comm
from ..engine.gains import TIE, Gains
from ..engine.plan import COLUMNS_PER_PASS
from ..engine.slice import Slice
from ..stats.distributions import f_neg_log10_p
from ..stats.model import Projection

NAMED_TWINS = 20
SHORTLIST = 2048  # markers over all the ranks, at least, unless their rows are very long
_SHORTLIST_BYTES = 1 << 25
_SEARCH = "PLM_SEARCH"  # plain or few-pass: fixes the choice, for tests and benchmarks


@dataclass(frozen=True)
class Winner:
    index: int  # in the file, from 0
    f: float
    gain: float  # the fall in the residual sum of squares
    neg_log10_p: float
    freq: float
    n_twins: int
    twins: list[int]


Best = tuple[Winner, Projection]


class Plain:
    """One pass per step. All its methods are collective."""

    def __init__(self, gains: Gains, comm: Comm) -> None:
        self.gains, self.comm = gains, comm

    def best(self) -> Best | None:
        return best_marker(self.gains, self.comm)

    def enter(self, column: Projection, is_last: bool) -> None:
        if not is_last:
            self.gains.project_out(column)
        self.gains.model.add(column)


class FewPass(Plain):
    """Guess many steps on a shortlist, check them all in one pass, and keep those before the first that an outsider
    may beat or tie. If that is none, the pass has at least made the gains current, and they give the next step.

    `guess(search, most)` runs the selection on, and gives each marker that it found best, the one that stopped it too.
    """

    def __init__(self, gains: Gains, comm: Comm, guess: Callable[[Plain, int], list[Best]]) -> None:
        super().__init__(gains, comm)
        self._guess = guess
        self._checked: deque[Best] = deque()
        self._most = 24  # the first shortlist knows of no rivals, and seldom holds for longer
        self._size = _shortlist_size(gains.markers, comm)

    def best(self) -> Best | None:
        if not self._checked and not self.gains.is_current:
            short = Plain(self.gains.shortlist(self._size), self.comm)
            guesses = self._guess(short, self._most)
            self._most = COLUMNS_PER_PASS // 2
            n_right = self.gains.check(short.gains.model, [winner.gain for winner, _ in guesses])
            self._checked.extend(guesses[: round(-self.comm.max(-n_right))])
        return self._checked.popleft() if self._checked else super().best()

    def enter(self, column: Projection, is_last: bool) -> None:
        self.gains.model.add(column)


def wants_few_passes(markers: Slice, comm: Comm) -> bool:
    """Collective. Checking a guess costs about three weight columns where a plain step costs one, and a pass.

    That pays unless a pass is nearly free: when the slice is hardly larger than a shortlist, or is calls on a GPU.
    """
    quick = len(markers) < 8 * _shortlist_size(markers, comm) or (markers.backend.device and markers.coding.bits == 2)
    wanted = not (markers.is_resident and quick)
    return bool(comm.max({"plain": False, "few-pass": True}.get(os.environ.get(_SEARCH, ""), wanted)))


def _shortlist_size(markers: Slice, comm: Comm) -> int:
    """This rank's part: a 64th of its markers, within bounds on the time that guessing takes and on its memory."""
    wanted = max(min(len(markers) * SHORTLIST >> 17, 16 * SHORTLIST), SHORTLIST // min(comm.size, 4))
    return max(min(wanted, _SHORTLIST_BYTES // markers.coding.row_bytes(markers.n_samples)), 2)


def best_marker(gains: Gains, comm: Comm) -> Best | None:
    """Collective. A maximum picks the best F, the first in the file wins a tie, and its owner broadcasts it."""
    coding, model = gains.markers.coding, gains.model
    found = gains.contenders()
    positions = np.sort(found.positions[found.at_most >= comm.max(found.sure) - gains.slack])
    f_parts = [np.empty(0)]
    for codes, which in gains.codes(positions):
        columns = model.project(coding.impute(codes))
        f_parts.append(model.f_values(columns)[which])
    f = np.concatenate(f_parts)

    best = comm.max(f.max(initial=-1.0))
    if best < 0:
        return None
    tied = np.flatnonzero(f >= best - TIE * max(best, TIE))  # the floor keeps rounding from ordering F values of 0
    ties = comm.allgather((len(tied), gains.markers.indices[positions[tied[: NAMED_TWINS + 1]]].tolist()))
    owner = next(rank for rank, (n_tied, _) in enumerate(ties) if n_tied)  # slices are in file order
    if comm.rank != owner:
        return comm.broadcast(None, owner)

    row = which[tied[0]] if len(f_parts) == 2 else 0
    if len(f_parts) > 2:  # its batch is gone
        codes, _ = next(gains.codes(positions[tied[:1]]))
        columns = model.project(coding.impute(codes))
    index, *twins = [index for _, indices in ties for index in indices][: NAMED_TWINS + 1]
    freq = (columns.mean[row] - coding.low) / (coding.high - coding.low)
    n_twins = sum(n_tied for n_tied, _ in ties) - 1
    own_f = float(f[tied[0]])
    neg_log10_p = f_neg_log10_p(own_f, 1, model.df_resid - 1)
    winner = Winner(index, own_f, model.gain(columns.rest[row]), neg_log10_p, float(freq), n_twins, twins)
    return comm.broadcast((winner, columns[row]), owner)
