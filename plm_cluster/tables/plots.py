"""The tables that a report draws from. The root makes them, and their size does not grow with the markers."""

import itertools
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial

import numpy as np
import pandas as pd

from ..engine.reader import read_codes
from ..methods.outline import Outline
from ..models.base import TraitModel
from ..run.plot_data import MANHATTAN, MEANS, MOST_TRAITS, PLOTS, QQ, Tables, write_plots
from ..stats.distributions import f_neg_log10_ps
from ..stats.least_squares import LinearFit
from ..study.places import page_places
from ..study.study import Study
from ..study.traits import Traits
from ..threads import map_in_order
from .labels import TEXT

_MOST_MARKERS = 6  # whose genotypes' means are kept
_MOST_FAMILIES = 100
_SCORES_FOR_A_THREAD = 4096
# The pages of the map that are read, at most.
_GENOME_PAGES = 128  # for the chromosomes' ends
_SPREAD_PAGES = 512  # for an outline, evenly spread
_PEAK_PAGES = 256  # for an outline's highest points


class PlotData:
    """Only its `traits` get any: the first few, and only if the run has a folder."""

    def __init__(self, study: Study[Traits]) -> None:
        self._job = study.job
        self._store = study.store
        self.traits = set(study.samples.names[:MOST_TRAITS] if study.job.out else ())
        self._page = lru_cache(_SPREAD_PAGES + _PEAK_PAGES)(partial(page_places, study.store, study.map))

    def write(self, of_traits: Mapping[str, Tables]) -> None:
        """Collective. Of the traits' tables, those for figures go in the folder."""
        if self._job.out:
            path = self._job.stage(PLOTS)
            if self._job.comm.is_root:
                write_plots(path, self._genome(), of_traits, self._job.threads)

    def of_tests(self, outlines: Sequence[Outline], highest: np.ndarray, n_tested: int) -> dict[str, pd.DataFrame]:
        """The points of a Manhattan and a QQ plot. `highest` has the largest of all the values, rising, if known."""
        indices = np.concatenate([outline["index"] for outline in outlines])
        best = np.concatenate([outline["best"] for outline in outlines])
        sample = np.concatenate([outline["sample"] for outline in outlines])
        if not len(sample) or not len(best):
            return {}

        def as_scores(values: np.ndarray) -> np.ndarray:
            df = outlines[0]["df"]
            scores = scores_of(values.astype(float), df, self._job.threads) if df else values
            return scores.round(3).astype(np.float32)

        rows = self._affordable(indices, best)
        points = self._located(indices[rows]).astype({"chrom": TEXT}).assign(neg_log10_p=as_scores(best[rows]))
        # A quantile is exact where it is among the highest, and otherwise comes from the sample.
        n = n_tested if len(highest) else len(sample)
        ranks = np.unique(np.rint(np.append(np.geomspace(1, n, 500), np.linspace(1, n, 100))).astype(np.int64))
        quantiles = np.sort(sample).take(-ranks * len(sample) // n)
        is_exact = ranks <= len(highest)
        quantiles[is_exact] = highest.take(-ranks[is_exact])
        qq = pd.DataFrame({"rank": ranks, "neg_log10_p": as_scores(np.minimum.accumulate(quantiles))})
        return {MANHATTAN: points, QQ: qq}

    def of_markers(self, model: TraitModel, indices: Sequence[int]) -> dict[str, pd.DataFrame]:
        """The trait's mean for each genotype of the first few markers, given the model's other terms.

        That is in all the samples, whose family is "", and in each level of the first factor. The terms are fitted by
        least squares, so that the residuals are on the trait's scale.
        """
        if not len(indices):
            return {}
        fit = model.ordinary_fit()
        names = [""]
        groupings = [np.zeros(fit.n, np.intp)]  # each gives every sample's place among the names
        first_factor = next(iter(model.design.factors.values()), None)
        if first_factor and 1 < len(first_factor.levels) <= _MOST_FAMILIES:
            levels, level_places = np.unique(np.array(first_factor.levels, object), return_inverse=True)
            names += levels.tolist()
            groupings.append(1 + level_places[first_factor.codes])
        shown = np.array(indices[:_MOST_MARKERS], np.int64)
        adjusted = [self._adjusted(model, fit, index) for index in shown.tolist()]
        # These four have an entry for each marker, grouping and sample, in that order.
        dosages = np.concatenate([np.tile(of_marker, len(groupings)) for of_marker, _ in adjusted])
        values = np.concatenate([np.tile(of_marker, len(groupings)) for _, of_marker in adjusted])
        marker_places = np.repeat(np.arange(len(shown)), len(groupings) * fit.n)
        family_places = np.tile(np.concatenate(groupings), len(shown))
        groups = pd.Series(values).groupby([marker_places, family_places, dosages])
        means = groups.agg(n="size", mean="mean", sd="std").reset_index(names=["index", "family", "dosage"])
        means["index"] = shown[means["index"]] + 1
        means["family"] = pd.array(names, TEXT).take(means["family"])
        return {MEANS: means}

    def _adjusted(self, model: TraitModel, fit: LinearFit, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Each sample's dosage, rounded to a genotype, and its trait without the effects of the other terms."""
        coding = self._store.coding
        codes = read_codes(self._store, np.array([index]))[:, model.design.samples]
        marker = fit.project(coding.impute(codes))
        dosages = coding.decode(codes)[0]
        # The other terms are fitted beside the marker, or they would take some of its effect.
        beta = 0 if marker.aliased[0] else marker.rest[0] @ fit.residual / marker.rest_ss[0]
        explained_by_others = dosages - marker.mean[0] - marker.rest[0]
        values = model.design.values.mean() + fit.residual + beta * explained_by_others
        step = min(1, (coding.high - coding.low) / 2)
        return coding.low + step * np.rint((dosages - coding.low) / step), values

    def _genome(self) -> pd.DataFrame:
        """Each chromosome's first and last index and position. In a large store they may fall a little short."""
        store = self._store
        pages = np.unique(np.linspace(0, store.n_pages - 1, _GENOME_PAGES).round().astype(int))
        seen = self._located(np.concatenate([self._outermost(page) for page in pages.tolist()]))
        if chromosomes := self._job.options.chrom:
            seen = seen[seen["chrom"].isin(chromosomes)]
        groups = seen.groupby([seen["chrom"], seen["pos"] > 0], observed=True)[["index", "pos"]]
        return pd.concat([groups.min(), groups.max()]).droplevel(1).reset_index().astype({"chrom": TEXT})

    def _outermost(self, number: int) -> np.ndarray:
        """The indices of the markers that come first and last on a page, in each of the groups of `_genome`."""
        page = self._page(number)
        groups = 2 * page.chrom.astype(int) + (page.pos > 0)
        rows = set()
        for group in np.flatnonzero(np.bincount(groups)):
            members = np.flatnonzero(groups == group)
            positions = page.pos[members]
            rows.update(members.take([0, -1, int(positions.argmin()), int(positions.argmax())]).tolist())
        return number * self._store.page_markers + np.array(sorted(rows))

    def _affordable(self, indices: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The rows, in file order, that lie on the pages of the highest values or of the best in each stretch."""
        if self._store.n_pages <= _PEAK_PAGES:
            return np.argsort(indices)
        pages = indices // self._store.page_markers
        best_first = np.argsort(-values, kind="stable")
        pages_in_stretch = -(-(int(np.ptp(pages)) + 1) // _SPREAD_PAGES)
        stretches = (pages - pages.min()) // pages_in_stretch
        best_of_stretches = best_first[np.unique(stretches[best_first], return_index=True)[1]]
        peak_pages = pd.unique(pages[best_first])[:_PEAK_PAGES]
        rows = np.flatnonzero(np.isin(pages, [*pages[best_of_stretches], *peak_pages]))
        return rows[np.argsort(indices[rows])]

    def _located(self, indices: np.ndarray) -> pd.DataFrame:
        """The places of markers with rising indices. No chromosome is "", and no position is -1."""
        size = self._store.page_markers
        numbers: dict[str, int] = {}
        chromosomes = []
        positions = []
        pages, rows = np.divmod(indices, size)
        edges = np.flatnonzero(np.diff(pages, prepend=-1, append=-1)).tolist()
        for start, stop in itertools.pairwise(edges):
            page = self._page(int(pages[start]))
            of_names = np.array([numbers.setdefault(name, len(numbers)) for name in page.names])
            chromosomes.append(of_names[page.chrom[rows[start:stop]]])
            positions.append(page.pos[rows[start:stop]])
        chrom = pd.Categorical.from_codes(np.concatenate(chromosomes), list(numbers))
        return pd.DataFrame({"index": (indices + 1).astype(np.int32), "chrom": chrom, "pos": np.concatenate(positions)})


def scores_of(f: np.ndarray, df_resid: float, threads: int) -> np.ndarray:
    """The -log10 p of single markers, from their F."""
    scores = partial(f_neg_log10_ps, df=1, df_resid=df_resid)
    n_pieces = min(threads, len(f) // _SCORES_FOR_A_THREAD)
    if n_pieces < 2:
        return scores(f)
    return np.concatenate(list(map_in_order(scores, np.array_split(f, n_pieces), n_pieces)))


def best_of_chromosomes(tables: Mapping[str, pd.DataFrame]) -> np.ndarray:
    """The indices, from 0 and best first, of each chromosome's highest point, and of all points on no chromosome."""
    points = tables[MANHATTAN]
    scores = points["neg_log10_p"].to_numpy()
    codes, names = pd.factorize(np.asarray(points["chrom"]))
    is_best = (names == "")[codes]
    is_best[pd.Series(scores).groupby(codes).idxmax()] = True
    rows = np.flatnonzero(is_best)
    return points["index"].to_numpy()[rows[np.argsort(-scores[rows], kind="stable")]] - 1
