"""A forward run's outcome as tables, and as a summary for the log."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..engine.reader import read_codes
from ..errors import count
from ..formats.maps import MarkerMap
from ..log import Log
from ..options import ForwardOptions
from ..stats.summary import TermFit
from ..store import Store
from ..tsv import p_text
from .bases import say_components
from .forward import Fit
from .left_out import say_counts
from .named import MODEL
from .permutations import PERMUTATIONS, permutation_table
from .places import marker_columns, sample_columns

STEPS, RESIDUALS = "steps.tsv", "residuals.tsv"
NAMES = STEPS, MODEL, PERMUTATIONS, RESIDUALS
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
_SUPPORT = {"support_start": _WHOLE, "support_end": _WHOLE, "support_marker1": _TEXT, "support_marker2": _TEXT}
Label = tuple[dict[str, Any], Sequence[str | None]]  # what a term's rows share, and their levels


def marker_labels(store: Store, marker_map: MarkerMap | None, indices: Sequence[int]) -> dict[int, dict[str, Any]]:
    table = marker_columns(store, marker_map, np.array(indices))
    rows = table.assign(term=table["marker"]).to_dict("records")
    return dict(zip(indices, rows, strict=True))


def model_table(
    trait: str, labels: Sequence[Label], terms: Sequence[TermFit], tss: float, has_support: bool = False
) -> pd.DataFrame:
    rows = [
        {
            **label,
            "trait": trait,
            "level": level,
            "beta": beta,
            "se": se,
            **_test(term.f, term.df, term.neg_log10_p),
            "variance_explained": term.ss / tss if place and term.df else np.nan,
        }
        for place, ((label, levels), term) in enumerate(zip(labels, terms, strict=True))
        for level, beta, se in zip(levels, term.beta, term.se, strict=True)
    ]
    return _frame(rows, _MODEL | (_SUPPORT if has_support else {}))


def say_redundant(model: pd.DataFrame, log: Log) -> None:
    if redundant := dict.fromkeys(model["term"][model["beta"].isna()]):
        log.say(f"Wholly or partly explained by earlier terms, and so not fitted in full: {', '.join(redundant)}.")


class Tables:
    """One trait's rows. Names are fetched only for the markers in them."""

    def __init__(self, fit: Fit, store: Store, marker_map: MarkerMap | None, options: ForwardOptions) -> None:
        self._fit, self._store, self._options, base, design = fit, store, options, fit.base, fit.base.design
        winners, ends = [step.winner for step in fit.steps], [index for own in fit.support if own for index in own]
        twins = [twin for winner in winners for twin in winner.twins]
        markers = marker_labels(store, marker_map, [*base.conditioned, *(own.index for own in winners), *twins, *ends])
        self.steps = [
            {
                **markers[step.winner.index],
                "trait": design.trait,
                "step": number,
                "action": "drop" if step.winner.is_drop else "add",
                "freq": step.winner.freq,
                "n": len(design.values),
                options.criterion: fit.rule.criterion(step),
                **_test(step.winner.f, step.winner.df, step.winner.neg_log10_p),
                "df_resid": step.df_resid,
                "rss": step.rss,
                "r2": 1 - step.rss / fit.tss,
                "n_twins": step.winner.n_twins,
                "twins": ",".join(markers[twin]["marker"] for twin in step.winner.twins) or None,
            }
            for number, step in enumerate(fit.steps, 1)
        ]
        labels: list[Label] = [({"term": term.name}, term.levels) for term in design.terms]
        labels += [(markers[index], base.levels) for index in base.conditioned]
        for winner, own in itertools.zip_longest(fit.inside, fit.support):
            support = [markers[end][name] for name in ("pos", "marker") for end in own or ()]
            labels.append((markers[winner.index] | dict(zip(_SUPPORT, support, strict=False)), base.levels))
        self.model = model_table(design.trait, labels, fit.terms, fit.tss, options.support)

    def frames(self) -> dict[str, pd.DataFrame]:
        fit, design, criterion = self._fit, self._fit.base.design, self._options.criterion
        frames = {STEPS: _frame(self.steps, _STEPS | {criterion: _REAL}), MODEL: self.model}
        if len(fit.null_scores):
            frames[PERMUTATIONS] = permutation_table(design.trait, fit.null_scores)
        if fit.residuals:
            factors = {name: pd.array(levels, "string")[codes] for name, (levels, codes) in design.factors.items()}
            columns = factors | {f"{design.trait}_chr_{name}": own for name, own in fit.residuals.items()}
            frames[RESIDUALS] = pd.DataFrame({"": design.samples, **columns})
        return frames

    def report(self, log: Log) -> None:
        fit, design, options, trait = self._fit, self._fit.base.design, self._options, self._fit.base.design.trait
        log.say(f"\n{trait}: {count(len(design.values), 'sample')} and {count(fit.n_tested, 'marker')} analysed.")
        say_counts(fit.record(), log)
        say_components(fit.base.components, log)
        say_redundant(self.model[self.model["index"].isna()] if options.nest else self.model, log)
        if fit.rule.threshold is not None:
            within = f" within {options.permute_within}" if options.permute_within else ""
            log.say(
                f"Threshold at {options.alpha:g} from {options.permutations:,} permutations{within}: "
                f"p = {p_text(fit.rule.threshold, 3)}."
            )
        if self.steps:
            self._show_steps(log)
        log.say(f"Stopped after {count(len(fit.inside), 'marker')}: {fit.stop}.")
        if self.steps:
            total, base = self.steps[-1]["r2"], max(1 - fit.base_rss / fit.tss, 0)
            has_others = len(design.terms) > 1 or fit.base.conditioned
            alone = f"; covariates and factors alone explain {base:.1%}" if has_others else ""
            log.say(
                f"The model explains {total:.1%} of the "
                f"variance{' that kinship leaves' * bool(fit.base.mixing)}{alone}."
            )
        names = dict(zip(self.model["index"], self.model["term"], strict=True))
        carried = ((names[own.index + 1], _carriers(self._store, own.index, design.analysed)) for own in fit.inside)
        rare = [f"{name} ({carriers})" for name, carriers in carried if carriers < FEW_CARRIERS]
        if rare:
            log.warn(
                f"{trait}: fewer than {FEW_CARRIERS} samples carry the rarer genotype of {', '.join(rare)}, so a few "
                "outliers could explain the effect. --min-maf leaves such markers out."
            )
        if fit.is_perfect:
            log.warn(f"{trait} is fitted perfectly, so the last F and the final model's tests are only lower bounds.")

    def _show_steps(self, log: Log) -> None:
        """A marker's effect is that in the final model."""
        effects = {row.index: row for row in self.model.itertuples(index=False)}
        rows = [_shown(step, effects.get(step["index"])) for step in self.steps[:_SHOWN_STEPS]]
        hidden = {"beta", "se"} if self._options.nest else {"df"}
        header = [name for name in rows[0] if name not in hidden and (name != "action" or self._options.exit)]
        log.say()
        log.table(header, [[row[name] for name in header] for row in rows])
        if len(self.steps) > _SHOWN_STEPS:
            log.say(f"... and {len(self.steps) - _SHOWN_STEPS} more.")
        log.say()


def stack(frames: Sequence[Mapping[str, pd.DataFrame]], store: Store | None = None) -> dict[str, pd.DataFrame]:
    """The tables of all the traits. Residuals stand side by side, with a row for each sample that has any."""
    empty = {STEPS: _frame([], _STEPS), MODEL: _frame([], _MODEL), PERMUTATIONS: permutation_table("", ())}
    tables = {
        name: pd.concat([own[name] for own in frames if name in own] or [none], ignore_index=True)
        for name, none in empty.items()
    }
    tables[RESIDUALS] = pd.DataFrame()
    if store and (parts := [own[RESIDUALS].set_index("") for own in frames if RESIDUALS in own]):
        factors = pd.concat([own.select_dtypes(exclude="number") for own in parts])
        factors = factors[~factors.index.duplicated()]
        joined = pd.concat([factors, *(own.select_dtypes("number") for own in parts)], axis=1).sort_index()
        samples = sample_columns(store.samples, np.isin(np.arange(store.n_samples), joined.index))
        tables[RESIDUALS] = pd.concat([samples, joined.reset_index(drop=True)], axis=1)
    return tables


def _carriers(store: Store, index: int, analysed: np.ndarray) -> int:
    """The called samples that are half an allele copy or more from the median (a quarter, in a range of 0 to 1)."""
    coding, codes = store.coding, read_codes(store, np.array([index]))[0, analysed]
    called = np.sort(codes[codes != coding.missing].astype(np.float64))
    return int(np.count_nonzero(4 * np.abs(called - called[len(called) // 2]) >= min(coding.top, 2 / coding.scale)))


def _test(f: float, df: int, neg_log10_p: float) -> dict[str, Any]:
    return {"F": f, "df": df, "p": 10.0**-neg_log10_p, "neg_log10_p": neg_log10_p}


def _frame(rows: list[dict[str, Any]], columns: dict[str, str]) -> pd.DataFrame:
    return pd.DataFrame({name: pd.array([row.get(name) for row in rows], kind) for name, kind in columns.items()})


def _shown(step: dict[str, Any], effect: Any) -> dict[str, object]:
    shown = {name: "NA" if step[name] is None else step[name] for name in ("step", "action", "marker", "chrom", "pos")}
    shown |= {"freq": f"{step['freq']:.3f}", "F": f"{step['F']:.5g}", "df": step["df"]}
    shown |= {"p": p_text(step["neg_log10_p"], 2), "r2": f"{step['r2']:.3f}"}
    shown |= {"beta": f"{effect.beta:.4g}" if effect else "NA", "se": f"{effect.se:.3g}" if effect else "NA"}
    return shown | {"twins": step["n_twins"]}
