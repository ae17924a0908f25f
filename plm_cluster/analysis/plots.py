"""The tables that a report draws from. The root makes them, and their size does not grow with the markers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
import pandas as pd

from ..engine.reader import read_codes
from ..formats.maps import MarkerMap
from ..options import MarkerOptions
from ..stats.distributions import f_neg_log10_ps
from ..store import Store
from ..work.plots import MANHATTAN, MEANS, MOST_TRAITS, QQ
from .bases import Base
from .outline import Outline
from .places import page_places

_MARKERS, _MOST_FAMILIES = 6, 100  # whose genotypes' means are kept
# Pages of the map that are read: for the chromosomes' ends; for an outline, evenly spread; and for its highest points.
_GENOME_PAGES, _SPREAD_PAGES, _PEAK_PAGES = 128, 512, 256


class Plots:
    """Its `traits` are those that get any."""

    def __init__(
        self, store: Store, marker_map: MarkerMap | None, options: MarkerOptions, traits: Sequence[str]
    ) -> None:
        self.traits, self._store, self._chosen = set(traits[:MOST_TRAITS] if options.out else ()), store, options.chrom
        self._page = lru_cache(_SPREAD_PAGES + _PEAK_PAGES)(partial(page_places, store, marker_map))

    def genome(self) -> pd.DataFrame:
        """Each chromosome's first and last index and position. In a large store they may fall a little short."""
        store = self._store
        pages = np.unique(np.linspace(0, store.n_pages - 1, _GENOME_PAGES).round().astype(int))
        indices = (pages[:, None] * store.page_markers + np.arange(store.page_markers)).ravel()
        seen = self._located(indices[indices < store.n_markers])
        seen = seen[seen["chrom"].isin(self._chosen)] if self._chosen else seen
        groups = seen.groupby([seen["chrom"], seen["pos"] > 0], observed=True)[["index", "pos"]]
        return pd.concat([groups.min(), groups.max()]).droplevel(1).reset_index().astype({"chrom": "string"})

    def of_tests(self, outlines: Sequence[Outline], top: np.ndarray, n_tested: int) -> dict[str, pd.DataFrame]:
        """`top` has the highest values of all the tests, in rising order, if those are known."""
        indices, best, sample = (
            np.concatenate([own[name] for own in outlines]) for name in ("index", "best", "sample")
        )
        if not len(sample) or not len(best):
            return {}

        def scores(values: np.ndarray) -> np.ndarray:
            df = outlines[0]["df"]
            return (f_neg_log10_ps(values.astype(float), 1, df) if df else values).round(3).astype(np.float32)

        rows = self._affordable(indices, best)
        points = self._located(indices[rows]).astype({"chrom": "string"}).assign(neg_log10_p=scores(best[rows]))
        n = n_tested if len(top) else len(sample)
        ranks = np.unique(np.rint(np.append(np.geomspace(1, n, 500), np.linspace(1, n, 100))).astype(np.int64))
        values = np.sort(sample).take(-ranks * len(sample) // n)
        values[ranks <= len(top)] = top.take(-ranks[ranks <= len(top)])
        return {
            MANHATTAN: points,
            QQ: pd.DataFrame({"rank": ranks, "neg_log10_p": scores(np.minimum.accumulate(values))}),
        }

    def of_markers(self, base: Base, indices: Sequence[int]) -> dict[str, pd.DataFrame]:
        """The trait's mean for each genotype of the first few, given the base's terms by least squares: in all the
        samples, whose family is "", and in each level of the first factor. A dosage is rounded.
        """
        if not len(indices):
            return {}
        coding, design, model = self._store.coding, base.design, replace(base, mixing=None).model()
        levels, codes = next(iter(design.factors.values()), ([""], model.groups))
        families = ["", np.array(levels, object)[codes]] if 1 < len(levels) <= _MOST_FAMILIES else [""]
        step, parts = min(1, (coding.high - coding.low) / 2), []
        for index in indices[:_MARKERS]:
            calls = read_codes(self._store, np.array([index]))[:, design.samples]
            split, dosages = model.project(coding.impute(calls)), coding.decode(calls)[0]
            # The other terms are fitted beside the marker, or they would take some of its effect.
            beta = 0 if split.aliased[0] else split.rest[0] @ model.residual / split.rest_ss[0]
            values = design.values.mean() + model.residual + beta * (dosages - split.mean[0] - split.rest[0])
            dosages = coding.low + step * np.rint((dosages - coding.low) / step)
            for family in families:
                table = pd.DataFrame({"index": index + 1, "family": family, "dosage": dosages, "value": values})
                parts.append(table.groupby(["index", "family", "dosage"])["value"].agg(n="size", mean="mean", sd="std"))
        return {MEANS: pd.concat(parts).reset_index().astype({"family": "string"})}

    def _affordable(self, indices: np.ndarray, best: np.ndarray) -> np.ndarray:
        """In file order, the rows on the pages of the highest, and of the best in each stretch of pages."""
        pages, order = indices // self._store.page_markers, np.argsort(-best, kind="stable")
        stretches = (pages - pages.min()) // -(-(int(np.ptp(pages)) + 1) // _SPREAD_PAGES)
        leaders = order[np.unique(stretches[order], return_index=True)[1]]
        rows = np.flatnonzero(np.isin(pages, [*pages[leaders], *pd.unique(pages[order])[:_PEAK_PAGES]]))
        return rows[np.argsort(indices[rows])]

    def _located(self, indices: np.ndarray) -> pd.DataFrame:
        """Of rising indices. No chromosome is "", and no position -1."""
        size, numbers, chroms, positions = self._store.page_markers, dict[str, int](), [], []
        for own in np.split(indices, np.flatnonzero(np.diff(indices // size)) + 1):
            codes, names, pos = self._page(int(own[0]) // size)
            chroms.append(np.array([numbers.setdefault(name, len(numbers)) for name in names])[codes[own % size]])
            positions.append(pos[own % size])
        chrom = pd.Categorical.from_codes(np.concatenate(chroms), list(numbers))
        return pd.DataFrame({"index": (indices + 1).astype(np.int32), "chrom": chrom, "pos": np.concatenate(positions)})


def best_of_chromosomes(tables: Mapping[str, pd.DataFrame]) -> np.ndarray:
    """The indices, from 0, best first."""
    points = tables[MANHATTAN].sort_values("neg_log10_p", ascending=False, kind="stable")
    return points[~points["chrom"].duplicated() | (points["chrom"] == "")]["index"].to_numpy() - 1
