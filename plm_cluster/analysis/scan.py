"""The single-marker test. Traits that have the same samples and model share all but one weight column each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..backends.base import Filters
from ..comm import Comm
from ..engine.gains import TIE, Gains
from ..engine.marker_tests import Hits, MarkerTests
from ..engine.sweep import Sweeper
from ..engine.teams import Task
from ..errors import InputError
from ..options import ScanOptions
from ..stats.distributions import f_neg_log10_p, least_f
from ..stats.model import PERFECT
from ..work.ledger import Page
from .bases import Base, nothing_left
from .design import Design
from .left_out import tallied
from .outline import WINDOWS, Spacing, joined
from .permutations import Permuter, check_permutations

SHOWN = 10  # rows in the log
_MANY_TRAITS, KEPT = 5, 0.02  # with so many, p are first kept up to this share of --alpha
_PLOTTED_P = 0.05  # the largest in an outline, unless the markers are few
_NEARLY_PERFECT = 0.99


def check_options(options: ScanOptions) -> None:
    check_permutations(options)
    if options.loco and options.kinship is None:
        raise InputError("--loco needs --kinship, with the folder of `plm kinship --loco`.")


class Wanted(NamedTuple):
    """What a part does of one trait, in one section of the markers."""

    design: Design
    has_scan: bool
    is_plotted: bool
    batches: list[range]  # of permutations
    page: Page


@dataclass
class Scan:
    """The inflation factor is from the sample that `spacing` picks, unless all the markers are reported."""

    options: ScanOptions
    comm: Comm
    spacing: Spacing

    def run(self, base: Base, traits: Sequence[Wanted], sweeper: Sweeper) -> Task[list[dict[str, Any]]]:
        """Collective. `base` is of the first trait. On the root, each gets its "scan" and its "null" scores."""
        options, model = self.options, base.model()
        filters = Filters(model.n, base.source.coding.top, options.max_missing, options.min_maf)
        tests = MarkerTests(Gains(sweeper.member(base.design.analysed, filters), model))
        split = model.project(np.array([own.design.values for own in traits]))
        is_explained = split.rest_ss <= PERFECT * np.vecdot(split.coordinates, split.coordinates)
        if is_explained.any() or model.df_resid < 2:
            raise nothing_left(traits[is_explained.argmax()].design.trait)

        found: list[dict[str, Any]] = [{"scan": own.page.sub("scan").recall()} for own in traits]
        if rows := [row for row, own in enumerate(traits) if own.has_scan and not found[row]["scan"]]:
            entries = yield from self._entries(
                tests, split.rest[rows], np.array([own.is_plotted for own in traits])[rows]
            )
            for row, entry in zip(rows, entries, strict=True):
                found[row]["scan"] = entry | base.record()
                traits[row].page.sub("scan").keep(found[row]["scan"], 0)
        permuter = Permuter(tests.best, tests.gains.member, model, options.seed, self.comm)
        for own, residual, entry in zip(traits, split.rest, found, strict=True):
            entry["null"] = yield from permuter.scores(residual, own.design.strata, own.batches, own.page)
        return found

    def _entries(self, tests: MarkerTests, residuals: np.ndarray, is_plotted: np.ndarray) -> Task[list[dict[str, Any]]]:
        """The FDR needs every p up to --alpha only where many markers have effects. Of many traits, only those whose
        sample shows that are collected so far.
        """
        options, comm = self.options, self.comm
        is_thrifty = len(residuals) >= _MANY_TRAITS and self.spacing.stride > 1 and not options.loco
        kept_p = max(options.max_p, options.alpha * (KEPT if is_thrifty else 1))
        entries = yield from self._collected(tests, residuals, is_plotted, kept_p)
        if dense := comm.on_root(lambda: [row for row, own in enumerate(entries) if own["is_dense"]]):
            again = yield from self._collected(tests, residuals[dense], is_plotted[dense], options.alpha)
            for row, entry in zip(dense, again, strict=True):
                entries[row] = entry
        left_out, keys = tallied(comm, *tests.left_out())
        return [entry | {"left_out": left_out, "left_out_keys": keys} for entry in entries]

    def _collected(
        self, tests: MarkerTests, residuals: np.ndarray, is_plotted: np.ndarray, kept_p: float
    ) -> Task[list[dict[str, Any]]]:
        rss, df = np.vecdot(residuals, residuals), tests.gains.model.df_resid - 1
        least, (n_markers, first), stride = least_f(kept_p, df), self.spacing, self.spacing.stride
        cuts = np.where(is_plotted, min(least, least_f(_PLOTTED_P, df) * (n_markers > 2 * WINDOWS)), least)
        outcome = tests.hits(residuals, rss * cuts / (cuts + df), stride, first % stride)
        yield
        each = zip(outcome(), residuals, is_plotted, strict=True)
        parts = self.comm.gather([self._rows(tests, *own, least) for own in each])
        return [self._entry(own, df, kept_p) for own in zip(*parts, strict=True)] or [{}] * len(residuals)

    def _rows(
        self, tests: MarkerTests, found: Hits, residual: np.ndarray, is_plotted: bool, least: float
    ) -> dict[str, Any]:
        """This rank's markers to report, or else its best; and the F of the kept and of the sampled markers."""
        markers, rss, df = tests.gains.markers, float(residual @ residual), tests.gains.model.df_resid - 1
        hits = found.records
        left = rss - (gains := hits["c"] ** 2 / hits["s"])
        for row in np.flatnonzero(gains > _NEARLY_PERFECT * rss):
            left[row] = max(tests.rss_given(hits["position"][row], residual), PERFECT * rss)
        f, coding = gains / left * df, markers.coding
        kept, cut = f[f >= least], least_f(self.options.max_p, df)
        if np.count_nonzero(kept >= cut) < SHOWN:
            cut = np.sort(kept)[-SHOWN:].min(initial=np.inf) * (1 - TIE)
        rows = np.flatnonzero(f >= cut)
        rows = rows[np.argsort(hits["position"][rows])]
        own, left = hits.take(rows), left[rows]
        return {
            "index": markers.indices[own["position"]],
            "freq": own["mean"] * (coding.scale / (coding.high - coding.low)),
            "beta": own["c"] / own["s"] / coding.scale,
            "se": np.sqrt(left / df / own["s"]) / coding.scale,
            "F": f[rows],
            "kept": kept,
            "sample": f if least == 0 else tests.f_values(found.sample, rss),
            "bests": self.spacing.bests(hits["position"], f, markers.indices) if is_plotted else None,
        }

    def _entry(self, parts: Sequence[dict[str, Any]], df: int, kept_p: float) -> dict[str, Any]:
        """Unless other sections join it, the median needs only the middle of the sample."""
        bests = [own.pop("bests") for own in parts]
        rows, alpha = {name: np.concatenate([own[name] for own in parts]) for name in parts[0]}, self.options.alpha
        kept, sample = rows.pop("kept"), np.sort(rows.pop("sample"))
        n = len(sample)
        # Whether it has even half the share of small p that a threshold beyond those that are kept would need.
        is_dense = kept_p < alpha and 2 * alpha * n_discoveries(sample, df, n, 2 * alpha) >= kept_p * max(n, 1)
        middle = sample if self.options.loco else sample[(n - 1) // 2 : n // 2 + 1].copy()
        facts: dict[str, Any] = {"df": df, "kept_p": kept_p, "n_sampled": n, "is_dense": is_dense}
        facts |= {"outline": joined(bests, sample, df)} if bests[0] else {}
        return facts | {"rows": rows, "kept": kept[kept >= least_f(alpha, df)], "middle": middle}


def n_discoveries(f: np.ndarray, df_resid: int, n_tested: int, level: float) -> int:
    """By Benjamini and Hochberg's rule, given all the F that may pass in rising order. Few of their p are needed."""
    n = len(f)
    while n and f_neg_log10_p(f[-n], 1, df_resid) < -math.log10(limit := level * n / n_tested):
        n = min(n - 1, len(f) - int(np.searchsorted(f, least_f(limit, df_resid))))
    return n
