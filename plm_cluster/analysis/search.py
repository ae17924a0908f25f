"""Ways to find forward regression's next marker: a pass per step, a few in all, or with slopes nested in families."""

import os
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..comm import Comm
from ..engine.gains import TIE, Gains
from ..engine.nested import NestedGains, by_family
from ..engine.plan import COLUMNS_PER_PASS
from ..engine.slice import Slice
from ..engine.sweep import Member
from ..engine.teams import Task
from ..stats.distributions import f_neg_log10_p
from ..stats.model import Model, Projection, aliasing_limits, unexplained

NAMED_TWINS = 20
SHORTLIST = 2048  # markers over all the ranks, at least, unless their rows are very long
_SHORTLIST_BYTES = 1 << 25
_NEAR = 1e-4  # a nested score that is this close to the best, relative to it, may be the best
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
    df: int = 1
    is_drop: bool = False  # whether it is leaving the model


Best = tuple[Winner, Any]  # with what its search enters it from


class Plain:
    """One pass per step. All its methods are collective."""

    def __init__(self, gains: Gains, comm: Comm) -> None:
        self.gains, self.comm = gains, comm

    def best(self) -> Task[Best | None]:
        yield
        return best_marker(self.gains, self.comm)

    def give_back(self, smaller: Model, restored: Model) -> None:
        self.gains.give_back(smaller, restored)

    def enter(self, column: Projection, is_last: bool) -> None:
        if not is_last:
            self.gains.project_out(column)
        self.gains.model.add(column)


class FewPass(Plain):
    """Guess many steps on a shortlist, check them all in one pass, and keep those before the first that an outsider
    may beat or tie. If that is none, the pass has at least made the gains current, and they give the next step.

    `guess(search, most)` runs the selection on, and gives each marker that it found best, the one that stops it too.
    """

    def __init__(self, gains: Gains, comm: Comm, guess: Callable[[Plain, int], list[Best]]) -> None:
        super().__init__(gains, comm)
        self._guess = guess
        self._checked: deque[Best] = deque()
        self._most = 24  # the first shortlist knows of no rivals, and seldom holds for longer
        self._size = _shortlist_size(gains.markers, comm)

    def best(self) -> Task[Best | None]:
        if not self._checked and not self.gains.is_current:
            short = Plain(self.gains.shortlist(self._size), self.comm)
            guesses = self._guess(short, self._most)
            self._most = COLUMNS_PER_PASS // 2
            n_right = self.gains.check(short.gains.model, [winner.gain for winner, _ in guesses])
            del short
            yield
            self._checked.extend(guesses[: self.comm.min(n_right())])
        return self._checked.popleft() if self._checked else (yield from super().best())

    def give_back(self, smaller: Model, restored: Model) -> None:
        self._checked.clear()
        super().give_back(smaller, restored)

    def enter(self, column: Projection, is_last: bool) -> None:
        self.gains.model.add(column)


class Nested:
    """Like `Plain`. Markers differ in their degrees of freedom, so they are ranked by p."""

    def __init__(self, gains: NestedGains, comm: Comm) -> None:
        self._gains, self._comm = gains, comm

    def best(self) -> Task[Best | None]:
        gains, comm, coding = self._gains, self._comm, self._gains.markers.coding
        gains.catch_up()
        yield
        scores, is_doubtful = gains.scores()
        sure = comm.max(scores[~is_doubtful].max(initial=0.0))
        positions, fits = np.flatnonzero(is_doubtful | (scores >= max(sure - _NEAR * (1 + sure), 0))), []
        for codes, which in gains.member.codes(positions):
            fits += np.array([self._fit(row) for row in coding.impute(codes)])[which].tolist()
        if not (elected := _elect(np.array([fit[0] for fit in fits]), gains.markers.indices[positions], comm)):
            return None
        owner, place, index, n_twins, twins = elected
        if comm.rank != owner:
            return comm.broadcast(None, owner)
        dosages, (score, f, gain, df) = coding.impute(next(gains.member.codes(positions[[place]]))[0]), fits[place]
        freq = float(dosages.mean() - coding.low) / (coding.high - coding.low)
        return comm.broadcast((Winner(index, f, gain, score, freq, n_twins, twins, round(df)), dosages), owner)

    def enter(self, dosages: np.ndarray, is_last: bool) -> None:
        self._gains.model.extend(by_family(self._gains.model, dosages))

    def give_back(self, smaller: Model, restored: Model) -> None:
        self._gains.give_back(smaller, restored)

    def _fit(self, dosages: np.ndarray) -> tuple[float, float, float, int]:
        """The score, or -1; F; the gain; and df."""
        model = self._gains.model
        columns = by_family(model, dosages[None])
        rss, df = unexplained(model.residual, model.project(columns).rest, aliasing_limits(columns))
        if not 0 < df < model.df_resid:
            return -1, 0, 0, 0
        f = (gain := max(model.rss - rss, 0)) / df / max(rss, model.rss_floor) * (model.df_resid - df)
        return f_neg_log10_p(f, df, model.df_resid - df), f, gain, df


def wants_few_passes(member: Member, comm: Comm) -> bool:
    """Collective. Checking a guess costs about three weight columns where a plain step costs one, and a pass.

    That pays unless a pass is nearly free: when the slice is hardly larger than a shortlist, or is small rows on a GPU,
    or when many models share it.
    """
    markers = member.markers
    quick = len(markers) < 8 * _shortlist_size(markers, comm) or markers.is_swept_quickly
    wanted = not (markers.is_resident and (quick or member.sweeper.n_members >= 4))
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
    for codes, which in gains.member.codes(positions):
        columns = model.project(coding.impute(codes))
        f_parts.append(model.f_values(columns)[which])
    f = np.concatenate(f_parts)

    if not (elected := _elect(f, gains.markers.indices[positions], comm)):
        return None
    owner, place, index, n_twins, twins = elected
    if comm.rank != owner:
        return comm.broadcast(None, owner)

    row = which[place] if len(f_parts) == 2 else 0
    if len(f_parts) > 2:  # its batch is gone
        codes, _ = next(gains.member.codes(positions[[place]]))
        columns = model.project(coding.impute(codes))
    freq = (columns.mean[row] - coding.low) / (coding.high - coding.low)
    own_f = float(f[place])
    neg_log10_p = f_neg_log10_p(own_f, 1, model.df_resid - 1)
    winner = Winner(index, own_f, model.gain(columns.rest[row]), neg_log10_p, float(freq), n_twins, twins)
    return comm.broadcast((winner, columns[row]), owner)


def _elect(values: np.ndarray, indices: np.ndarray, comm: Comm) -> tuple[int, int, int, int, list[int]] | None:
    """The rank of the first marker that ties for the largest value; there, its place among these; its index; and the
    number and the first of its twins. None if no value reaches 0.
    """
    if (best := comm.max(values.max(initial=-1.0))) < 0:
        return None
    tied = np.flatnonzero(values >= best - TIE * max(best, TIE))  # the floor keeps rounding from ordering values of 0
    ties = comm.allgather((len(tied), indices[tied[: NAMED_TWINS + 1]].tolist()))
    owner = next(rank for rank, (n_tied, _) in enumerate(ties) if n_tied)  # slices are in file order
    index, *twins = [index for _, own in ties for index in own][: NAMED_TWINS + 1]
    return owner, int(tied[0]) if len(tied) else -1, index, sum(n_tied for n_tied, _ in ties) - 1, twins
