"""A scan's outcome as tables, and as a summary for the log.

Rows are held as numbers, and named only as they are written.
"""

import bisect
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..errors import count
from ..formats.maps import MarkerMap
from ..log import Log
from ..options import ScanOptions
from ..stats.distributions import f_neg_log10_p, f_neg_log10_ps, inflation_factor, is_inflated, least_f
from ..stats.model import PERFECT
from ..store import Store
from ..tsv import p_text
from ..work.plots import LEADS
from .bases import Base, say_components
from .design import Design
from .left_out import joined_keys, say_counts
from .markers import Chosen
from .permutations import PERMUTATIONS, permutation_table, threshold
from .places import marker_columns
from .plots import Plots, best_of_chromosomes
from .scan import KEPT, SHOWN, n_discoveries

SCAN, THRESHOLDS = "scan.tsv", "thresholds.tsv"
NAMES = SCAN, THRESHOLDS, PERMUTATIONS
_ROWS = {"index": np.int32, **dict.fromkeys(("freq", "beta", "se", "F", "neg_log10_p"), np.float64)}
_KINDS = "bonferroni", "fdr", "permutation"
_COMPONENTS = "vg", "ve", "heritability"
_PIECE_ROWS, _LEADS = 1 << 17, 25


class Outcome:
    """One trait's, from what was found in each section of the markers. A section's name is its chromosome, or empty."""

    def __init__(
        self, design: Design, sections: Mapping[str, dict[str, Any]], chosen: Chosen, options: ScanOptions
    ) -> None:
        self._trait, self._options, scans = design.trait, options, [own["scan"] for own in sections.values()]
        left_out, df = Counter[str](), scans[0]["df"]
        self._df = df
        for own in scans:
            left_out.update(own["left_out"])
        self.left_out_keys = joined_keys([own["left_out_keys"] for own in scans])
        self.record: dict[str, Any] = {"n": len(design.values), "markers_tested": chosen.total - left_out.total()}
        given = "conditioned_on", *_COMPONENTS * (not options.loco)
        self.record |= {key: scans[0][key] for key in given if key in scans[0]}
        if options.loco:
            self.record["loco"] = {
                name: {key: own["scan"][key] for key in _COMPONENTS} for name, own in sections.items()
            }
        middle = np.concatenate([own["middle"] for own in scans])
        self.record["inflation"] = inflation_factor(f_neg_log10_p(np.median(middle), 1, df)) if len(middle) else None
        self.record["inflation_markers"] = sum(own["n_sampled"] for own in scans)
        null = np.max([np.concatenate([[], *own["null"]]) for own in sections.values()], axis=0)
        self._set_thresholds(
            kept := np.sort(np.concatenate([own["kept"] for own in scans])), df, scans[0]["kept_p"], null
        )
        self._outlines = [own["outline"] for own in scans if "outline" in own]
        self._top = kept[np.searchsorted(kept, least_f(KEPT * options.alpha, df)) :]
        self.record |= {"samples_left_out": design.left_out, "markers_left_out": chosen.left_out | dict(left_out)}

        rows = pd.DataFrame({name: np.concatenate([own["rows"][name] for own in scans]) for name in scans[0]["rows"]})
        rows = rows.sort_values("index", ignore_index=True) if len(scans) > 1 else rows
        rows["neg_log10_p"] = f_neg_log10_ps(rows["F"].to_numpy(), 1, df)
        self._rows, self._best = rows, rows.loc[rows["neg_log10_p"].round(7).nlargest(SHOWN).index]
        rows = rows[rows["neg_log10_p"] >= -math.log10(options.max_p)] if options.max_p < 1 else rows
        self.tables = {SCAN: rows, PERMUTATIONS: permutation_table(design.trait, null)}

    def _set_thresholds(self, f: np.ndarray, df: int, kept_p: float, null: np.ndarray) -> None:
        """`f` rises, and has all whose p is at most `kept_p` and --alpha. Beyond that, markers cannot be counted."""
        alpha, n_tested = self._options.alpha, max(self.record["markers_tested"], 1)
        score = partial(f_neg_log10_p, df=1, df_resid=df)
        fdr = score(f[-n]) if (n := n_discoveries(f, df, n_tested, alpha)) else None
        self._cuts = dict(zip(_KINDS, (-math.log10(alpha / n_tested), fdr, threshold(null, alpha)), strict=True))
        if not self.record["markers_tested"]:
            self._cuts = dict.fromkeys(_KINDS)
        for kind, cut in self._cuts.items():
            self.record |= {f"{kind}_p": None if cut is None else 10.0**-cut, f"n_{kind}": None}
            if cut is not None and cut >= -math.log10(min(kept_p, alpha)):
                self.record[f"n_{kind}"] = len(f) - bisect.bisect_left(range(len(f)), cut, key=lambda at: score(f[at]))
        self.record["n_fdr"] = n

    def plotted(self, plots: Plots, base: Base, store: Store, marker_map: MarkerMap | None) -> dict[str, pd.DataFrame]:
        if not self._outlines or not (
            tables := plots.of_tests(self._outlines, self._top, self.record["markers_tested"])
        ):
            return {}
        known, best = self._rows["index"].to_numpy(), best_of_chromosomes(tables)[:_LEADS]
        rows = self._rows.iloc[np.searchsorted(known, best[np.isin(best, known)])]
        rows = rows[(rows["neg_log10_p"] >= -math.log10(self._options.max_p)) | rows["index"].isin(self._best["index"])]
        leads = _named({self._trait: (self.record["n"], rows)}, store, marker_map)
        return tables | {LEADS: leads} | plots.of_markers(base, rows["index"].tolist())

    def report(self, store: Store, marker_map: MarkerMap | None, is_brief: bool, log: Log) -> None:
        record, options, trait = self.record, self._options, self._trait
        analysed = f"{trait}: {count(record['n'], 'sample')} and {count(record['markers_tested'], 'marker')} analysed."
        if (self._best["F"] > 0.5 * self._df / PERFECT).any():
            log.warn(f"A marker fits {trait} perfectly, so its F is only a lower bound.")
        if is_brief:
            log.say(f"{analysed} Bonferroni's threshold is passed by {record['n_bonferroni'] or 0}.")
            return
        log.say(f"\n{analysed}")
        say_counts(record, log)
        say_components({key: record[key] for key in _COMPONENTS if key in record}, log)
        if len(self._best):
            best = _named({trait: (record["n"], self._best)}, store, marker_map)
            log.say()
            log.table(("marker", "chrom", "pos", "freq", "beta", "se", "F", "p"), map(_shown, best.itertuples()))
            log.say()
        within = f" within {options.permute_within}" if options.permute_within else ""
        names = "Bonferroni", "FDR", f"From {options.permutations:,} permutations{within}, the"
        for (kind, cut), name in zip(self._cuts.items(), names, strict=True):
            if cut is not None:
                passed = "" if (n := record[f"n_{kind}"]) is None else f", passed by {count(n, 'marker')}"
                log.say(f"{name} threshold at {options.alpha:g}: p = {p_text(cut, 3)}{passed}.")
            elif kind == "fdr":
                log.say(f"No marker passes an FDR of {options.alpha:g}.")
        if (factor := record["inflation"]) is not None:
            log.say(f"Inflation factor: {factor:.2f}, from {count(record['inflation_markers'], 'marker')}.")


def _shown(row: Any) -> list[object]:
    place = ("NA" if pd.isna(cell) else cell for cell in (row.marker, row.chrom, row.pos))
    return [*place, f"{row.freq:.3f}", f"{row.beta:.4g}", f"{row.se:.3g}", f"{row.F:.5g}", p_text(row.neg_log10_p, 2)]


def warn_of_inflation(records: Mapping[str, dict[str, Any]], is_mixed: bool, log: Log) -> None:
    high = {
        trait: own["inflation"]
        for trait, own in records.items()
        if own["inflation"] and is_inflated(own["inflation"], own["inflation_markers"])
    }
    if high and not is_mixed:
        worst = max(high, key=high.__getitem__)
        others = f", and high for {count(len(high) - 1, 'other trait')}" if len(high) > 1 else ""
        log.warn(
            f"The inflation factor is {high[worst]:.2f} for {worst}{others}, so many hits may be false. If the samples "
            "are related, run `plm kinship` and give its folder with --kinship. Long linkage raises the factor too."
        )


def threshold_table(records: Mapping[str, dict[str, Any]]) -> pd.DataFrame:
    kinds = {"n": "int64", "markers_tested": "int64", "inflation": "float64"}
    for kind in _KINDS:
        kinds |= {f"{kind}_p": "float64", f"n_{kind}": "Int64"}
    columns = {
        name: pd.array([own.get(name) for own in records.values()], kind)
        for name, kind in (kinds | dict.fromkeys(_COMPONENTS, "float64")).items()
    }
    return pd.DataFrame({"trait": pd.array(list(records), "string"), **columns})


def pieces(
    traits: Mapping[str, tuple[int, pd.DataFrame]], store: Store, marker_map: MarkerMap | None
) -> Iterator[pd.DataFrame]:
    """`scan.tsv`, from each trait's number of samples and rows. There is always a first piece."""
    waiting, size = dict[str, tuple[int, pd.DataFrame]](), 0
    for trait, (n, rows) in traits.items():
        for start in range(0, max(len(rows), 1), _PIECE_ROWS):
            if size >= _PIECE_ROWS:
                yield _named(waiting, store, marker_map)
                waiting, size = {}, 0
            waiting[trait] = n, rows[start : start + _PIECE_ROWS]
            size += len(waiting[trait][1])
    yield _named(waiting, store, marker_map)


def _named(traits: Mapping[str, tuple[int, pd.DataFrame]], store: Store, marker_map: MarkerMap | None) -> pd.DataFrame:
    parts: Sequence[pd.DataFrame] = [rows for _, rows in traits.values()]
    rows = {name: np.concatenate([own[name].to_numpy(kind) for own in parts]) for name, kind in _ROWS.items()}
    which, scores = np.repeat(np.arange(len(parts)), list(map(len, parts))), rows.pop("neg_log10_p")
    table = marker_columns(store, marker_map, rows.pop("index"))
    table.insert(0, "trait", pd.array(list(traits), "string").take(which))
    sizes = np.array([n for n, _ in traits.values()], np.int64)[which]
    return table.assign(freq=rows.pop("freq"), n=sizes, **rows, p=10.0**-scores, neg_log10_p=scores)
