"""The sentences that the Methods paragraphs of several chapters share.

A sentence that may not apply begins with a space, and is otherwise empty, so that it can always be appended.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import count
from ..run.judgements import Judgement, by_outcome, evidence, traits_of
from ..stats.saddlepoint import FACTOR
from .runs import FinishedRun
from .terms import has_terms
from .words import join_with_and

_SCALES = {"log": "natural logarithm", "rank": "rank-normal scores"}
_REFITS = {"forward": ", and again after each entry and drop", "scan": ", and again with each leading marker"}
_RESIDUAL_TAIL = (
    " A p under 0.01 was checked against the saddlepoint tail of the trait's residuals, and was raised to that if it "
    f"was over {FACTOR:g} times what normal errors would give."
)
_STATUS_TAIL = (
    " There, a p under 0.01 was replaced by the saddlepoint p of the score test, and every p allowed for the fixed "
    "effects' leverages if those were large."
)


def factors_of(options: Mapping[str, Any]) -> list[str]:
    """The model's factors, each once. The factor of --nest comes first."""
    names = [options.get("nest"), *options["factors"]]
    return list(dict.fromkeys(name for name in names if name))


def is_mixed(record: Mapping[str, Any]) -> bool:
    """Whether the trait of this record had a mixed model."""
    return "heritability" in record or "loco" in record


def is_logistic(record: Mapping[str, Any]) -> bool:
    return str(record.get("model")).startswith("logistic")


def model_sentences(run: FinishedRun) -> str:
    """Say which terms every model had, and which markers were filtered out."""
    return terms_sentence(run) + trait_sentences(run) + kinship_sentences(run) + marker_filter_sentence(run.options)


def terms_sentence(run: FinishedRun) -> str:
    options = run.options
    of_plots = run.record.get("choices", {}).get("repeats", [])
    terms = ["an intercept"]
    for noun, names in ("factor", factors_of(options)), ("covariate", options["covariates"]):
        if names := [name for name in names if name not in of_plots]:
            plural = "s" if len(names) > 1 else ""
            terms.append(f"the {noun}{plural} {join_with_and(names)}")
    first_record = next(iter(run.traits.values()))
    conditioned_on = first_record.get("conditioned_on")
    if conditioned_on and "condition" not in run.record.get("choices", {}):
        terms.append(f"{count(len(conditioned_on), 'marker')} chosen beforehand")
    return f"Every model had {join_with_and(terms)}."


def trait_sentences(run: FinishedRun) -> str:
    """Say on which scale the traits were analysed, and whether sex was fitted unasked."""
    text = ""
    if of_plots := run.record.get("choices", {}).get("repeats"):
        text += f" A sample's value was the BLUE of its rows, with {join_with_and(of_plots)} fitted to those."
    if scale := _SCALES.get(run.options.get("transform") or ""):
        text += f" Each quantitative trait was replaced by its {scale}."
    if sex := run.record.get("choices", {}).get("sex"):
        source = ", and that division gave each sample's sex" if sex["is_inferred"] else ""
        text += f" Sex was fitted as a factor, since one sex had almost no heterozygotes on chromosome {sex['chrom']}"
        text += f"{source}."
    return text


def kinship_sentences(run: FinishedRun) -> str:
    """Say what the genotypes showed of relatedness, and describe any mixed model."""
    text = "".join(map(_judgement_sentence, by_outcome(run.record.get("choices", {}).get("kinship", []))))
    n_mixed = sum(map(is_mixed, run.traits.values()))
    if not n_mixed:
        return text
    options = run.options
    whose = "A" if n_mixed == len(run.traits) else f"For {count(n_mixed, 'trait')}, a"
    matrix = "a kinship matrix"
    if options["kinship"] == "auto":
        scaling = "standardised" if run.record.get("choices", {}).get("standardised") else "centred"
        matrix = f"the kinship XX′/m of the {scaling} markers X, or of an even sample of them"
    how_often = "once"
    if options.get("loco"):
        matrix += ", without the tested chromosome"
        how_often += " a chromosome"
    again = "" if options["plain"] else _REFITS.get(run.command, "")
    if has_terms(options) and run.command == "scan":
        again = ""
    n_logistic = sum(is_mixed(record) and is_logistic(record) for record in run.traits.values())
    how = f"{again}, and the tests were by generalised least squares."
    if n_logistic == n_mixed:
        how = f"{again if run.command == 'forward' else ''}, in a penalised quasi-likelihood."
    elif n_logistic:
        how += " For a status, it was fitted by penalised quasi-likelihood, and never again for a marker of a scan."
    square = ""
    if any("vgg" in record for record in run.traits.values()):
        square = " A second random effect, for the background of interactions, had that matrix's elementwise square."
    return (
        f"{text} {whose} random effect had the covariance of {matrix}. Its variance was fitted {how_often} "
        f"by REML{how}{square}{_no_matrix_sentences(run)}"
    )


def _no_matrix_sentences(run: FinishedRun) -> str:
    traits = run.record.get("choices", {}).get("no_matrix")
    if not traits:
        return ""
    text = (
        f" For {count(len(traits), 'trait')} the kinship was never formed: the equations were solved by iteration on "
        "its markers, and REML's determinant was estimated from random vectors."
    )
    if run.command == "scan":
        text += " Tests with p under 0.0001 were exact, and the others were estimates."
    if run.options.get("permutations"):
        text += " A permutation was then a draw from the fitted model."
    return text


def _judgement_sentence(alike: Sequence[Judgement]) -> str:
    first = alike[0]
    if first["reason"] != "structure":
        return f" No kinship was fitted, since {evidence(alike)}."
    verdict = "as related" if first["is_related"] else "to need no kinship"
    return (
        f" The samples of {count(len(traits_of(alike)), 'trait')} were taken {verdict}: {evidence(alike)}. "
        "S is the median squared correlation of unlinked markers, given the fixed effects, over its value by chance."
    )


def marker_test_sentences(run: FinishedRun, linear: str, logistic: str) -> str:
    """Say how markers were tested, from the sentences for each kind of model, and how their p were calibrated."""
    is_calibrated = not run.options["plain"]
    n_logistic = sum(map(is_logistic, run.traits.values()))
    text = ""
    if n_logistic < len(run.traits):
        text += linear + (_RESIDUAL_TAIL if is_calibrated else "")
    if n_logistic:
        text += logistic_sentence(run) + logistic + (_STATUS_TAIL if is_calibrated else "")
    return text


def logistic_sentence(run: FinishedRun) -> str:
    n_logistic = sum(map(is_logistic, run.traits.values()))
    if not n_logistic:
        return ""
    which = "The trait" if len(run.traits) == 1 else f"Of the traits, {n_logistic:,}"
    text = f" {which} had two values, and so a logistic model, whose effects are log odds ratios."
    if run.options.get("permutations"):
        text += " Its permutations were draws from that model."
    return text


def explained_noun(record: Mapping[str, Any]) -> str:
    """What a trait's r² is a share of."""
    noun = "deviance" if is_logistic(record) else "variance"
    return f"{noun} that kinship leaves" if is_mixed(record) else noun


def marker_filter_sentence(options: Mapping[str, Any]) -> str:
    filters = []
    if options.get("min_maf"):
        filters.append(f"a minor allele frequency under {options['min_maf']:g}")
    if options.get("max_missing", 1) < 1:
        filters.append(f"over {100 * options['max_missing']:g}% of their calls missing")
    if options.get("min_mac"):
        filters.append(f"a minor allele count under {options['min_mac']:,}")
    if options.get("max_het", 1) < 1:
        filters.append(f"over {100 * options['max_het']:g}% of their calls heterozygous")
    if options.get("hwe"):
        filters.append(f"an exact Hardy-Weinberg p under {options['hwe']:g}")
    text = ""
    if options.get("max_sample_missing", 1) < 1:
        text = f" Samples with over {100 * options['max_sample_missing']:g}% of their calls missing were left out."
    if filters:
        text += f" Markers with {' or '.join(filters)} were left out."
    return text


def permutation_sentence(options: Mapping[str, Any], has_threshold: bool = True) -> str:
    if not options.get("permutations"):
        return ""
    permutations = count(options["permutations"], "permutation")
    if options["permute_within"]:
        permutations += f" within {options['permute_within']}"
    alpha = options.get("alpha", 0.05)
    if not has_threshold:
        return f" Adjusted p came from {permutations}, too few for a threshold at {alpha:g}."
    return f" A genome-wide threshold at {alpha:g} came from {permutations}."


def stopping_sentences(options: Mapping[str, Any]) -> str:
    """Say when forward regression stopped, and whether it dropped markers."""
    rules = [f"at {count(options['steps'], 'marker')}"]
    criterion = options.get("criterion", "p")
    if criterion != "p":
        name = "extended BIC" if criterion == "ebic" else "BIC"
        rules.append(f"when the {name} would have risen")
    if options.get("permutations"):
        rules.append("when the best p exceeded the permutation threshold")
    elif options["enter"] is None and criterion == "p":
        rules.append(f"when the best p exceeded {options.get('alpha', 0.05):g} over the number of markers")
    elif options["enter"] and options["enter"] < 1:
        rules.append(f"when the best p exceeded {options['enter']:.3g}")
    text = f"Selection stopped {' or '.join(rules)}."
    if options.get("exit"):
        text += f" After each entry, markers whose p had risen above {options['exit']:g} were dropped."
    return text
