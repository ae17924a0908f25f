"""Selection in many subsamples, and the share of them that include each marker or window."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..backends.base import Filters
from ..comm import Comm
from ..engine.gains import Gains
from ..engine.sweep import Sweeper
from ..engine.teams import Task
from ..errors import InputError, count
from ..formats.maps import MarkerMap
from ..log import Log
from ..options import ResampleOptions
from ..projection import Projected
from ..store import Store
from ..work.ledger import Page
from .bases import Base
from .left_out import say_counts, tallied
from .markers import Chosen
from .permutations import DRAWING
from .places import marker_columns
from .selection import Rule, Selection

RMIP, WINDOWS, REPLICATES, DRAWS = NAMES = "rmip.tsv", "windows.tsv", "replicates.tsv", "draws.tsv"
_SHOWN = 10


def fraction_of(options: ResampleOptions) -> float:
    return options.fraction or (1.0 if options.bootstrap else 0.8)


class Draws:
    """Of one trait's samples. Each depends on the seed and its number alone."""

    def __init__(self, base: Base, options: ResampleOptions) -> None:
        design, coding, self._options = base.design, base.source.coding, options
        families, self.within = design.strata, options.within
        if not options.within and design.factors:
            self.within, (_, families) = next(iter(design.factors.items()))
        elif not options.within and isinstance(coding, Projected):
            self.within, families = (
                "the store's families",
                np.unique(coding.families[design.analysed], return_inverse=True)[1],
            )
        self._families, self._sizes = families, np.bincount(families)
        wanted = np.floor(fraction_of(options) * self._sizes + 0.5 + 1e-9).astype(int)
        self.n = int(wanted.sum())
        if self.n < 3:
            raise InputError(f"--fraction leaves {count(self.n, 'sample')} of {design.trait} in a draw. Raise it.")
        if self.n == len(families) and not options.bootstrap and fraction_of(options) < 1:
            raise InputError(
                f"The levels of {self.within} are so small that every draw has all the samples. "
                "Choose another --within."
            )
        # Among the samples in the order of their families: where each one's family begins, and whether it is wanted.
        in_order = np.sort(families)
        self._starts = (self._sizes.cumsum() - self._sizes)[in_order]
        self._is_wanted, self._own_sizes = (
            np.arange(len(families)) - self._starts < wanted[in_order],
            self._sizes[in_order],
        )

    def counts(self, replicate: int) -> np.ndarray:
        """How many times each sample is drawn."""
        n, keys = (
            len(self._families),
            np.random.default_rng([self._options.seed, DRAWING, replicate]).random(len(self._families)),
        )
        if self._options.bootstrap:
            drawn = np.argsort(self._families, kind="stable")[self._starts + (keys * self._own_sizes).astype(int)]
        else:
            drawn = np.argsort(self._families + keys)
        return np.bincount(drawn[self._is_wanted], minlength=n)


@dataclass
class Resampling:
    """Of one trait.

    Replicate 0 is all the samples, in which nothing is selected: it shows what the filters leave out.
    """

    base: Base
    draws: Draws
    chosen: Chosen
    options: ResampleOptions
    comm: Comm

    def replicate(
        self, number: int, page: Page, done: Callable[[int], object], sweeper: Sweeper
    ) -> Task[dict[str, Any]]:
        """Collective. The entry that the page then has."""
        entry = yield from (self._select(number, page, done, sweeper) if number else self._survey(sweeper))
        page.keep(entry, 0)
        return entry

    def _survey(self, sweeper: Sweeper) -> Task[dict[str, Any]]:
        model, options = self.base.model(), self.options
        filters = Filters(model.n, self.base.source.coding.top, options.max_missing, options.min_maf)
        gains = Gains(sweeper.member(self.base.design.analysed, filters), model)
        yield
        return dict(zip(("left_out", "left_out_keys"), tallied(self.comm, *gains.left_out()), strict=True))

    def _select(self, number: int, page: Page, done: Callable[[int], object], sweeper: Sweeper) -> Task[dict[str, Any]]:
        design = self.base.design.drawn(self.draws.counts(number))
        if not np.ptp(design.values):
            return {"markers": [], "is_constant": True}
        base = replace(self.base, design=replace(design, trait=f"{design.trait} in replicate {number}"))
        selection = Selection(base, sweeper, self.options, self.comm, page.sub("steps"))
        yield
        selection.member.settle()
        n_filtered = sum(self.comm.allgather(selection.member.tally["max_missing"] + selection.member.tally["min_maf"]))
        yield from selection.run(Rule(self.options, selection.model.n, self.chosen.total - n_filtered), {}, done)
        terms = selection.terms(only_markers=True)
        return {
            "markers": [
                (own.index, term.beta[0], own.f, own.neg_log10_p)
                for own, term in zip(selection.inside, terms, strict=True)
            ]
        }


def tables_of(
    trait: str, entries: Sequence[Mapping[str, Any]], store: Store, marker_map: MarkerMap | None, window: int
) -> dict[str, pd.DataFrame]:
    """From the entries of replicates 1 and on."""
    rows = [
        (number, step, *own) for number, entry in enumerate(entries, 1) for step, own in enumerate(entry["markers"], 1)
    ]
    numbers, steps, indices, beta, f, scores = np.array(rows, np.float64).reshape(-1, 6).T
    markers = marker_columns(store, marker_map, indices)
    lead = pd.DataFrame(
        {"trait": pd.array([trait] * len(rows), "string"), "replicate": numbers.astype(int), "step": steps.astype(int)}
    )
    each = pd.concat([lead, markers], axis=1).assign(beta=beta, F=f, p=10.0**-scores, neg_log10_p=scores)

    shares = each.groupby("index")["beta"].agg(rmip="size", mean_beta="mean")
    rmip = each[["trait", *markers]].drop_duplicates("index").join(shares, "index")
    rmip = rmip.assign(rmip=rmip["rmip"] / len(entries)).sort_values(["rmip", "index"], ascending=[False, True])

    placed = each[each["chrom"].notna() & (each["pos"].fillna(0) > 0)]
    placed = placed.assign(start=(placed["pos"] - 1) // window * window + 1, own=placed["index"].map(shares["rmip"]))
    by_window = placed.sort_values(["own", "index"], ascending=[False, True]).groupby(
        ["trait", "chrom", "start"], as_index=False
    )
    windows = by_window.agg(
        rmip=("replicate", "nunique"),
        n_markers=("index", "nunique"),
        marker=("marker", "first"),
        index=("index", "first"),
    )
    windows.insert(3, "end", windows["start"] + (window - 1))
    windows = windows.assign(rmip=windows["rmip"] / len(entries)).sort_values(
        ["rmip", "index"], ascending=[False, True]
    )
    return {RMIP: rmip, WINDOWS: windows, REPLICATES: each}


def report(
    trait: str, record: Mapping[str, Any], tables: Mapping[str, pd.DataFrame], options: ResampleOptions, log: Log
) -> None:
    kind = "bootstrap sample" if options.bootstrap else "subsample"
    within = f", drawn within {record['within']}" if record["within"] else ""
    log.say(
        f"\n{trait}: {count(options.replicates, kind)} of {record['n_drawn']:,} from "
        f"{count(record['n'], 'sample')}{within}."
    )
    say_counts(record, log)
    log.say(f"A model has {record['mean_markers']:.1f} markers on average, and {len(tables[RMIP]):,} are in any.")
    if n := record["n_constant"]:
        log.warn(
            f"{trait} does not vary in {count(n, 'replicate')}, whose models are empty. "
            "Raise --fraction, or draw --within it."
        )
    for name, columns in (
        (RMIP, ["marker", "chrom", "pos", "rmip", "mean_beta"]),
        (WINDOWS, ["chrom", "start", "end", "rmip", "marker"]),
    ):
        if len(shown := tables[name][columns][:_SHOWN]):
            log.say()
            log.table(
                columns,
                (
                    ["NA" if pd.isna(cell) else f"{cell:.3g}" if isinstance(cell, float) else cell for cell in row]
                    for row in shown.to_numpy(object)
                ),
            )
