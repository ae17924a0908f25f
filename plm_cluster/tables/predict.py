"""The tables, the record and the log text of `predict`."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import count
from ..genotypes import Samples
from ..log import Log
from ..methods.predict.gblup import Columns, Solution, Values
from ..methods.predict.validation import Predictions, Validation, accuracy
from ..models.design import Design
from ..run.validations import accuracy_sentences, epistatic_sentence
from ..study.known_effects import EFFECTS
from ..study.prediction import Training
from .labels import TEXT, marker_columns, sample_columns, trait_column
from .left_out import say_counts

PREDICTIONS = "predictions.tsv"
FOLDS = "folds.tsv"


class Trained(NamedTuple):
    design: Design
    columns: Columns
    solution: Solution
    values: Values
    marker_effects: np.ndarray | None  # on the root, 3 x markers: their indices, mean codes and effects
    validation: Validation | None

    @property
    def of_loci(self) -> np.ndarray:
        """Each sample's part of the genetic value that the loci of --condition give."""
        return self.columns.of_loci @ self.solution.effects

    def reliabilities(self) -> np.ndarray:
        """1 less the error's share of the genetic value's variance. It is 0 where there is no such variance."""
        ve = self.solution.variances.ve
        variances = ve * self.values.variances + self.of_loci.var()
        errors = ve * self.values.error_variances
        return (1 - np.divide(errors, variances, out=np.ones(len(errors)), where=variances > 0)).clip(0, 1)


def trained_tables(trained: Trained, training: Training) -> dict[str, pd.DataFrame]:
    """On the root."""
    tables = {PREDICTIONS: _predictions_table(trained, training)}
    if trained.marker_effects is not None:
        tables[EFFECTS] = _effects_table(trained, training)
    if trained.validation:
        tables[FOLDS] = _folds_table(trained.design.values, trained.validation)
    for table in tables.values():
        table.insert(0, "trait", trait_column(trained.design.trait, len(table)))
    return tables


def applied_table(
    trait: str, samples: Samples, is_predicted: np.ndarray, baseline: float, genetic: np.ndarray
) -> pd.DataFrame:
    """Marker effects alone give no errors."""
    table = sample_columns(samples, is_predicted)
    table.insert(0, "trait", trait_column(trait, len(table)))
    return table.assign(observed=np.nan, predicted=baseline + genetic, gebv=genetic, se=np.nan, reliability=np.nan)


def _predictions_table(trained: Trained, training: Training) -> pd.DataFrame:
    solution = trained.solution
    with_trait = np.flatnonzero(trained.design.analysed[training.predicted])
    table = sample_columns(training.study.store.samples, training.predicted).assign(
        observed=pd.Series(trained.design.values, with_trait),
        predicted=trained.columns.x @ solution.effects + trained.values.u,
        gebv=trained.of_loci + trained.values.u + 0.0,
        se=np.sqrt(solution.variances.ve * trained.values.error_variances.clip(0)),
        reliability=trained.reliabilities(),
    )
    if validation := trained.validation:
        levels, codes = validation.folds
        table["fold"] = pd.Series(pd.array(levels, TEXT)[codes], with_trait)[codes >= 0]
        table["held_out"] = pd.Series(validation.additive.whole, with_trait)[codes >= 0]
    return table


def _effects_table(trained: Trained, training: Training) -> pd.DataFrame:
    """A locus of --condition has its fixed effect added, and has a row even if the filters left it out."""
    assert trained.marker_effects is not None
    study = training.study
    coding = study.store.coding
    indices, mean_codes, effects = trained.marker_effects
    of_kinship = pd.DataFrame(
        {"mean": coding.low + coding.scale * mean_codes, "effect": effects}, indices.astype(np.int64)
    )
    is_locus = trained.columns.loci >= 0
    loci = [training.loci[trained.design.trait][number] for number in trained.columns.loci[is_locus]]
    of_loci = pd.DataFrame(
        {"mean": training.dosages(loci).mean(axis=1), "effect": trained.solution.effects[is_locus]},
        np.array(loci, np.int64),
    )
    joined = pd.concat([of_kinship, of_loci]).groupby(level=0).agg({"mean": "first", "effect": "sum"})
    table = marker_columns(study.store, study.map, joined.index.to_numpy())
    return table.assign(
        mean=joined["mean"].to_numpy(),
        effect=joined["effect"].to_numpy(),
        fixed=joined.index.isin(loci).astype(np.int64),
    )


def _folds_table(y: np.ndarray, validation: Validation) -> pd.DataFrame:
    rows = []
    for code, (vg, ve, heritability) in enumerate(validation.variances):
        is_in_fold = validation.folds.codes == code
        r_epistatic = accuracy(y, validation.epistatic, is_in_fold).r if validation.epistatic else np.nan
        row = accuracy(y, validation.additive, is_in_fold)._asdict() | {"r_epistatic": r_epistatic}
        rows.append(row | {"vg": vg, "ve": ve, "heritability": heritability, "n_loci": validation.n_loci[code]})
    table = pd.DataFrame(rows)
    table.insert(0, "fold", pd.array(validation.folds.levels, TEXT))
    return table


def trained_record(trained: Trained, training: Training) -> dict[str, Any]:
    """The trait's entry in run.json. `baseline` is the prediction at the mean of every marker, factor and covariate."""
    design = trained.design
    has_trait = design.analysed[training.predicted]
    reliabilities = trained.reliabilities()
    markers = training.markers
    record = {
        "model": "mixed",
        "n": len(design.values),
        "n_predicted": int(np.count_nonzero(~has_trait)),
        "markers_used": markers.n_markers if markers else None,
        "samples_left_out": design.left_out,
        "markers_left_out": training.study.chosen.left_out | (markers.tally["left_out"] if markers else {}),
        "conditioned_on": training.study.store.markers(sorted(training.loci[design.trait])).name,
        **trained.solution.variances._asdict(),
        "baseline": float(trained.solution.effects[0]),
        "reliability": float(reliabilities[has_trait].mean()),
        "reliability_without_trait": None if has_trait.all() else float(reliabilities[~has_trait].mean()),
    }
    if trained.validation:
        record["cross_validation"] = _validation_record(design, trained.validation, training)
    return record


def _validation_record(design: Design, validation: Validation, training: Training) -> dict[str, Any]:
    record: dict[str, Any] = {"folds": len(validation.folds.levels), "has_fixed_terms": len(design.terms) > 1}
    record |= _accuracies(design.values, validation.additive, validation)
    if training.loci[design.trait]:
        record["loci"] = "retested" if training.loci_threshold else "fixed"
    if validation.test:
        record["epistatic"] = {"share": validation.test.share, "p": validation.test.p}
        if validation.epistatic:
            record["epistatic"] |= _accuracies(design.values, validation.epistatic, validation)
    return record


def _accuracies(y: np.ndarray, predictions: Predictions, validation: Validation) -> dict[str, float | None]:
    """Over all the samples that were held out; and the folds' mean r, weighted by their sizes."""
    pooled = accuracy(y, predictions, validation.folds.codes >= 0)
    of_folds = [accuracy(y, predictions, validation.folds.codes == code) for code in range(len(validation.variances))]
    known = [fold for fold in of_folds if not math.isnan(fold.r)]
    r_within = sum(fold.n * fold.r for fold in known) / sum(fold.n for fold in known) if known else math.nan
    numbers = {"r": pooled.r, "slope": pooled.slope, "r_genetic": pooled.r_genetic, "r_within_folds": r_within}
    return {name: None if math.isnan(value) else value for name, value in numbers.items()}


def say_trained(trait: str, record: Mapping[str, Any], log: Log) -> None:
    markers = f" and {count(record['markers_used'], 'marker')}" if record["markers_used"] else ""
    n_more = record["n_predicted"]
    log.say(f"\n{trait}: trained on {count(record['n'], 'sample')}{markers}; {n_more:,} more are predicted.")
    say_counts(record, log, " of the training")
    log.say(
        f"By REML: vg = {record['vg']:.5g} and ve = {record['ve']:.5g}, a heritability of {record['heritability']:.3f}."
    )
    if not record["vg"]:
        log.warn(f"{trait}: the kinship explains none of the variance, so it adds nothing to any prediction.")
    others = record["reliability_without_trait"]
    without = "" if others is None else f", and {others:.2f} for the others"
    log.say(f"The mean reliability is {record['reliability']:.2f} for samples with the trait{without}.")
    validation = record.get("cross_validation")
    if not validation:
        log.say_once("--folds 10 would measure the accuracy by cross-validation.")
        return
    for sentence in filter(None, [*accuracy_sentences(validation), epistatic_sentence(validation)]):
        log.say(sentence)
