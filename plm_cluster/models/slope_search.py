"""Two ways to find the best marker when each has one slope: a pass for each step, or a few passes in all."""

from collections import deque

import numpy as np

from ..comm import Comm
from ..engine.gains import Gains
from ..engine.plan import COLUMNS_PER_PASS
from ..engine.slice import Slice
from ..engine.sweep import Member
from ..engine.teams import Task
from ..stats.distributions import f_neg_log10_p
from ..stats.least_squares import LinearFit
from .search import Candidate, Guess, Search, Trial, Winner, allele_frequency, elect

SHORTLIST = 2048  # markers over all the ranks, at least, unless their rows are very long
_SHORTLIST_BYTES = 1 << 25
_FIRST_GUESSES = 24  # the first shortlist knows of no rivals, and seldom holds for longer


class PlainSearch(Search, Trial):
    """One pass for each step."""

    def __init__(self, gains: Gains, comm: Comm) -> None:
        self.fit = gains.fit
        self._gains = gains
        self._comm = comm

    def best(self) -> Task[Candidate | None]:
        yield
        return best_marker(self._gains, self._comm)

    def best_now(self) -> Candidate | None:
        return best_marker(self._gains, self._comm)

    def enter(self, candidate: Candidate, is_last: bool) -> None:
        if not is_last:
            self._gains.project_out(candidate.column)
        self.fit.add(candidate.column)

    def give_back(self, smaller: LinearFit, restored: LinearFit) -> None:
        self._gains.give_back(smaller, restored)
        self.fit = smaller


class FewPassSearch(Search):
    """Guess many steps on a shortlist, and check them all in one pass.

    The guesses are kept up to the first that a marker outside the shortlist may beat or tie. If none is kept, the pass
    has at least made the gains current, and they give the next step.
    """

    def __init__(self, gains: Gains, comm: Comm, guess: Guess) -> None:
        self._gains = gains
        self._comm = comm
        self._guess = guess
        self._checked: deque[Candidate] = deque()
        self._most_guesses = _FIRST_GUESSES
        self._size = _shortlist_size(gains.markers, comm)

    def best(self) -> Task[Candidate | None]:
        if not self._checked and not self._gains.is_current:
            trial = PlainSearch(self._gains.shortlist(self._size), self._comm)
            guesses = self._guess(trial, self._most_guesses)
            self._most_guesses = COLUMNS_PER_PASS // 2
            n_right = self._gains.check(trial.fit, [guess.winner.gain for guess in guesses])
            del trial  # its shortlist would hold memory while other tasks make theirs
            yield
            self._checked.extend(guesses[: self._comm.min(n_right())])
        if self._checked:
            return self._checked.popleft()
        yield
        return best_marker(self._gains, self._comm)

    def enter(self, candidate: Candidate, is_last: bool) -> None:
        self._gains.fit.add(candidate.column)

    def give_back(self, smaller: LinearFit, restored: LinearFit) -> None:
        self._checked.clear()
        self._gains.give_back(smaller, restored)


def wants_few_passes(member: Member, comm: Comm) -> bool:
    """Collective. Checking a guess costs about three weight columns, where a plain step costs one column and a pass.

    That pays unless a pass is nearly free: when the slice is hardly larger than a shortlist, or is small rows on a GPU,
    or when many models share the pass.
    """
    markers = member.markers
    is_small = len(markers) < 8 * _shortlist_size(markers, comm)
    is_shared = member.sweeper.n_members >= 4
    is_nearly_free = markers.is_resident and (is_small or markers.is_swept_quickly or is_shared)
    forced = markers.backend.switches.search
    return bool(comm.max(forced == "few-pass" if forced else not is_nearly_free))


def _shortlist_size(markers: Slice, comm: Comm) -> int:
    """This rank's part: a 64th of its markers, within bounds on the time that guessing takes and on its memory."""
    a_64th = len(markers) * SHORTLIST >> 17
    wanted = max(min(a_64th, 16 * SHORTLIST), SHORTLIST // min(comm.size, 4))
    affordable = _SHORTLIST_BYTES // markers.coding.row_bytes(markers.n_samples)
    return max(min(wanted, affordable), 2)


def best_marker(gains: Gains, comm: Comm) -> Candidate | None:
    """Collective. Refit in float64 every marker that may be the best, elect one, and let its owner broadcast it."""
    fit = gains.fit
    coding = gains.markers.coding
    contenders = gains.contenders()
    may_be_best = contenders.at_most >= comm.max(contenders.sure) - gains.slack
    positions = np.sort(contenders.positions[may_be_best])
    f_by_batch = []
    for codes, rows in gains.member.codes(positions):
        columns = fit.project(coding.impute(codes))
        f_by_batch.append(fit.f_values(columns)[rows])
    f_values = np.concatenate([np.empty(0), *f_by_batch])

    election = elect(f_values, gains.markers.indices[positions], comm)
    if election is None:
        return None
    if comm.rank != election.owner:
        return comm.broadcast(None, election.owner)

    if len(f_by_batch) == 1:
        column = columns[rows[election.place]]
    else:  # the winner's batch may be gone
        codes, _ = next(gains.member.codes(positions[[election.place]]))
        column = fit.project(coding.impute(codes))
    f = float(f_values[election.place])
    neg_log10_p = f_neg_log10_p(f, 1, fit.df_resid - 1)
    freq = allele_frequency(column.mean[0], coding)
    winner = Winner(election.marker, f, fit.gain(column.rest[0]), neg_log10_p, freq, election.n_twins, election.twins)
    return comm.broadcast(Candidate(winner, column), election.owner)
