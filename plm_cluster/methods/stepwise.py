"""Stepwise selection: add the best marker, drop any that are no longer needed, and know when to stop.

Every rank holds the same fit, and every decision is taken from values that all of them have.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from ..comm import Comm
from ..engine.gains import TIE
from ..engine.sweep import Sweeper
from ..engine.teams import Task
from ..models.base import TraitModel, Variances
from ..models.calibration import Calibration
from ..models.design import nothing_left
from ..models.search import Candidate, Search, Winner
from ..stats.calibration import nominal_scores
from ..stats.distributions import f_neg_log10_p, f_of_scores
from ..stats.least_squares import FittedColumn
from ..stats.summary import TermFit
from .passing import Passing, PassingSearch


@dataclass(frozen=True)
class Step:
    """A marker that entered or left, and the fit after that.

    New variances change the unit of a sum of squares. So `chained_deviance` follows only what the markers did: each
    step changes it as it changed the deviance at the variances with which it was tested.
    """

    winner: Winner
    rss: float
    tss: float
    chained_deviance: float
    df_resid: int
    n_markers: int
    variances: Variances | None  # if they were refitted


class EarlierStep(NamedTuple):
    """What is needed to take a step again."""

    winner: Winner
    variances: Variances | None


@dataclass(frozen=True)
class Rule:
    """When a marker may enter, when it must leave, and when the selection ends."""

    most_markers: int
    criterion: str  # "p", "bic" or "ebic"
    alpha: float
    given_enter: float | None  # the largest p with which a marker enters, if the user chose one
    exit: float | None  # the largest p with which a marker stays
    n_samples: int
    n_candidates: int  # the markers that pass the filters
    threshold: float | None = None  # the least -log10 p with which a marker enters, from permutations
    design_effect: float = 1.0  # how many times repeated samples inflate a fall in the deviance

    @property
    def enter(self) -> float:
        """The largest p with which a marker enters. By default that is Bonferroni's."""
        if self.threshold is not None:
            return 10.0**-self.threshold
        if self.given_enter:
            return self.given_enter
        return self.alpha / max(self.n_candidates, 1) if self.criterion == "p" else 1.0

    def information(self, step: Step) -> float:
        """The BIC, deviance + rank log n, or the extended BIC. Least squares has the deviance n log(rss / n)."""
        return step.chained_deviance + self._penalty(self.n_samples - step.df_resid, step.n_markers)

    def why_complete(self, is_perfect: bool, df_resid: int, n_markers: int) -> str:
        """Why no marker at all may enter a fit that has so many, or nothing."""
        if is_perfect:
            return "the model fits the trait perfectly"
        if n_markers == self.most_markers:
            return f"--steps {n_markers} was reached"
        if df_resid < 2:
            return "no degree of freedom is left for another marker"
        return ""

    def why_refused(self, f: float, df: int, neg_log10_p: float, df_resid: float, n_markers: int) -> str:
        """Why a marker with this test may not enter a fit that has so many, or nothing. See `TraitModel.test_df`."""
        if neg_log10_p < self._entry_score:
            limit = "--enter" if self.threshold is None else "the permutation threshold of"
            return f"the best remaining marker has p = {10**-neg_log10_p:.3g}, above {limit} {self.enter:.3g}"
        if self.criterion == "p":
            return ""
        if df_resid == math.inf:  # a likelihood ratio counts for no more than its calibrated p
            gain = min(f * df, float(f_of_scores(np.array([neg_log10_p]), df_resid)[0]))
        else:
            gain = self.n_samples * math.log1p(f * df / (df_resid - df))
        rise = self._added_penalty(df, n_markers) - gain
        if rise >= 0:
            return f"the best remaining marker would raise the {self.criterion.upper()} by {rise:.3g}"
        return ""

    def least_score(self, df_resid: float, n_markers: int, df: int) -> float:
        """The least -log10 p with which a marker enters. With a criterion, its F must also be one that lowers it."""
        if self.criterion == "p":
            return self._entry_score
        penalty = max(self._added_penalty(df, n_markers), 0)
        if df_resid == math.inf:
            return max(self._entry_score, f_neg_log10_p(penalty / df, df, df_resid))
        share = -math.expm1(-penalty / self.n_samples)
        return max(self._entry_score, float(nominal_scores(np.array([share]), df, int(df_resid))[0]))

    @property
    def _entry_score(self) -> float:
        return -math.log10(self.enter) if self.threshold is None else self.threshold

    def _added_penalty(self, df: int, n_markers: int) -> float:
        return self.design_effect * (self._penalty(df, n_markers + 1) - self._penalty(0, n_markers))

    def _penalty(self, rank: int, n_markers: int) -> float:
        """The extended BIC adds twice the logarithm of the number of ways to choose so many markers."""
        penalty = rank * math.log(self.n_samples)
        if self.criterion == "ebic":
            m = self.n_candidates
            log_choices = -math.log(m + 1) - special.betaln(m - n_markers + 1, n_markers + 1)
            penalty += 2 * float(log_choices)
        return penalty


class Selection:
    """One trait's selection, from the `earlier` steps of a job that was stopped. All of it is collective.

    Making one asks for the first pass, so a task must yield before it uses the `scores`. If the model refits its
    variances, `model` and `fit` are replaced after each entry and drop.
    """

    def __init__(self, model: TraitModel, sweeper: Sweeper, comm: Comm, earlier: Sequence[EarlierStep] = ()) -> None:
        self.model = model
        self.fit = model.fit()
        if self.fit.df_resid < 2:
            raise nothing_left(model.design.trait)
        self.null_r2 = max(1 - self.fit.rss / self.fit.tss, 0)  # before any selected marker
        self.steps: list[Step] = []
        self.inside: list[Winner] = []  # the markers of the fit
        self._comm = comm
        self._deviance_shift = 0.0  # a step's `chained_deviance` less its fit's
        for winner, variances in earlier:
            if winner.is_drop:
                self._refit_without(winner)
            else:
                self.fit.extend(model.columns(self.fit, np.array([winner.index])))
            self._note(winner, variances)
        self.scores = model.scores(self.fit, sweeper)

    def run(self, rule: Rule, on_step: Callable[["Selection"], object]) -> Task[str]:
        """Select until the rule says to stop, and give its reason. `on_step` sees each entry, with its drops."""
        search = self.scores.search(self._comm, _Lookahead(self, rule))
        is_perfect = bool(self._comm.max(self.fit.is_perfect))
        are_scores_stale = False
        while not (reason := rule.why_complete(is_perfect, self.fit.df_resid, len(self.inside))):
            if are_scores_stale:
                search.restart(self.fit)
            best = yield from search.best()
            if best is None:
                return "no marker is left that the model does not explain"
            best, n_passed_over = self._passing(rule, search, best)
            if best is None:
                return f"no marker is left whose calibrated p passes, though the nominal p of {n_passed_over:,} would"
            if reason := self._why_refused(rule, best.winner):
                return reason
            are_scores_stale = self.model.refits_variances
            search.enter(best, is_last=are_scores_stale or len(self.inside) + 1 == rule.most_markers)
            self._note(best.winner)
            is_perfect = best.is_perfect
            while weakest := self._weakest(rule):
                self._drop(search, weakest)
                is_perfect = bool(self._comm.max(self.fit.is_perfect))
            on_step(self)
        return reason

    def terms(self, only_markers: bool = False) -> list[TermFit]:
        """Each term's coefficients, and its test given all the others."""
        widths = self.model.widths(len(self.inside))
        first = len(widths) - len(self.inside) if only_markers else 0
        return self.model.terms(self.fit, widths, first)

    def term_scores(self, terms: Sequence[TermFit]) -> list[float]:
        """The -log10 p of some of the last `terms`, which is calibrated for the markers among them."""
        widths = self.model.widths(len(self.inside))
        n_others = max(len(terms) - len(self.inside) - len(self.model.conditioned), 0)
        of_others = [term.calibrated_score for term in terms[:n_others]]
        return of_others + self.calibration().of_terms(terms[n_others:], widths)

    def calibration(self) -> Calibration:
        """For tests against the fit as it now stands."""
        calibration = self.model.calibration(self.fit, [marker.index for marker in self.inside])
        return calibration.solving_on(self.scores.member.markers.backend)

    def _passing(self, rule: Rule, search: Search, best: Candidate) -> Passing:
        """The best marker with its calibrated p or, if only that p keeps it out, the best marker whose p passes."""
        if best.is_cleared:
            return Passing(best, 0)
        calibration = self.calibration()
        if not calibration.changes_p:
            return Passing(best, 0)
        score = self._comm.max(calibration.of_candidate(best))
        if score == best.winner.neg_log10_p:
            return Passing(best, 0)
        least_score = partial(rule.least_score, self.fit.df_resid, len(self.inside))
        if not score < least_score(best.winner.df) <= best.winner.neg_log10_p:
            return Passing(best._replace(winner=best.winner.with_score(score)), 0)
        search.pass_over()
        return PassingSearch(self.model, self.fit, calibration, self._comm, least_score).best(self.scores)

    def _why_refused(self, rule: Rule, winner: Winner) -> str:
        df_resid = self.model.test_df(self.fit)
        if reason := rule.why_refused(winner.f, winner.df, winner.neg_log10_p, df_resid, len(self.inside)):
            return reason
        if rule.exit and self._would_repeat(winner):
            return "the best marker would bring back a model that a drop has left"
        return ""

    def _would_repeat(self, winner: Winner) -> bool:
        """Whether an earlier entry led to the same set of markers as this one would."""
        wanted = {winner.index, *(marker.index for marker in self.inside)}
        markers: set[int] = set()
        for step in self.steps:
            markers ^= {step.winner.index}
            if not step.winner.is_drop and markers == wanted:
                return True
        return False

    def _weakest(self, rule: Rule) -> Winner | None:
        """The marker with the largest p given the others, if it must leave. Of ties, the last to enter goes."""
        if not rule.exit:
            return None
        least_score = -math.log10(rule.exit)

        def find() -> Winner | None:
            terms = self.terms(only_markers=True)
            calibrated = self.term_scores(terms)
            scores = np.nan_to_num(calibrated)
            if not terms or scores.min() >= least_score:
                return None
            place = np.flatnonzero(scores <= scores.min() * (1 + TIE))[-1]
            marker = self.inside[place]
            term = terms[place]
            drop = Winner(marker.index, term.f, term.ss, term.neg_log10_p, marker.freq, 0, [], term.df, is_drop=True)
            return drop.with_score(calibrated[place]) if term.df else drop

        weakest = find() if self._comm.is_root or self.model.fits_are_collective else None
        return self._comm.broadcast(weakest) if self._comm.max(weakest is not None) else None

    def _drop(self, search: Search, winner: Winner) -> None:
        self._refit_without(winner)
        self._note(winner)
        if self.model.refits_variances:  # the search will begin again
            return
        restored = self.fit.copy()
        restored.extend(self.model.columns(restored, np.array([winner.index])))
        search.give_back(self.fit, restored)

    def _refit_without(self, winner: Winner) -> None:
        self.inside = [marker for marker in self.inside if marker.index != winner.index]
        self.fit = self.model.fit(marker.index for marker in self.inside)

    def _note(self, winner: Winner, known: Variances | None = None) -> None:
        """Record a step that the fit has taken, and refit the variances if the model does that."""
        if not winner.is_drop:
            self.inside.append(winner)
        deviance = self.fit.deviance + self._deviance_shift
        variances = None
        if self.model.refits_variances:
            markers = [marker.index for marker in self.inside]
            self.model = self.model.refitted(markers, known)
            self.fit = self.model.fit(markers)
            self._deviance_shift = deviance - self.fit.deviance
            variances = self.model.variances
        fit = self.fit
        self.steps.append(Step(winner, fit.rss, fit.tss, deviance, fit.df_resid, len(self.inside), variances))


class _Lookahead:
    """Tells a search how far a selection may go from where it now stands."""

    def __init__(self, selection: Selection, rule: Rule) -> None:
        self._selection = selection
        self._rule = rule

    def n_steps_left(self) -> int:
        return min(self._rule.most_markers - len(self._selection.inside), self._selection.fit.df_resid - 1)

    def least_score(self, df: int) -> float:
        selection = self._selection
        return self._rule.least_score(selection.model.test_df(selection.fit), len(selection.inside), df)

    def n_needed(self, f: np.ndarray, neg_log10_p: np.ndarray) -> int:
        df_resid = self._selection.fit.df_resid
        n_markers = len(self._selection.inside)
        for step, (step_f, score) in enumerate(zip(f.tolist(), neg_log10_p.tolist(), strict=True)):
            if self._rule.why_refused(step_f, 1, score, df_resid - step, n_markers + step):
                return step + 1
        return len(f)

    def are_cleared(self, columns: Sequence[FittedColumn]) -> np.ndarray:
        return self._selection.calibration().are_cleared(columns)
