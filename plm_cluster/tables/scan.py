"""One trait's result of `scan`: its rows, its record, and its summary in the log."""

import bisect
import math
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import count
from ..log import Log
from ..methods.left_out import Tally, joined_keys
from ..methods.loci.grouping import best_first
from ..methods.permutations import threshold
from ..methods.scan import N_BEST, SMALL_P, TraitTests, joined_rows, n_discoveries
from ..models.base import ModelRecord, TraitModel
from ..options import ScanOptions
from ..run.plot_data import LEADS
from ..run.saved import PlainTable
from ..stats.distributions import f_neg_log10_p, inflation_factor, least_f
from ..stats.least_squares import PERFECT
from ..stats.marker_terms import SLOPE
from ..study.study import Study
from ..study.traits import Traits
from ..tsv import p_text
from .left_out import say_counts
from .model import VARIANCE_COLUMNS, say_variances
from .peaks import leads_among
from .permutations import PERMUTATIONS, permutation_table
from .plots import PlotData, best_of_chromosomes, scores_of
from .scan_rows import EXACT, NOMINAL, SCAN, Rows, TraitRows, scan_frame, taken
from .terms import say_terms
from .thresholds import THRESHOLD_KINDS

_MOST_LEADS = 25
_SHOWN_NUMBERS = {
    "freq": ".3f",
    "beta": ".4g",
    "se": ".3g",
    "beta_dominance": ".4g",
    "se_dominance": ".3g",
    "F": ".5g",
    "df": "d",
}
_NO_PERMUTATIONS = permutation_table("", ())


class ScanEntry(TraitTests, Tally, ModelRecord):
    """All that a checkpoint keeps of one trait's scan of one section of the markers."""


class SectionFindings(NamedTuple):
    """What was found for one trait in a section of the markers: a chromosome with --loco, or else all of them."""

    scan: ScanEntry
    null_scores: np.ndarray  # the best -log10 p of each permutation


class ScanTables:
    """One trait's tables and record, from its sections by their chromosomes."""

    def __init__(self, study: Study[Traits], model: TraitModel, sections: Mapping[str, SectionFindings]) -> None:
        self._study = study
        self._options: ScanOptions = study.job.options
        self._model = model
        self._trait = model.design.trait
        self._scans = [section.scan for section in sections.values()]
        self._df = self._scans[0]["df"]
        self._kept = np.sort(np.concatenate([scan["kept"] for scan in self._scans]))
        self._null_scores = np.max([section.null_scores for section in sections.values()], axis=0)
        self.left_out_keys = joined_keys([scan["left_out_keys"] for scan in self._scans])

        left_out: Counter[str] = Counter()
        for scan in self._scans:
            left_out.update(scan["left_out"])
        self._n_tested = study.chosen.total - left_out.total()
        self._n_discoveries = n_discoveries(self._kept, self._df, max(self._n_tested, 1), self._options.alpha)
        self._thresholds = self._find_thresholds()
        self._least_hit = self._thresholds["permutation"] or self._thresholds["bonferroni"] or math.inf  # as -log10 p
        self.record: dict[str, Any] = {
            "n": model.design.n_samples,
            "markers_tested": self._n_tested,
            **self._model_record(sections),
            **self._inflation_record(),
            **self._threshold_record(),
            "samples_left_out": model.design.left_out,
            "markers_left_out": study.chosen.left_out | dict(left_out),
        }

        self._rows = self._with_scores(joined_rows([scan["rows"] for scan in self._scans]))
        if len(self._scans) > 1:
            self._rows = taken(self._rows, np.argsort(self._rows["index"]))
        self._best = taken(self._rows, _best_rows(self._rows["neg_log10_p"]))
        self._shown_leads = np.empty(0, np.int64)  # the indices of the markers in the log's table, once it is shown

    def frames(self, plots: PlotData) -> dict[str, pd.DataFrame]:
        rows = self._rows if self._options.max_p >= 1 else taken(self._rows, self._pass_max_p(self._rows))
        permutations = _NO_PERMUTATIONS
        if len(self._null_scores):
            permutations = permutation_table(self._trait, self._null_scores)
        return {SCAN: PlainTable(rows), PERMUTATIONS: permutations, **self._plotted(plots)}

    def report(self, is_brief: bool, log: Log) -> None:
        record = self.record
        trait = self._trait
        analysed = f"{trait}: {count(record['n'], 'sample')} and {count(self._n_tested, 'marker')} analysed."
        if (self._best["F"] > 0.5 * self._df / PERFECT).any():
            log.warn(f"A marker fits {trait} perfectly, so its F is only a lower bound.")
        if is_brief:
            log.say(f"{analysed} Bonferroni's threshold is passed by {record['n_bonferroni'] or 0}.")
            return
        log.say(f"\n{analysed}")
        say_counts(record, log)
        say_terms(self._options, self._model, record, log)
        say_variances({key: record[key] for key in VARIANCE_COLUMNS if key in record}, log)
        if EXACT in self._rows:
            log.say(f"Some tests with a large p are estimates, and have 0 in the column {EXACT}.")
        if len(self._best["F"]):
            self._show_loci(log)
        self._say_thresholds(log)
        if record.get("n_bonferroni_nominal", record["n_bonferroni"]) != record["n_bonferroni"]:
            log.say(
                f"These p are calibrated. By the nominal p, which --plain uses, "
                f"{count(record['n_bonferroni_nominal'], 'marker')} would pass Bonferroni's threshold."
            )
        if record["inflation"] is not None:
            log.say(
                f"Inflation factor: {record['inflation']:.2f}, from {count(record['inflation_markers'], 'marker')}."
            )

    def hits(self, at_least: int) -> list[int]:
        """The indices of the markers that pass the threshold, the best first, and of more if those are too few."""
        scores = self._rows["neg_log10_p"]
        passing = np.flatnonzero(scores >= self._least_hit)
        if len(passing) < at_least:
            return self._best["index"][:at_least].tolist()
        return self._rows["index"][passing[np.argsort(-scores[passing].round(7), kind="stable")]].tolist()

    def _show_loci(self, log: Log) -> None:
        """With no hit, the best few markers stand in."""
        scores = self._rows["neg_log10_p"]
        hits = np.flatnonzero(scores >= self._least_hit)
        rows = taken(self._rows, hits if len(hits) else np.sort(_best_rows(scores)))
        leads = leads_among(self._study, self._model, rows["index"], rows["neg_log10_p"], N_BEST)
        self._shown_leads = rows["index"][leads]
        if len(hits):
            which = "each locus" if len(leads) < N_BEST else f"each of the first {N_BEST} loci"
            if self._least_hit < -math.log10(self._options.max_p):
                which += " that passes --max-p"
            log.say(f"\nThe best marker of {which}. `plm loci` refines the loci, and gives their intervals and genes.")
        else:
            log.say("\nThe highest peaks, none of which passes the threshold.")
        log.say()
        _show_rows(self._named(taken(rows, leads)), log)
        log.say()

    def _with_scores(self, reported: Mapping[str, Any]) -> Rows:
        threads = self._study.job.threads
        rows = {**reported, "neg_log10_p": scores_of(reported["F"], self._df, threads)}
        if "F_of_p" in rows:
            f_of_p = rows.pop("F_of_p")
            changed = np.flatnonzero(f_of_p != rows["F"])
            rows[NOMINAL] = rows["neg_log10_p"].copy()
            rows["neg_log10_p"][changed] = scores_of(f_of_p[changed], self._df, threads)
        more = rows.pop("more", {})
        return rows | more

    def _score(self, f: float) -> float:
        return f_neg_log10_p(f, 1, self._df)

    def _find_thresholds(self) -> dict[str, float | None]:
        """Each kind's least -log10 p, if there is one."""
        if not self._n_tested:
            return dict.fromkeys(THRESHOLD_KINDS)
        alpha = self._options.alpha
        return {
            "bonferroni": -math.log10(alpha / self._n_tested),
            "fdr": self._score(self._kept[-self._n_discoveries]) if self._n_discoveries else None,
            "permutation": threshold(self._null_scores, alpha),
        }

    def _threshold_record(self) -> dict[str, Any]:
        """The markers that pass a threshold can be counted only if all of them were kept."""
        least_kept = -math.log10(min(self._scans[0]["kept_p"], self._options.alpha))
        record: dict[str, Any] = {}
        for kind, score in self._thresholds.items():
            record[f"{kind}_p"] = None if score is None else 10.0**-score
            record[f"n_{kind}"] = None
            if score is not None and score >= least_kept:
                record[f"n_{kind}"] = len(self._kept) - bisect.bisect_left(self._kept, score, key=self._score)
        if "changed" in self._scans[0] and (score := self._thresholds["bonferroni"]) is not None:
            changed = np.sort(np.hstack([scan["changed"] for scan in self._scans]))
            n_failing = [bisect.bisect_left(f, score, key=self._score) for f in changed]
            record["n_bonferroni_nominal"] = (record["n_bonferroni"] or 0) + n_failing[1] - n_failing[0]
        return record | {"n_fdr": self._n_discoveries}

    def _model_record(self, sections: Mapping[str, SectionFindings]) -> dict[str, Any]:
        """With --loco, each chromosome has estimates of its own."""

        def estimates(scan: Mapping[str, Any]) -> dict[str, Any]:
            return {key: scan[key] for key in ModelRecord.__annotations__ if key in scan and key != "conditioned_on"}

        first = self._scans[0]
        record: dict[str, Any] = {"conditioned_on": first["conditioned_on"]} if "conditioned_on" in first else {}
        if self._options.loco:
            return record | {"loco": {name: estimates(section.scan) for name, section in sections.items()}}
        return record | estimates(first)

    def _inflation_record(self) -> dict[str, Any]:
        middle = np.sort(np.concatenate([scan["middle"] for scan in self._scans]))
        inflation = None
        if n := len(middle):
            median = (middle[(n - 1) // 2] + middle[n // 2]) / 2  # np.median takes longer, for each trait
            inflation = inflation_factor(self._score(median))
        return {
            "inflation": inflation,
            "inflation_markers": sum(scan["n_sampled"] for scan in self._scans),
        }

    def _pass_max_p(self, rows: Rows) -> np.ndarray:
        return rows["neg_log10_p"] >= -math.log10(self._options.max_p)

    def _plotted(self, plots: PlotData) -> dict[str, pd.DataFrame]:
        """The tables for figures. The leads are those of the log, and the best reported marker of each chromosome."""
        outlines = [scan["outline"] for scan in self._scans if "outline" in scan]
        if not outlines:
            return {}
        highest = self._kept[np.searchsorted(self._kept, least_f(SMALL_P * self._options.alpha, self._df)) :]
        tables = plots.of_tests(outlines, highest, self._n_tested)
        if not tables:
            return {}
        reported = self._rows["index"]
        peaks = np.union1d(best_of_chromosomes(tables)[:_MOST_LEADS], self._shown_leads)
        places = np.searchsorted(reported, peaks[np.isin(peaks, reported)])
        leads = taken(self._rows, places[best_first(self._rows["neg_log10_p"][places])][:_MOST_LEADS])
        leads = taken(leads, self._pass_max_p(leads) | np.isin(leads["index"], self._best["index"]))
        slopes = {name: column for name, column in leads.items() if name.startswith(SLOPE)}
        tables[LEADS] = self._named(leads).assign(**slopes)
        return tables | plots.of_markers(self._model, leads["index"].tolist())

    def _named(self, rows: Rows) -> pd.DataFrame:
        return scan_frame(self._study, {self._trait: TraitRows(self.record["n"], rows)})

    def _say_thresholds(self, log: Log) -> None:
        options = self._options
        within = f" within {options.permute_within}" if options.permute_within else ""
        titles = {
            "bonferroni": "Bonferroni",
            "fdr": "FDR",
            "permutation": f"From {options.permutations:,} permutations{within}, the",
        }
        for kind, score in self._thresholds.items():
            if score is not None:
                n_passing = self.record[f"n_{kind}"]
                passed = "" if n_passing is None else f", passed by {count(n_passing, 'marker')}"
                log.say(f"{titles[kind]} threshold at {options.alpha:g}: p = {p_text(score, 3)}{passed}.")
            elif kind == "fdr":
                log.say(f"No marker passes an FDR of {options.alpha:g}.")


def _best_rows(scores: np.ndarray) -> np.ndarray:
    """The places of the highest few, from the highest down. Of scores that agree to 7 decimals, the first is first."""
    rounded = scores.round(7)
    least = np.partition(rounded, -N_BEST)[-N_BEST] if len(rounded) > N_BEST else -np.inf
    places = np.flatnonzero(rounded >= least)
    return places[best_first(scores[places])[:N_BEST]]


def _show_rows(rows: pd.DataFrame, log: Log) -> None:
    columns = {name: ["NA" if pd.isna(cell) else cell for cell in rows[name]] for name in ("marker", "chrom", "pos")}
    for name, form in _SHOWN_NUMBERS.items():
        if name in rows and rows[name].notna().any():
            columns[name] = ["NA" if pd.isna(cell) else format(cell, form) for cell in rows[name]]
    columns["p"] = [p_text(score, 2) for score in rows["neg_log10_p"]]
    if "p_joint" in rows:
        columns["p_joint"] = [f"{p:.2g}" for p in rows["p_joint"]]
    log.table(list(columns), zip(*columns.values(), strict=True))
