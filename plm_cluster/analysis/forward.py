"""Forward regression: add the marker with the largest F, again and again."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..comm import Comm
from ..engine.gains import TIE, Gains
from ..engine.slice import Slice
from ..log import Log
from ..options import ForwardOptions
from ..stats.distributions import f_neg_log10_p
from ..stats.model import Model, Projection
from ..stats.summary import TermFit, fit_terms
from .design import Design
from .markers import Chosen

NAMED_TWINS = 20


@dataclass(frozen=True)
class Winner:
    index: int  # in the file, from 0
    f: float
    neg_log10_p: float
    freq: float
    n_twins: int
    twins: list[int]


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


def fit_trait(design: Design, markers: Slice, chosen: Chosen, options: ForwardOptions, comm: Comm, log: Log) -> Fit:
    """Collective."""
    model = design.model()
    base_rss = model.rss
    gains = Gains(markers, model, design.analysed, options.max_missing, options.min_maf)
    counts = comm.allgather(gains.left_out())
    left_out = {reason: sum(own[reason] for own in counts) for reason in counts[0]}
    n_filtered = chosen.total - left_out["max_missing"] - left_out["min_maf"]
    enter = options.enter or 0.05 / max(n_filtered, 1)
    with log.progress(f"Selecting for {design.trait}", options.steps, "steps") as done:
        steps, stop = select(gains, model, comm, options.steps, enter, done)
    terms = fit_terms(model, [len(term.levels) for term in design.terms] + [1] * len(steps))
    n_tested = chosen.total - sum(left_out.values())
    left_out = chosen.left_out | left_out
    return Fit(design, steps, stop, enter, left_out, n_tested, model.tss, base_rss, model.is_perfect, terms)


def select(
    gains: Gains, model: Model, comm: Comm, max_steps: int, enter: float, done: Callable[[int], object]
) -> tuple[list[Step], str]:
    """Collective. Every rank holds the same model, and every decision is taken from values that all of them have."""
    steps: list[Step] = []
    while not (stop := comm.broadcast(_limit(model, len(steps), max_steps))):
        best = best_marker(gains, model, comm)
        if best is None:
            return steps, "no marker is left that the model does not explain"
        winner, column = best
        if winner.neg_log10_p < -math.log10(enter):
            return steps, f"the best remaining marker has p = {10**-winner.neg_log10_p:.3g}, above --enter {enter:.3g}"
        if len(steps) + 1 < max_steps:
            gains.project_out(column)
        model.add(column)
        steps.append(Step(winner, model.rss, model.df_resid))
        done(1)
    return steps, stop


def _limit(model: Model, n_steps: int, max_steps: int) -> str:
    if model.is_perfect:
        return "the model fits the trait perfectly"
    if n_steps == max_steps:
        return f"--steps {max_steps} was reached"
    return "no degree of freedom is left for another marker" if model.df_resid < 2 else ""


def best_marker(gains: Gains, model: Model, comm: Comm) -> tuple[Winner, Projection] | None:
    """Collective. A maximum picks the best F, the first in the file wins a tie, and its owner broadcasts it."""
    coding = gains.markers.coding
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
    winner = Winner(index, own_f, neg_log10_p, float(freq), n_twins, twins)
    return comm.broadcast((winner, columns[row]), owner)
