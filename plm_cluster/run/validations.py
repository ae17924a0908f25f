"""What the log and the report say of a prediction's cross-validation, from its entry in run.json."""

from collections.abc import Mapping
from typing import Any

_LEVEL = 0.05
_LEAST_GAIN = 0.005  # in r
_LEAST_GAP = 0.03  # between r over all the samples and within the folds, from which both are given
_OF_LOCI = {
    "retested": "Each fold kept just those loci of --condition that were significant without it.",
    "fixed": "The loci of --condition were in every fold's model. If these samples chose them, r is too high.",
}


def accuracy_sentences(validation: Mapping[str, Any]) -> list[str]:
    if validation["r"] is None:
        return ["In cross-validation, the predictions do not vary."]
    sentences = [
        f"In {validation['folds']:,} folds, the held-out predictions have r = {validation['r']:.3f} with the trait, "
        f"and a slope of {validation['slope']:.2f}."
    ]
    within = validation["r_within_folds"]
    if within is not None and abs(within - validation["r"]) > _LEAST_GAP:
        sentences.append(f"Within a fold, r is {within:.3f} on average.")
    if validation["has_fixed_terms"] and validation["r_genetic"] is not None:
        sentences.append(f"Beyond the factors and covariates, r is {validation['r_genetic']:.3f}.")
    if "loci" in validation:
        sentences.append(_OF_LOCI[validation["loci"]])
    return sentences


def epistatic_sentence(validation: Mapping[str, Any]) -> str:
    """It is empty if the epistatic kinship was not tried."""
    epistatic = validation.get("epistatic")
    if not epistatic:
        return ""
    evidence = f"it takes {epistatic['share']:.0%} of the variance (p = {epistatic['p']:.2g})"
    if epistatic.get("r") is None or validation["r"] is None:
        verdict = "is too small to cross-validate" if epistatic["p"] < _LEVEL else "adds nothing that is significant"
        return f"The epistatic kinship {verdict}: {evidence}."
    verdict = "adds nothing to the accuracy"
    if epistatic["r"] - validation["r"] >= _LEAST_GAIN:
        verdict = "adds to the accuracy" if epistatic["p"] < _LEVEL else "adds no more than chance may"
    return f"The epistatic kinship {verdict}: with it r is {epistatic['r']:.3f}, and {evidence}."
