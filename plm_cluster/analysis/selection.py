"""Stepwise selection: add the best marker, drop any that are no longer needed, and know when to stop.

Every rank holds the same model, and every decision is taken from values that all of them have.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from ..backends.base import Filters
from ..comm import Comm
from ..engine.gains import TIE, Gains
from ..engine.nested import NestedGains
from ..engine.sweep import Sweeper
from ..engine.teams import Task
from ..options import ForwardOptions, ResampleOptions, StepOptions
from ..stats.model import Model
from ..stats.summary import TermFit, fit_terms
from ..work.ledger import Page
from .bases import Base, nothing_left
from .search import Best, FewPass, Nested, Plain, Winner, best_marker, wants_few_passes


@dataclass(frozen=True)
class Step:
    winner: Winner
    rss: float  # after it, like the others
    df_resid: int
    n_markers: int


@dataclass(frozen=True)
class Rule:
    options: StepOptions
    n_samples: int
    n_candidates: int  # markers that pass the filters
    threshold: float | None = None  # a score from permutations

    @property
    def enter(self) -> float:
        if self.threshold is not None:
            return 10.0**-self.threshold
        return self.options.enter or (
            self.options.alpha / max(self.n_candidates, 1) if self.options.criterion == "p" else 1.0
        )

    def criterion(self, step: Step) -> float:
        n = self.n_samples
        return n * math.log(max(step.rss, 1e-300) / n) + self._penalty(n - step.df_resid, step.n_markers)

    def limit(self, model: Model, n_markers: int) -> str:
        if model.is_perfect:
            return "the model fits the trait perfectly"
        if n_markers == self.options.steps:
            return f"--steps {n_markers} was reached"
        return "no degree of freedom is left for another marker" if model.df_resid < 2 else ""

    def refusal(self, winner: Winner, model: Model, n_markers: int) -> str:
        """Why a marker may not enter a model that has so many, if it may not."""
        if winner.neg_log10_p < (-math.log10(self.enter) if self.threshold is None else self.threshold):
            limit = "--enter" if self.threshold is None else "the permutation threshold of"
            return f"the best remaining marker has p = {10**-winner.neg_log10_p:.3g}, above {limit} {self.enter:.3g}"
        if self.options.criterion == "p":
            return ""
        gain = self.n_samples * math.log1p(winner.f * winner.df / (model.df_resid - winner.df))
        rise = self._penalty(winner.df, n_markers + 1) - self._penalty(0, n_markers) - gain
        return f"the best remaining marker would raise the {self.options.criterion.upper()} by {rise:.3g}" * (rise >= 0)

    def _penalty(self, rank: int, n_markers: int) -> float:
        """The extended BIC adds twice the logarithm of the number of models with so many markers."""
        m = self.n_candidates
        choices = -math.log(m + 1) - special.betaln(m - n_markers + 1, n_markers + 1)
        return rank * math.log(self.n_samples) + 2 * float(choices) * (self.options.criterion == "ebic")


class Selection:
    """Making one, and `run`, are collective.

    The page holds the steps so far, from which a later job builds the same model.
    """

    def __init__(
        self, base: Base, sweeper: Sweeper, options: ForwardOptions | ResampleOptions, comm: Comm, page: Page
    ) -> None:
        self._base, self._options, self._comm, self._page = base, options, comm, page
        self.kept: dict[str, Any] = page.recall() or {}
        self.model, self.steps, self.inside = base.model(), list[Step](), list[Winner]()
        if self.model.df_resid < 2:
            raise nothing_left(base.design.trait)
        self.base_rss, self.stop, self._seen = self.model.rss, "", set[frozenset[int]]()
        for winner in (Winner(**entry) for entry in self.kept.get("winners", ())):
            if winner.is_drop:
                self._drop(winner)
            else:
                self.model.extend(base.columns(self.model, np.array([winner.index])))
                self._note(winner)
        filters = Filters(self.model.n, base.source.coding.top, options.max_missing, options.min_maf)
        self.member = sweeper.member(base.design.analysed, filters)
        self.gains = (NestedGains if base.is_nested else Gains)(self.member, self.model)

    def run(self, rule: Rule, facts: Mapping[str, Any], done: Callable[[int], object]) -> Task[None]:
        """`facts` are saved with the steps."""
        self._rule, comm, search = rule, self._comm, self._search()
        while not (stop := comm.broadcast(rule.limit(self.model, len(self.inside)))):
            if (best := (yield from search.best())) is None:
                stop = "no marker is left that the model does not explain"
                break
            winner, column = best
            if stop := rule.refusal(winner, self.model, len(self.inside)):
                break
            if self._set_with(winner) in self._seen:
                stop = "the best marker would bring back a model that a drop has left"
                break
            search.enter(column, is_last=len(self.inside) + 1 == self._options.steps)
            self._note(winner)
            while self._options.exit and (weakest := comm.on_root(self._weakest)):
                self._drop(weakest)
                restored = self.model.copy()
                restored.extend(self._base.columns(restored, np.array([weakest.index])))
                search.give_back(self.model, restored)
                done(-1)
            self._page.keep(
                {**facts, "winners": [vars(step.winner) for step in self.steps]}, len(self.inside) / self._options.steps
            )
            done(1)
        self.stop = stop

    def terms(self, only_markers: bool = False) -> list[TermFit]:
        widths = self._base.widths(len(self.inside))
        return fit_terms(self.model, widths, (len(widths) - len(self.inside)) * only_markers)

    def _search(self) -> Plain | Nested:
        if isinstance(self.gains, NestedGains):
            return Nested(self.gains, self._comm)
        if wants_few_passes(self.member, self._comm):
            return FewPass(self.gains, self._comm, self._guess)
        return Plain(self.gains, self._comm)

    def _guess(self, search: Plain, most: int) -> list[Best]:
        """The next steps among a few markers, with the one that would stop them."""
        model, guesses = search.gains.model, list[Best]()
        for size in range(len(self.inside), len(self.inside) + most):
            if self._comm.broadcast(self._rule.limit(model, size)) or not (
                best := best_marker(search.gains, self._comm)
            ):
                break
            guesses.append(best)
            if self._rule.refusal(best[0], model, size):
                break
            search.enter(best[1], is_last=size + 1 == self._options.steps)
        return guesses

    def _weakest(self) -> Winner | None:
        """The marker with the largest p given the others, if that is above --exit. Of ties, the last to enter goes."""
        terms = self.terms(only_markers=True)
        scores = np.nan_to_num([term.neg_log10_p for term in terms])
        if not terms or scores.min() >= -math.log10(self._options.exit or 1):
            return None
        place = np.flatnonzero(scores <= scores.min() * (1 + TIE))[-1]
        own, term = self.inside[place], terms[place]
        return Winner(own.index, term.f, term.ss, term.neg_log10_p, own.freq, 0, [], term.df, is_drop=True)

    def _set_with(self, winner: Winner) -> frozenset[int]:
        return frozenset(own.index for own in (*self.inside, winner))

    def _drop(self, winner: Winner) -> None:
        self.inside = [own for own in self.inside if own.index != winner.index]
        self.model = self._base.model(own.index for own in self.inside)
        self._note(winner)

    def _note(self, winner: Winner) -> None:
        if not winner.is_drop:
            if self._options.exit:
                self._seen.add(self._set_with(winner))
            self.inside.append(winner)
        self.steps.append(Step(winner, self.model.rss, self.model.df_resid, len(self.inside)))
