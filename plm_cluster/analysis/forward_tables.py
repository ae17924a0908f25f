"""A forward run's outcome as tables, and as a summary for the log."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..engine.reader import read_codes
from ..errors import count
from ..formats.maps import MarkerMap
from ..genotypes import NO_POSITION
from ..log import Log
from ..results import p_text
from ..store import Store
from .design import reasons_text
from .forward import Fit

STEPS, MODEL = "steps.tsv", "model.tsv"
FEW_CARRIERS = 10
_SHOWN_STEPS = 20
_TEXT, _WHOLE, _REAL = "string", "Int64", "float64"
_MARKER = {"index": _WHOLE, "chrom": _TEXT, "pos": _WHOLE}
_STEPS = {
    **{"trait": _TEXT, "step": "int64", "action": _TEXT, "marker": _TEXT, **_MARKER, "index": "int64", "freq": _REAL},
    **{"n": "int64", "F": _REAL, "df": "int64", "df_resid": "int64", "p": _REAL, "neg_log10_p": _REAL},
    **{"rss": _REAL, "r2": _REAL, "n_twins": "int64", "twins": _TEXT},
}
_MODEL = {
    **{"trait": _TEXT, "term": _TEXT, "level": _TEXT, **_MARKER, "effect_allele": _TEXT, "other_allele": _TEXT},
    **{"beta": _REAL, "se": _REAL, "F": _REAL, "df": "int64", "p": _REAL, "neg_log10_p": _REAL},
    "variance_explained": _REAL,
}


class Tables:
    """One trait's rows. Names are fetched only for the markers in them."""

    def __init__(self, fit: Fit, store: Store, marker_map: MarkerMap | None) -> None:
        self._fit = fit
        winners = [step.winner for step in fit.steps]
        found = store.markers([winner.index for winner in winners])
        if marker_map:
            marker_map.place(found)
        self._carriers = [_carriers(store, winner.index, fit.design.analysed) for winner in winners]
        twin_names = iter(store.markers([twin for winner in winners for twin in winner.twins]).name)
        markers = [
            {
                "term": found.name[row],
                "index": winner.index + 1,
                "chrom": found.chrom[row] or None,
                "pos": None if found.pos[row] == NO_POSITION else found.pos[row],
                "effect_allele": found.effect_allele[row] or None,
                "other_allele": found.other_allele[row] or None,
            }
            for row, winner in enumerate(winners)
        ]
        self.steps = [
            {
                **marker,
                "trait": fit.design.trait,
                "step": number,
                "action": "add",
                "marker": marker["term"],
                "freq": step.winner.freq,
                "n": len(fit.design.values),
                **_test(step.winner.f, 1, step.winner.neg_log10_p),
                "df_resid": step.df_resid,
                "rss": step.rss,
                "r2": 1 - step.rss / fit.tss,
                "n_twins": step.winner.n_twins,
                "twins": ",".join(itertools.islice(twin_names, len(step.winner.twins))) or None,
            }
            for number, (step, marker) in enumerate(zip(fit.steps, markers, strict=True), 1)
        ]
        labels: list[tuple[dict[str, Any], list[str | None]]] = [({"term": t.name}, t.levels) for t in fit.design.terms]
        labels += [(marker, [None]) for marker in markers]
        self.model = [
            {
                **label,
                "trait": fit.design.trait,
                "level": level,
                "beta": beta,
                "se": se,
                **_test(term.f, term.df, term.neg_log10_p),
                "variance_explained": term.ss / fit.tss if place and term.df else np.nan,
            }
            for place, ((label, levels), term) in enumerate(zip(labels, fit.terms, strict=True))
            for level, beta, se in zip(levels, term.beta, term.se, strict=True)
        ]

    def frames(self) -> dict[str, pd.DataFrame]:
        return {STEPS: _frame(self.steps, _STEPS), MODEL: _frame(self.model, _MODEL)}

    def report(self, log: Log) -> None:
        fit, trait = self._fit, self._fit.design.trait
        log.say(f"\n{trait}: {count(len(fit.design.values), 'sample')} and {count(fit.n_tested, 'marker')} analysed.")
        log.say(f"Samples left out: {reasons_text(fit.design.left_out)}.")
        log.say(f"Markers left out: {reasons_text(fit.markers_left_out)}.")
        redundant = dict.fromkeys(row["term"] for row in self.model if np.isnan(row["beta"]))
        if redundant:
            log.say(f"Wholly or partly explained by earlier terms, and so not fitted in full: {', '.join(redundant)}.")
        if self.steps:
            effects = self.model[-len(self.steps) :]
            log.say()
            log.table(
                ("step", "marker", "chrom", "pos", "freq", "F", "p", "r2", "beta", "se", "twins"),
                [_shown(step, effect) for step, effect in zip(self.steps[:_SHOWN_STEPS], effects, strict=False)],
            )
            if len(self.steps) > _SHOWN_STEPS:
                log.say(f"... and {len(self.steps) - _SHOWN_STEPS} more.")
            log.say()
        log.say(f"Stopped after {count(len(self.steps), 'marker')}: {fit.stop}.")
        if self.steps:
            total, base = self.steps[-1]["r2"], max(1 - fit.base_rss / fit.tss, 0)
            alone = f"; covariates and factors alone explain {base:.1%}" if len(fit.design.terms) > 1 else ""
            log.say(f"The model explains {total:.1%} of the variance{alone}.")
        carried = zip(self.steps, self._carriers, strict=True)
        rare = [f"{step['marker']} ({carriers})" for step, carriers in carried if carriers < FEW_CARRIERS]
        if rare:
            log.warn(
                f"{trait}: fewer than {FEW_CARRIERS} samples carry the rarer genotype of {', '.join(rare)}, so a few "
                "outliers could explain the effect. --min-maf leaves such markers out."
            )
        if fit.is_perfect:
            log.warn(f"{trait} is fitted perfectly, so the last F and the final model's tests are only lower bounds.")


def stack(frames: Sequence[Mapping[str, pd.DataFrame]]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The steps and the model of all the traits."""
    steps, model = (
        pd.concat([own[name] for own in frames], ignore_index=True) if frames else _frame([], columns)
        for name, columns in ((STEPS, _STEPS), (MODEL, _MODEL))
    )
    return steps, model


def _carriers(store: Store, index: int, analysed: np.ndarray) -> int:
    """The called samples that are half an allele copy or more from the median (a quarter, in a range of 0 to 1)."""
    coding, codes = store.coding, read_codes(store, np.array([index]))[0, analysed]
    called = np.sort(codes[codes != coding.missing].astype(np.int32))
    return int(np.count_nonzero(4 * np.abs(called - called[len(called) // 2]) >= min(coding.top, 2 / coding.scale)))


def _test(f: float, df: int, neg_log10_p: float) -> dict[str, Any]:
    return {"F": f, "df": df, "p": 10.0**-neg_log10_p, "neg_log10_p": neg_log10_p}


def _frame(rows: list[dict[str, Any]], columns: dict[str, str]) -> pd.DataFrame:
    return pd.DataFrame({name: pd.array([row.get(name) for row in rows], kind) for name, kind in columns.items()})


def _shown(step: dict[str, Any], effect: dict[str, Any]) -> list[object]:
    place = ["NA" if step[name] is None else step[name] for name in ("chrom", "pos")]
    test = [f"{step['F']:.5g}", p_text(step["neg_log10_p"], 2), f"{step['r2']:.3f}"]
    estimate = [f"{effect['beta']:.4g}", f"{effect['se']:.3g}"]
    return [step["step"], step["marker"], *place, f"{step['freq']:.3f}", *test, *estimate, step["n_twins"]]
