"""The single-marker test, for several traits that have the same samples and model.

A calibrated p is held as the F whose nominal p it is. That `F_of_p` orders and counts the markers, so only the
few p that are reported or changed are ever computed.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, NotRequired, TypedDict, cast

import numpy as np

from ..comm import Comm
from ..engine.gains import TIE
from ..engine.stretches import Named, in_stretches, rising_order
from ..engine.teams import Task
from ..models.base import OUTLINED_P
from ..models.scan_tests import ScanTests, TestedSlice
from ..stats.distributions import f_neg_log10_p, least_f
from ..threads import map_in_order
from .outline import WINDOWS, Outline, Spacing, WindowBests, joined_outline

N_BEST = 10  # markers that are reported whatever their p
SMALL_P = 0.02  # with many traits, p are first kept only up to this share of alpha
_MANY_TRAITS = 5
_SORTED_AT_ONCE = 16  # traits, by one thread


class ReportedMarkers(TypedDict):
    """The markers to report, in file order."""

    index: np.ndarray
    freq: np.ndarray
    beta: np.ndarray
    se: np.ndarray
    F: np.ndarray
    F_of_p: NotRequired[np.ndarray]  # if the model is calibrated
    exact: NotRequired[np.ndarray]  # a flag for each, if some tests are only estimates
    more: NotRequired[dict[str, np.ndarray]]  # as in `TestedSlice`


class TraitTests(TypedDict):
    """One trait's tests of some markers. Checkpoints store these fields."""

    rows: ReportedMarkers
    df: float  # that a marker leaves; infinite for a status
    kept: np.ndarray  # every `F_of_p` whose p is at most `kept_p` and alpha, for the thresholds
    changed: NotRequired[np.ndarray]  # 2 x markers: the F and the `F_of_p` of those with a small p that is not nominal
    kept_p: float
    is_dense: bool  # whether so many markers have effects that the FDR needs more p than were kept
    n_sampled: int  # evenly spaced markers, for the inflation factor
    middle: np.ndarray  # of their sorted F, enough to give the median
    outline: NotRequired[Outline]


class _OfRank(NamedTuple):
    rows: ReportedMarkers
    kept: np.ndarray
    changed: np.ndarray
    sample: np.ndarray
    bests: WindowBests | None


@dataclass
class MarkerScan:
    """Of the markers that `tests` has on each rank. They may be one section of several, such as a chromosome."""

    tests: ScanTests
    comm: Comm
    spacing: Spacing
    alpha: float
    max_p: float  # of the markers to report
    is_one_of_several: bool

    def run(self, residuals: np.ndarray, is_outlined: np.ndarray) -> Task[list[TraitTests]]:
        """Collective. On the root, the tests of each residual (traits x samples); on other ranks, none.

        The FDR needs every p up to alpha only where many markers have effects. So many traits first keep just their
        small p, and those whose sample shows that they need more get a second pass.
        """
        keeps_only_small_p = len(residuals) >= _MANY_TRAITS and self.spacing.stride > 1 and not self.is_one_of_several
        kept_p = max(self.max_p, self.alpha * SMALL_P if keeps_only_small_p else self.alpha)
        found = yield from self._pass(residuals, is_outlined, kept_p)
        dense = self.comm.on_root(lambda: [row for row, trait in enumerate(found) if trait["is_dense"]])
        if dense:
            again = yield from self._pass(residuals[dense], is_outlined[dense], self.alpha)
            for row, trait in zip(dense, again, strict=False):
                found[row] = trait
        return found

    def _pass(self, residuals: np.ndarray, is_outlined: np.ndarray, kept_p: float) -> Task[list[TraitTests]]:
        df = self.tests.df
        stride = self.spacing.stride
        kept_f = least_f(kept_p, df)
        outlined_f = least_f(OUTLINED_P, df) if self.spacing.n_markers > 2 * WINDOWS else 0
        wanted_f = np.where(is_outlined, min(kept_f, outlined_f), kept_f)
        answer = self.tests.tested(residuals, wanted_f, is_outlined, -self.spacing.first % stride, stride)
        yield
        each_trait = zip(answer(), is_outlined, strict=True)
        by_rank = self.comm.gather([self._of_rank(*trait, kept_f) for trait in each_trait])
        by_trait = list(zip(*by_rank, strict=True))
        groups = (by_trait[first : first + _SORTED_AT_ONCE] for first in range(0, len(by_trait), _SORTED_AT_ONCE))
        samples = map_in_order(_sorted_samples, groups, self.tests.member.markers.backend.threads)
        with_samples = zip(by_trait, itertools.chain.from_iterable(samples), strict=True)
        return [self._joined(of_ranks, sample, kept_p) for of_ranks, sample in with_samples]

    def _of_rank(self, found: TestedSlice, is_outlined: bool, kept_f: float) -> _OfRank:
        markers = self.tests.member.markers
        f = found.f
        f_of_p = found.f_of_p
        kept = f_of_p[f_of_p >= kept_f]
        changed = np.flatnonzero(f_of_p != f)
        changed = changed[np.maximum(f[changed], f_of_p[changed]) >= kept_f]

        reported = self._to_report(f_of_p, kept)
        order = rising_order(found.positions[reported], len(markers))
        coding = markers.coding
        columns = {"beta": found.beta, "se": found.se, "F": f}
        if self.tests.is_calibrated:
            columns["F_of_p"] = f_of_p
        if found.exact is not None:
            columns["exact"] = found.exact

        def taken(arrays: Named, part: slice) -> Named:
            places = reported[order[part]]
            return {name: array[places] for name, array in arrays.items()}

        def reported_rows(part: slice) -> Named:
            some = taken({"position": found.positions, "mean": found.means} | columns, part)
            freq = some.pop("mean") * (coding.scale / (coding.high - coding.low))
            return {"index": markers.indices[some.pop("position")], "freq": freq} | some

        rows = cast(ReportedMarkers, in_stretches(markers.backend, reported_rows, len(order)))
        if found.more:
            rows["more"] = in_stretches(markers.backend, partial(taken, found.more), len(order))
        sample = f_of_p if kept_f == 0 else found.sample
        bests = self.spacing.bests(found.positions, f_of_p, markers.indices) if is_outlined else None
        return _OfRank(rows, kept, np.array([f[changed], f_of_p[changed]]), sample, bests)

    def _to_report(self, f: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """The places of the F that pass `max_p` or, if those are few, of the best."""
        least = least_f(self.max_p, self.tests.df)
        if np.count_nonzero(kept >= least) < N_BEST:
            least = np.sort(kept)[-N_BEST:].min(initial=np.inf) * (1 - TIE)
        return np.flatnonzero(f >= least)

    def _joined(self, of_ranks: Sequence[_OfRank], sample: np.ndarray, kept_p: float) -> TraitTests:
        df = self.tests.df
        least_kept = least_f(self.alpha, df)
        n = len(sample)
        # It is dense if it has even half the share of small p that a threshold beyond `kept_p` would need.
        level = 2 * self.alpha
        is_dense = kept_p < self.alpha and level * n_discoveries(sample, df, n, level) >= kept_p * max(n, 1)
        trait = TraitTests(
            rows=joined_rows([rank.rows for rank in of_ranks]),
            df=df,
            kept=np.concatenate([rank.kept[rank.kept >= least_kept] for rank in of_ranks]),
            kept_p=kept_p,
            is_dense=is_dense,
            n_sampled=n,
            middle=sample if self.is_one_of_several else sample[(n - 1) // 2 : n // 2 + 1].copy(),
        )
        if self.tests.is_calibrated:
            trait["changed"] = np.hstack([rank.changed for rank in of_ranks])
        if bests := [rank.bests for rank in of_ranks if rank.bests]:
            trait["outline"] = joined_outline(bests, sample, df)
        return trait


def _sorted_samples(traits: Sequence[Sequence[_OfRank]]) -> list[np.ndarray]:
    """For each trait, the F of all the ranks' sampled markers, rising."""
    samples = [np.concatenate([rank.sample for rank in of_ranks]) for of_ranks in traits]
    for sample in samples:
        sample.sort()
    return samples


def joined_rows(parts: Sequence[ReportedMarkers]) -> ReportedMarkers:
    if len(parts) == 1:
        return parts[0].copy()
    rows = ReportedMarkers(
        index=np.concatenate([part["index"] for part in parts]),
        freq=np.concatenate([part["freq"] for part in parts]),
        beta=np.concatenate([part["beta"] for part in parts]),
        se=np.concatenate([part["se"] for part in parts]),
        F=np.concatenate([part["F"] for part in parts]),
    )
    if any("F_of_p" in part for part in parts):
        rows["F_of_p"] = np.concatenate([part.get("F_of_p", part["F"]) for part in parts])
    if any("exact" in part for part in parts):
        rows["exact"] = np.concatenate([exact_flags(part) for part in parts])
    if "more" in parts[0]:
        rows["more"] = {name: np.concatenate([part["more"][name] for part in parts]) for name in parts[0]["more"]}
    return rows


def exact_flags(rows: Mapping[str, Any]) -> np.ndarray:
    return rows["exact"] if "exact" in rows else np.ones(len(rows["index"]), bool)


def n_discoveries(f: np.ndarray, df_resid: float, n_tested: int, level: float) -> int:
    """Benjamini and Hochberg's largest n for which the n-th smallest p is at most level x n / n_tested.

    `f` rises, and has every F that may pass. Only a few of their p are computed.
    """
    n = len(f)
    while n:
        limit = level * n / n_tested
        if f_neg_log10_p(f[-n], 1, df_resid) >= -math.log10(limit):
            break
        n_within_limit = len(f) - int(np.searchsorted(f, least_f(limit, df_resid)))
        n = min(n - 1, n_within_limit)
    return n
