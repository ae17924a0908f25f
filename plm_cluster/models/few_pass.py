"""The search that guesses many steps on a shortlist, and checks them all in one pass."""

from collections import deque
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..comm import Comm
from ..engine.basis import HeldFit
from ..engine.gains import Gains
from ..engine.guesses import Guesses, n_set_at_start
from ..engine.plan import COLUMNS_PER_PASS
from ..engine.shortlist import shortlist_of, shortlist_size
from ..engine.sweep import Member
from ..engine.teams import Task
from ..projection import Projected
from ..stats.distributions import f_neg_log10_ps
from ..stats.least_squares import FittedColumn, LinearFit
from .search import NAMED_TWINS, Candidate, Lookahead, Search, Winner, allele_frequency, least_tie
from .slope_search import best_marker

# The first guesses seldom hold, but their check finds the rivals for the next shortlist. More are worth their columns
# where a batch's own cost is most of its time, as it is for a small slice on a GPU.
_USUAL_GUESSES = 12
_QUICK_GUESSES = 24
_SMALL_PASS_BYTES = 1 << 31


class _Report(NamedTuple):
    """What a rank tells the others of a guess, or of a challenge. A challenge has only the first four fields."""

    is_guess: bool
    step: int
    marker: int  # its place in the file
    f: float
    gain: float
    score: float  # -log10 p
    mean: float
    is_perfect: bool
    is_cleared: bool


_REPORT = np.dtype(list(_Report.__annotations__.items()))


class FewPassSearch(Search):
    """A batch of steps takes two collectives: one shares the shortlist, and one shares what the ranks have found.

    The guesses are kept up to the first that plain selection would not make. If none is kept, the pass has at least
    made the gains current, and they give the next step.
    """

    def __init__(self, gains: Gains, comm: Comm, lookahead: Lookahead) -> None:
        self._gains = gains
        self._comm = comm
        self._lookahead = lookahead
        self._checked: deque[Candidate] = deque()
        self._held: HeldFit | None = None  # a copy of the fit as it will be after those steps
        self._has_dropped = False
        self._were_last_guesses_right = False
        self._has_passed_over = False
        markers = gains.markers
        self._most_guesses = gains.member.width // 2
        self._size = shortlist_size(markers, comm)
        is_small = markers.is_resident and len(markers) * markers.row_pitch <= _SMALL_PASS_BYTES
        self._is_pass_quick = bool(markers.backend.device) and is_small

    def best(self) -> Task[Candidate | None]:
        if self._has_passed_over:
            self._gains.apply_pending()
            self._gains.sharpen()
            yield
        elif not self._checked:
            if self._has_dropped:  # the pass for that can be shared with other tasks
                yield
            self._has_dropped = False
            self._gains.sharpen()
            guesses = self._guesses()
            yield
            self._checked.extend(self._kept(guesses))
            guesses.keep(len(self._checked))
            self._were_last_guesses_right = len(self._checked) == len(guesses.guessed().f)
        if self._checked:
            return self._checked.popleft()
        self._held = None
        return best_marker(self._gains, self._comm)

    def enter(self, candidate: Candidate, is_last: bool) -> None:
        if isinstance(candidate.column, FittedColumn):
            self._gains.fit.add_fitted(candidate.column)
        else:
            self._gains.fit.add(candidate.column)

    def pass_over(self) -> None:
        """That marker would be guessed again at every step, so the remaining steps are plain."""
        self._checked.clear()
        self._has_passed_over = True

    def give_back(self, smaller: LinearFit, restored: LinearFit) -> None:
        self._checked.clear()
        self._held = None
        self._has_dropped = True
        self._gains.give_back(smaller, restored)

    def _guesses(self) -> Guesses:
        """Collective. Guess the next steps, and ask for their check."""
        gains = self._gains
        markers = gains.markers
        n_steps = self._n_guesses()
        shortlist = shortlist_of(gains, self._size, self._comm)
        if not self._held:
            self._held = HeldFit(markers.backend, markers.coding, gains.member.samples, gains.fit, self._most_guesses)
        guesses = Guesses(gains, self._held, shortlist, n_steps)
        # The steps after one that the rule refuses need no check. But a quick pass is not worth the wait.
        if not self._is_pass_quick:
            f = guesses.guessed().f
            n_steps = max(self._lookahead.n_needed(f, self._scores(f)), 1)
        guesses.check(n_steps)
        return guesses

    def _n_guesses(self) -> int:
        """The pass has a column for each step that was kept and each guess but the last. Spare columns are filled."""
        n_pending = self._gains.fit.n_vectors - self._gains.n_applied
        markers = self._gains.markers
        n_wanted = _QUICK_GUESSES if self._is_pass_quick else _USUAL_GUESSES
        if self._were_last_guesses_right or not markers.is_resident:
            n_wanted = self._most_guesses
        n_columns = n_pending + n_wanted - 1
        n_columns += -n_columns % max(markers.backend.short_columns, 1)
        n_guesses = min(n_columns, COLUMNS_PER_PASS) - n_pending + 1
        return min(n_guesses, self._lookahead.n_steps_left(), self._most_guesses)

    def _scores(self, f: np.ndarray) -> np.ndarray:
        return f_neg_log10_ps(f, 1, self._gains.fit.df_resid - 1 - np.arange(len(f)))

    def _kept(self, guesses: Guesses) -> list[Candidate]:
        """Collective. Every rank decides from the same reports, and takes each guess's numbers from the root's."""
        reports = self._comm.joined(self._reports(guesses))
        challenges = reports[~reports["is_guess"]]
        challenged_steps = set(challenges["step"].tolist())
        kept = []
        for step, report in enumerate(map(_Report._make, _agreed(reports, self._comm.size).tolist())):
            freq = allele_frequency(report.mean, self._gains.markers.coding)
            guess = Winner(report.marker, report.f, report.gain, report.score, freq, n_twins=0, twins=[])
            winner = _if_unbeaten(guess, challenges[challenges["step"] == step]) if step in challenged_steps else guess
            if winner is None:
                break
            kept.append(Candidate(winner, guesses.column(step), report.is_perfect, report.is_cleared))
        return kept

    def _reports(self, guesses: Guesses) -> np.ndarray:
        """The guesses that this rank has not found wrong, and then its challenges."""
        guessed = guesses.guessed()
        columns = [guesses.column(step) for step in range(len(guessed.f))]
        are_cleared = self._lookahead.are_cleared(columns)  # while a GPU makes the pass
        n_steps, challenges = guesses.verdict()
        reports = np.zeros(n_steps + len(challenges), _REPORT)
        of_guesses = reports[:n_steps]
        of_guesses["is_guess"] = True
        of_guesses["step"] = np.arange(n_steps)
        of_guesses["marker"] = guessed.indices[:n_steps]
        of_guesses["f"] = guessed.f[:n_steps]
        of_guesses["gain"] = guessed.effects[:n_steps] ** 2
        of_guesses["score"] = self._scores(guessed.f[:n_steps])
        of_guesses["mean"] = guessed.means[:n_steps]
        of_guesses["is_perfect"] = guessed.rss_after[:n_steps] <= self._gains.fit.rss_floor
        of_guesses["is_cleared"] = are_cleared[:n_steps]
        of_challenges = reports[n_steps:]
        of_challenges["step"] = challenges["step"]
        of_challenges["marker"] = challenges["index"]
        of_challenges["f"] = challenges["f"]
        return reports


def _agreed(reports: np.ndarray, n_ranks: int) -> np.ndarray:
    """The root's reports of the first guesses that every rank has made too, and has not found wrong."""
    guesses = reports[reports["is_guess"]]
    by_rank = np.split(guesses, np.flatnonzero(guesses["step"] == 0)[1:])
    if len(by_rank) < n_ranks:
        return guesses[:0]
    n_steps = min(map(len, by_rank))
    indices = np.array([of_rank["marker"][:n_steps] for of_rank in by_rank])
    are_alike = (indices == indices[0]).all(axis=0)
    return guesses[: n_set_at_start(are_alike)]


def _if_unbeaten(guess: Winner, challenges: np.ndarray) -> Winner | None:
    """The guess with its twins, if it is the first in the file of the markers that tie for the best."""
    cut = least_tie(max(guess.f, challenges["f"].max()))
    twins = np.unique(challenges["marker"][challenges["f"] >= cut])
    if guess.f < cut or (twins < guess.index).any():
        return None
    return replace(guess, n_twins=len(twins), twins=twins[:NAMED_TWINS].tolist())


def wants_few_passes(member: Member, fit: LinearFit, comm: Comm) -> bool:
    """Collective. Checking a guess costs about three short columns, where a plain step costs one column and a pass.

    That pays unless a pass is nearly free. A GPU that has short kernels, and guesses by itself, always gains.
    """
    markers = member.markers
    backend = markers.backend
    guesses_alone = bool(backend.device) and not (fit.covariance or isinstance(markers.coding, Projected))
    is_small = len(markers) < 8 * shortlist_size(markers, comm) * comm.size
    is_shared = member.sweeper.n_members >= 4
    is_nearly_free = markers.is_resident and (is_small or markers.is_swept_quickly or is_shared)
    pays = bool(guesses_alone and backend.short_columns) or not is_nearly_free
    forced = backend.switches.search
    return bool(comm.max(forced == "few-pass" if forced else pays))
