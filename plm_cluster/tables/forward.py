"""The tables of `forward`, and its summary in the log."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..engine.reader import read_codes
from ..errors import count
from ..formats.maps import MarkerMap
from ..log import Log, span_text
from ..methods.loci.intervals import Interval
from ..methods.stepwise import Rule, Step
from ..models.base import ModelRecord, TraitModel
from ..models.search import Winner
from ..options import ForwardOptions
from ..stats.summary import TermFit
from ..store import Store
from ..study.named import MODEL
from ..tsv import p_text
from .labels import REAL, TEXT, WHOLE, WHOLE_OR_MISSING, frame_of, marker_labels
from .left_out import say_counts
from .model import (
    NOMINAL_COLUMNS,
    VARIANCE_COLUMNS,
    TermLabel,
    model_table,
    nominal_cells,
    say_redundant,
    say_variances,
    test_cells,
    with_calibrated,
)
from .permutations import PERMUTATIONS, permutation_table
from .residuals import RESIDUALS, residual_frame
from .terms import say_terms, with_dominance_columns

STEPS = "steps.tsv"
FEW_CARRIERS = 10
_SHOWN_STEPS = 20
_STEP_COLUMNS = {
    "trait": TEXT,
    "step": WHOLE,
    "action": TEXT,
    "marker": TEXT,
    "index": WHOLE,
    "chrom": TEXT,
    "pos": WHOLE_OR_MISSING,
    "freq": REAL,
    "n": WHOLE,
    "F": REAL,
    "df": WHOLE,
    "df_resid": WHOLE,
    "p": REAL,
    "neg_log10_p": REAL,
    "rss": REAL,
    "r2": REAL,
    "n_twins": WHOLE,
    "twins": TEXT,
}


@dataclass(frozen=True)
class Selected:
    """What forward regression found for one trait."""

    model: TraitModel
    rule: Rule
    steps: list[Step]
    inside: list[Winner]  # the final model's markers
    why_stopped: str
    terms: list[TermFit]  # of the final model: the design's, and then one for each marker
    term_scores: list[float]  # their calibrated -log10 p
    tss: float
    null_r2: float  # before any selected marker
    null_record: ModelRecord  # of the model as it was then
    is_perfect: bool
    markers_left_out: dict[str, int]
    n_tested: int
    null_scores: np.ndarray  # the best -log10 p of each permutation
    support: list[Interval | None]  # on the root, of each marker inside
    residuals: dict[str, np.ndarray]  # on the root, by chromosome

    def record(self) -> dict[str, Any]:
        return {
            "n": self.model.design.n_samples,
            "markers_tested": self.n_tested,
            "enter": self.rule.enter,
            "steps": len(self.steps),
            "stop": self.why_stopped,
            "base_r2": round(self.null_r2, 12),
            **self.null_record,
            "samples_left_out": self.model.design.left_out,
            "markers_left_out": self.markers_left_out,
        }


class ForwardTables:
    """One trait's rows. Names are fetched only for the markers in them."""

    def __init__(self, selected: Selected, store: Store, marker_map: MarkerMap | None, options: ForwardOptions) -> None:
        self._selected = selected
        self._design = selected.model.design
        self._store = store
        self._options = options
        indices = list(selected.model.conditioned)
        for step in selected.steps:
            indices += [step.winner.index, *step.winner.twins]
        for interval in filter(None, selected.support):
            indices += interval.first_marker, interval.last_marker
        self._markers = marker_labels(store, marker_map, indices)
        self._steps = [self._step_row(number, step) for number, step in enumerate(selected.steps, 1)]
        self._model = model_table(self._design.trait, self._labels(), selected.terms, selected.tss, options.support)
        if selected.model.is_calibrated:
            n_rows = [len(term.beta) for term in selected.terms]
            self._model = with_calibrated(self._model, np.repeat(selected.term_scores, n_rows).tolist())
        if options.coding != "additive":
            self._model = with_dominance_columns(self._model)

    def frames(self) -> dict[str, pd.DataFrame]:
        selected = self._selected
        design = self._design
        columns = _STEP_COLUMNS | {self._options.criterion: REAL}
        if self._has_step_variances:
            columns |= VARIANCE_COLUMNS
        if selected.model.is_calibrated:
            columns |= NOMINAL_COLUMNS | {"n_passed_over": WHOLE}
        frames = {STEPS: frame_of(self._steps, columns), MODEL: self._model}
        if len(selected.null_scores):
            frames[PERMUTATIONS] = permutation_table(design.trait, selected.null_scores)
        if selected.residuals:
            frames[RESIDUALS] = residual_frame(design, selected.residuals)
        return frames

    def report(self, log: Log) -> None:
        selected = self._selected
        options = self._options
        trait = self._design.trait
        n_samples = self._design.n_samples
        log.say(f"\n{trait}: {count(n_samples, 'sample')} and {count(selected.n_tested, 'marker')} analysed.")
        say_counts(selected.record(), log)
        say_terms(options, selected.model, selected.record(), log)
        say_variances(selected.null_record, log)
        # A marker with a slope for each family is expected to lack some of them.
        say_redundant(self._model if self._has_one_slope else self._model[self._model["index"].isna()], log)
        if selected.rule.threshold is not None:
            within = f" within {options.permute_within}" if options.permute_within else ""
            log.say(
                f"Threshold at {options.alpha:g} from {options.permutations:,} permutations{within}: "
                f"p = {p_text(selected.rule.threshold, 3)}."
            )
        if self._steps:
            self._show_steps(log)
        if passed_over := [step.winner.n_passed_over for step in selected.steps if step.winner.n_passed_over]:
            log.say(
                f"At {count(len(passed_over), 'step')}, up to {count(max(passed_over), 'marker')} with a larger F "
                "had a calibrated p that does not pass. --plain goes by F alone."
            )
        log.say(f"Stopped after {count(len(selected.inside), 'marker')}: {selected.why_stopped}.")
        if self._steps:
            has_other_terms = len(self._design.terms) > 1 or selected.model.conditioned
            alone = f"; covariates and factors alone explain {selected.null_r2:.1%}" if has_other_terms else ""
            log.say(f"The model explains {self._steps[-1]['r2']:.1%} of the {selected.model.unexplained}{alone}.")
        if not selected.model.is_calibrated:
            self._warn_of_rare_markers(log)
        if selected.is_perfect:
            log.warn(f"{trait} is fitted perfectly, so the last F and the final model's tests are only lower bounds.")

    @property
    def _has_one_slope(self) -> bool:
        return self._selected.model.levels == [None]

    @property
    def _has_step_variances(self) -> bool:
        model = self._selected.model
        return model.refits_variances and model.variances is not None

    def _step_row(self, number: int, step: Step) -> dict[str, Any]:
        winner = step.winner
        return {
            **self._markers[winner.index],
            "trait": self._design.trait,
            "step": number,
            "action": "drop" if winner.is_drop else "add",
            "freq": winner.freq,
            "n": self._design.n_samples,
            self._options.criterion: self._selected.rule.information(step),
            **test_cells(winner.f, winner.df, winner.neg_log10_p),  # if the criterion is p, this is the column
            **nominal_cells(winner.nominal_score),
            "n_passed_over": winner.n_passed_over,
            "df_resid": step.df_resid,
            "rss": step.rss,
            "r2": 1 - step.rss / step.tss,
            **(step.variances or {}),
            "n_twins": winner.n_twins,
            "twins": ",".join(self._markers[twin]["marker"] for twin in winner.twins) or None,
        }

    def _labels(self) -> list[TermLabel]:
        """Of the final model's terms."""
        selected = self._selected
        levels = selected.model.levels
        labels = [TermLabel({"term": term.name}, term.levels) for term in self._design.terms]
        labels += [TermLabel(self._markers[index], levels) for index in selected.model.conditioned]
        for winner, interval in zip(selected.inside, selected.support or [None] * len(selected.inside), strict=True):
            cells = dict(self._markers[winner.index])
            if interval:
                cells |= {"support_start": interval.start, "support_end": interval.end}
                cells["support_marker1"] = self._markers[interval.first_marker]["marker"]
                cells["support_marker2"] = self._markers[interval.last_marker]["marker"]
            labels.append(TermLabel(cells, levels))
        return labels

    def _show_steps(self, log: Log) -> None:
        """A marker's effect is that in the final model."""
        effects = {row.index: row for row in self._model.itertuples(index=False)}
        rows = [_shown(step, effects.get(step["index"])) for step in self._steps[:_SHOWN_STEPS]]
        hidden = {"df"} if self._has_one_slope else {"beta", "se"}
        if self._options.coding != "additive":
            hidden = {"se"}
        else:
            hidden.add("beta_dominance")
        if not self._options.exit:
            hidden.add("action")
        if not self._has_step_variances:
            hidden.add("heritability")
        if not self._options.support:
            hidden.add("interval")
        header = [name for name in rows[0] if name not in hidden]
        log.say()
        log.table(header, [[row[name] for name in header] for row in rows])
        if len(self._steps) > _SHOWN_STEPS:
            log.say(f"... and {len(self._steps) - _SHOWN_STEPS} more.")
        if "beta" in header and len(self._steps) > 1:
            log.say("F and p are a marker's test when it entered, and beta is its effect in the final model.")
        log.say()

    def _warn_of_rare_markers(self, log: Log) -> None:
        rare = []
        for winner in self._selected.inside:
            n_carriers = _n_carriers(self._store, winner.index, self._design.analysed > 0)
            if n_carriers < FEW_CARRIERS:
                rare.append(f"{self._markers[winner.index]['marker']} ({n_carriers})")
        if rare:
            log.warn(
                f"{self._design.trait}: fewer than {FEW_CARRIERS} samples carry the rarer genotype of "
                f"{', '.join(rare)}, so a few outliers could explain the effect. Without --plain, p allows for that."
            )


def empty_tables() -> dict[str, pd.DataFrame]:
    return {
        STEPS: frame_of([], _STEP_COLUMNS),
        MODEL: model_table("", [], [], tss=1),
        PERMUTATIONS: permutation_table("", ()),
    }


def _n_carriers(store: Store, index: int, analysed: np.ndarray) -> int:
    """The called samples that are half an allele copy or more from the median (a quarter, in a range of 0 to 1)."""
    coding = store.coding
    codes = read_codes(store, np.array([index]))[0, analysed]
    called = np.sort(codes[codes != coding.missing].astype(np.float64))
    least_distance = min(coding.top, 2 / coding.scale) / 4
    return int(np.count_nonzero(np.abs(called - called[len(called) // 2]) >= least_distance))


def _shown(step: dict[str, Any], effect: Any) -> dict[str, object]:
    names = ("step", "action", "marker", "chrom", "pos")
    has_interval = pd.notna(getattr(effect, "support_start", None))
    return {name: "NA" if step[name] is None else step[name] for name in names} | {
        "freq": f"{step['freq']:.3f}",
        "F": f"{step['F']:.5g}",
        "df": step["df"],
        "p": p_text(step["neg_log10_p"], 2),
        "r2": f"{step['r2']:.3f}",
        "beta": f"{effect.beta:.4g}" if effect else "NA",
        "se": f"{effect.se:.3g}" if effect else "NA",
        "beta_dominance": f"{getattr(effect, 'beta_dominance', np.nan):.4g}".replace("nan", "NA"),
        "heritability": f"{step.get('heritability', 0):.3f}",
        "twins": step["n_twins"],
        "interval": span_text(effect.support_start, effect.support_end) if has_interval else "NA",
    }
