"""Forward regression: add the marker with the largest F, again and again."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..backends.base import REASONS, Filters
from ..comm import Comm
from ..engine.gains import Gains
from ..engine.reader import read_codes
from ..engine.slice import Slice
from ..engine.sweep import Helper
from ..log import Log
from ..options import ForwardOptions
from ..stats.model import Model
from ..stats.summary import TermFit, fit_terms
from ..work.ledger import Page
from .design import Design
from .left_out import gathered, keys_of
from .markers import Chosen
from .search import Best, FewPass, Plain, Winner, wants_few_passes


@dataclass(frozen=True)
class Step:
    winner: Winner
    rss: float
    df_resid: int


@dataclass(frozen=True)
class Fit:
    """The outcome for one trait."""

    design: Design
    steps: list[Step]
    stop: str  # why the selection ended
    enter: float
    markers_left_out: dict[str, int]
    left_out_keys: np.ndarray | None  # packed, on the root
    n_tested: int
    tss: float
    base_rss: float  # before any marker
    is_perfect: bool
    terms: list[TermFit]  # the design's, then one per step

    def record(self) -> dict[str, Any]:
        return {
            "n": len(self.design.values),
            "markers_tested": self.n_tested,
            "enter": self.enter,
            "steps": len(self.steps),
            "stop": self.stop,
            "samples_left_out": self.design.left_out,
            "markers_left_out": self.markers_left_out,
        }


def fit_trait(
    design: Design,
    markers: Slice,
    helper: Helper | None,
    chosen: Chosen,
    options: ForwardOptions,
    comm: Comm,
    log: Log,
    page: Page,
) -> Fit:
    """Collective. The page holds the winners so far, from whose own columns a later job builds the same model."""
    model, kept, steps = design.model(), page.recall(), list[Step]()
    base_rss, base_rank = model.rss, model.rank
    for winner in (Winner(**entry) for entry in kept["winners"]) if kept else ():
        codes = read_codes(markers.source, np.array([winner.index]))[:, design.analysed]
        model.add(model.project(markers.coding.impute(codes)))
        steps.append(Step(winner, model.rss, model.df_resid))
    filters = Filters(model.n, markers.coding.top, options.max_missing, options.min_maf)
    gains = Gains(markers, model, design.analysed, filters, helper, log)
    left_out, keys = (kept["left_out"], kept.get("left_out_keys")) if kept else _left_out(gains, comm)
    n_filtered = chosen.total - left_out["max_missing"] - left_out["min_maf"]
    rule = Rule(base_rank, options.steps, options.enter or 0.05 / max(n_filtered, 1))

    def guess(search: Plain, most: int) -> list[Best]:
        return list(itertools.islice(rule.select(search), most))

    search = FewPass(gains, comm, guess) if wants_few_passes(markers, comm) else Plain(gains, comm)
    winners = [vars(step.winner) for step in steps]
    with log.progress(f"Selecting for {design.trait}", options.steps - len(steps), "steps") as done:
        for winner, _ in rule.select(search):
            if rule.admits(winner):
                steps.append(Step(winner, model.rss, model.df_resid))
                winners = [*winners, vars(winner)]
                page.keep({"winners": winners, "left_out": left_out, "left_out_keys": keys}, len(steps) / options.steps)
                done(1)
    terms = fit_terms(model, [len(term.levels) for term in design.terms] + [1] * len(steps))
    n_tested = chosen.total - sum(left_out.values())
    left_out = chosen.left_out | left_out
    variances = model.tss, base_rss, model.is_perfect
    return Fit(design, steps, rule.stop, rule.enter, left_out, keys, n_tested, *variances, terms)


def _left_out(gains: Gains, comm: Comm) -> tuple[dict[str, int], np.ndarray]:
    """Collective. The count for each reason, and the packed keys."""
    indices, reasons = gains.left_out()
    counts = np.sum(comm.allgather(np.bincount(reasons, minlength=len(REASONS))), axis=0)
    return dict(zip(REASONS, counts.tolist(), strict=True)), gathered(comm, keys_of(indices, reasons))


@dataclass
class Rule:
    """When to stop."""

    base_rank: int
    max_steps: int
    enter: float
    stop: str = ""  # why the last selection ended

    def select(self, search: Plain) -> Iterator[Best]:
        """Collective. Gives each best marker once it has entered the model, or has been refused and so is the last.

        Every rank holds the same model, and every decision is taken from values that all of them have.
        """
        model = search.gains.model
        while not (stop := search.comm.broadcast(self._limit(model))):
            best = search.best()
            if best is None:
                stop = "no marker is left that the model does not explain"
                break
            winner, column = best
            if not self.admits(winner):
                yield best
                stop = (
                    f"the best remaining marker has p = {10**-winner.neg_log10_p:.3g}, above --enter {self.enter:.3g}"
                )
                break
            search.enter(column, is_last=model.rank + 1 == self.base_rank + self.max_steps)
            yield best
        self.stop = stop

    def admits(self, winner: Winner) -> bool:
        return winner.neg_log10_p >= -math.log10(self.enter)

    def _limit(self, model: Model) -> str:
        if model.is_perfect:
            return "the model fits the trait perfectly"
        if model.rank == self.base_rank + self.max_steps:
            return f"--steps {self.max_steps} was reached"
        return "no degree of freedom is left for another marker" if model.df_resid < 2 else ""
