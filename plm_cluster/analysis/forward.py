"""Forward regression for one trait: its threshold, its selection, and what is asked of the final model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..comm import Comm
from ..engine.gains import Gains
from ..engine.marker_tests import MarkerTests
from ..engine.nested import MAX_NESTED_LEVELS
from ..engine.sweep import Sweeper
from ..engine.teams import Task
from ..errors import InputError
from ..options import ForwardOptions
from ..stats.summary import TermFit
from ..work.ledger import Page
from .bases import Base
from .design import Design
from .left_out import tallied
from .markers import Chosen
from .outline import Outline, Spacing, outline_of
from .permutations import Permuter, batches_of, check_permutations, threshold
from .places import Places
from .search import Winner
from .selection import Rule, Selection, Step
from .support import Support


@dataclass(frozen=True)
class Fit:
    """The outcome for one trait."""

    base: Base
    rule: Rule
    steps: list[Step]
    inside: list[Winner]  # the final model's markers
    stop: str  # why the selection ended
    markers_left_out: dict[str, int]
    left_out_keys: np.ndarray | None  # packed, on the root
    n_tested: int
    tss: float
    base_rss: float  # before any selected marker
    is_perfect: bool
    terms: list[TermFit]  # the design's, then one for each marker
    null_scores: np.ndarray
    outline: Outline | None  # of the first step's tests
    support: list[tuple[int, int] | None]  # on the root, like the next
    residuals: dict[str, np.ndarray]  # by chromosome

    def record(self) -> dict[str, Any]:
        return {
            "n": len(self.base.design.values),
            "markers_tested": self.n_tested,
            "enter": self.rule.enter,
            "steps": len(self.steps),
            "stop": self.stop,
            "base_r2": round(max(1 - self.base_rss / self.tss, 0), 12),
            **self.base.record(),
            "samples_left_out": self.base.design.left_out,
            "markers_left_out": self.markers_left_out,
        }


def check_options(options: ForwardOptions) -> None:
    check_permutations(options)
    if options.permutations and options.enter:
        raise InputError("--permutations sets the threshold, so it cannot go with --enter. Choose one.")
    if options.nest and options.kinship is not None:
        raise InputError("--nest cannot go with --kinship. Choose one; the factor itself accounts for the families.")


def n_families(design: Design, options: ForwardOptions) -> int:
    """Of --nest."""
    if (n := len(design.factors[options.nest or ""][0])) > MAX_NESTED_LEVELS:
        raise InputError(
            f"The factor {options.nest} has {n:,} levels, and the limit for --nest is {MAX_NESTED_LEVELS}. "
            "Join small ones, or give it in --factors."
        )
    return n


@dataclass
class Forward:
    """What the traits of a run share. There are `places` if the options need them."""

    options: ForwardOptions
    chosen: Chosen
    places: Places | None
    comm: Comm

    def fit(
        self, base: Base, is_plotted: bool, page: Page, done: Callable[[int], object], sweeper: Sweeper
    ) -> Task[Fit]:
        """Collective."""
        options, chosen, comm = self.options, self.chosen, self.comm
        selection = Selection(base, sweeper, options, comm, page.sub("steps"))
        gains, model, facts = selection.gains, selection.model, selection.kept
        yield
        if not facts:
            spacing = Spacing(chosen.total, comm.share(chosen.total).start)
            facts = {"outline": outline_of(gains, spacing, comm) if is_plotted else None}
            facts["left_out"], facts["left_out_keys"] = tallied(comm, *gains.left_out())
        best = MarkerTests(gains).best if isinstance(gains, Gains) else gains.best
        permuter = Permuter(best, selection.member, model, options.seed, comm)
        batches = batches_of(options.permutations)
        null = np.concatenate([[], *(yield from permuter.scores(model.residual, base.design.strata, batches, page))])
        left_out = facts["left_out"]
        n_filtered = chosen.total - left_out["max_missing"] - left_out["min_maf"]
        rule = Rule(options, model.n, n_filtered, threshold(null, options.alpha))
        yield from selection.run(rule, facts, done)

        model, inside = selection.model, [winner.index for winner in selection.inside]
        support, residuals = [], {}
        if self.places and options.support:
            walker = Support(base, model, inside, self.places, self._all_chosen)
            support = [own for part in comm.gather([*map(walker.ends, comm.share(len(inside)))]) for own in part]
        if self.places and options.residuals and comm.is_root:
            residuals = self._residuals(base, inside, self.places)
        return Fit(
            base,
            rule,
            selection.steps,
            selection.inside,
            selection.stop,
            markers_left_out=chosen.left_out | left_out,
            left_out_keys=facts.get("left_out_keys"),
            n_tested=chosen.total - sum(left_out.values()),
            tss=model.tss,
            base_rss=selection.base_rss,
            is_perfect=model.is_perfect,
            terms=selection.terms(),
            null_scores=null,
            outline=facts.get("outline"),
            support=support,
            residuals=residuals,
        )

    @cached_property
    def _all_chosen(self) -> np.ndarray:
        return self.chosen.all(self.comm)

    def _residuals(self, base: Base, inside: list[int], places: Places) -> dict[str, np.ndarray]:
        """The trait less the fit of the model without each chromosome's markers."""
        found, known = {}, dict[tuple[int, ...], np.ndarray]()
        markers = [*base.conditioned, *inside]
        for number, name in enumerate(places.chromosomes):
            if (others := tuple(index for index in markers if places.chrom[index] != number)) not in known:
                model = Base(base.design, base.source, [], base.is_nested, base.mixing).model(others)
                known[others] = base.mixing.power(model.residual, 0.5) if base.mixing else model.residual
            found[name] = known[others]
        return found
