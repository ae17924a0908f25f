"""The single-marker test. Traits that have the same samples and model share all but one weight column each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..backends.base import HIT, Filters
from ..comm import Comm
from ..engine.gains import Gains
from ..engine.marker_tests import MarkerTests
from ..engine.sweep import Sweeper
from ..engine.teams import Task
from ..errors import InputError
from ..options import ScanOptions
from ..stats.distributions import f_neg_log10_ps, least_f
from ..stats.model import PERFECT
from ..work.ledger import Page
from .bases import Base
from .design import Design
from .left_out import tallied
from .permutations import Permuter, check_permutations

SAMPLED = 1 << 14  # markers, at most, from which the inflation factor is taken unless all are reported
_KEPT = 0.02  # of --alpha: smaller p are kept for the FDR, whether or not they are reported
_NEARLY_PERFECT = 0.99


def check_options(options: ScanOptions) -> None:
    check_permutations(options)
    if options.loco and options.kinship is None:
        raise InputError("--loco needs --kinship, with the folder of `plm kinship --loco`.")


class Wanted(NamedTuple):
    """What a part does of one trait, in one section of the markers."""

    design: Design
    has_scan: bool
    batches: list[range]  # of permutations
    page: Page


@dataclass
class Scan:
    """`stride` and `phase` pick the sampled markers, and the second is this rank's first place among all."""

    options: ScanOptions
    comm: Comm
    stride: int
    phase: int

    def run(self, base: Base, traits: Sequence[Wanted], sweeper: Sweeper) -> Task[list[dict[str, Any]]]:
        """Collective. `base` is of the first trait. Each gets "scan" and "null", as far as they are wanted, on the
        root.
        """
        options, model = self.options, base.model()
        filters = Filters(model.n, base.source.coding.top, options.max_missing, options.min_maf)
        tests = MarkerTests(Gains(sweeper.member(base.design.analysed, filters), model))
        split = model.project(np.array([own.design.values for own in traits]))
        for own, rss, explained in zip(
            traits, split.rest_ss, np.vecdot(split.coordinates, split.coordinates), strict=True
        ):
            if rss <= PERFECT * (rss + explained) or model.df_resid < 2:
                raise InputError(
                    f"The covariates leave nothing of {own.design.trait} for a marker to explain. Use fewer."
                )

        found: list[dict[str, Any]] = [{"scan": own.page.sub("scan").recall()} for own in traits]
        if rows := [row for row, own in enumerate(traits) if own.has_scan and not found[row]["scan"]]:
            entries = yield from self._entries(tests, split.rest[rows])
            for row, entry in zip(rows, entries, strict=True):
                found[row]["scan"] = entry = entry | base.record()
                traits[row].page.sub("scan").keep(entry, 0)
        permuter = Permuter(tests.best, tests.gains.member, model, options.seed, self.comm)
        for own, residual, entry in zip(traits, split.rest, found, strict=True):
            entry["null"] = yield from permuter.scores(residual, own.design.strata, own.batches, own.page)
        return found

    def _entries(self, tests: MarkerTests, residuals: np.ndarray) -> Task[list[dict[str, Any]]]:
        """The FDR rests on p up to --alpha only if a large share of the markers have effects, which the sample shows.
        """
        options, comm = self.options, self.comm
        kept_p = options.alpha if options.loco or self.stride == 1 else options.alpha * _KEPT
        entries = yield from self._collected(tests, residuals, max(options.max_p, kept_p))
        dense = comm.on_root(lambda: [row for row, own in enumerate(entries) if self._is_dense(own)])
        if dense:
            for row, entry in zip(
                dense, (yield from self._collected(tests, residuals[dense], options.alpha)), strict=True
            ):
                entries[row] = entry
        left_out = dict(zip(("left_out", "left_out_keys"), tallied(comm, *tests.left_out()), strict=True))
        return [entry | left_out for entry in entries]

    def _is_dense(self, entry: dict[str, Any]) -> bool:
        """Whether the sample has even half the share of small p that a threshold above those that are kept would need.
        """
        if entry["kept_p"] >= self.options.alpha:
            return False
        p = 10.0 ** -entry["sample"]
        shares = np.arange(1, len(p) + 1) / max(entry["n_sampled"], 1)
        return bool((2 * self.options.alpha * shares >= np.maximum(p, entry["kept_p"])).any())

    def _collected(self, tests: MarkerTests, residuals: np.ndarray, kept_p: float) -> Task[list[dict[str, Any]]]:
        rss, df = np.vecdot(residuals, residuals), tests.gains.model.df_resid - 1
        least = least_f(kept_p, df)
        outcome = tests.hits(residuals, rss * least / (least + df), self.stride, self.phase % self.stride)
        yield
        parts = self.comm.gather([self._rows(tests, *own, least) for own in zip(outcome(), residuals, strict=True)])
        if not parts:
            return [{} for _ in residuals]
        return [self._entry(own, df, kept_p) for own in zip(*parts, strict=True)]

    def _rows(self, tests: MarkerTests, hits: np.ndarray, residual: np.ndarray, least: float) -> dict[str, np.ndarray]:
        """This rank's, and the F of its sampled markers."""
        assert hits.dtype == HIT
        markers, rss, df = tests.gains.markers, float(residual @ residual), tests.gains.model.df_resid - 1
        gains = hits["c"] ** 2 / hits["s"]
        left = rss - gains
        for row in np.flatnonzero(gains > _NEARLY_PERFECT * rss):
            left[row] = max(tests.rss_given(hits["position"][row], residual), PERFECT * rss)
        f, coding = gains / left * df, markers.coding
        is_sampled = (hits["position"] + np.int64(self.phase)) % self.stride == 0
        own, left = hits[is_kept := f >= least], left[is_kept]
        return {
            "index": markers.indices[own["position"]],
            "freq": own["mean"] * (coding.scale / (coding.high - coding.low)),
            "beta": own["c"] / own["s"] / coding.scale,
            "se": np.sqrt(left / df / own["s"]) / coding.scale,
            "F": f[is_kept],
            "sample": f[is_sampled],
        }

    def _entry(self, parts: Sequence[dict[str, np.ndarray]], df: int, kept_p: float) -> dict[str, Any]:
        """Of the sample, the scores that may pass --alpha are kept, the best first; and the middle ones."""
        rows = {name: np.concatenate([own[name] for own in parts]) for name in parts[0]}
        sample, rows["neg_log10_p"] = rows.pop("sample"), f_neg_log10_ps(rows["F"], 1, df)
        sample = np.sort(rows["F"] if kept_p == 1 else sample)[::-1]
        shown = (
            sample if self.options.loco else sample[[(len(sample) - 1) // 2, len(sample) // 2] if len(sample) else []]
        )
        small = f_neg_log10_ps(
            sample[:0] if kept_p >= self.options.alpha else sample[sample >= least_f(self.options.alpha, df)], 1, df
        )
        return {
            "rows": rows,
            "kept_p": kept_p,
            "sample": small,
            "middle": f_neg_log10_ps(shown, 1, df),
            "n_sampled": len(sample),
        }


def fdr_score(scores: np.ndarray, n_tested: int, level: float) -> float | None:
    """Benjamini and Hochberg's threshold: the lowest of these that passes, given all that may."""
    ranked = np.sort(scores[scores >= -math.log10(level)])[::-1]
    passing = ranked[ranked >= -np.log10(level * np.arange(1, len(ranked) + 1) / max(n_tested, 1))]
    return float(passing[-1]) if len(passing) else None
