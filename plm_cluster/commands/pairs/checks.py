"""What `epistasis` refuses: options that do not go with its test, and models that leave nothing to test."""

import numpy as np

from ...engine.pairs.statistic import Adjusts, TraitKind
from ...errors import InputError, count
from ...methods.pairs.choices import TESTS, has_mixed_model
from ...methods.pairs.search import LEAST_DF_RESID
from ...models.design import Design
from ...options import EpistasisOptions
from ...options.base import flag
from ...run.judgements import Judgement, evidence
from ...stats.least_squares import LinearFit
from ...stats.logistic import fitted_covariates
from ..permuting import check_permutations, check_strata
from .settings import n_folds

_MOST_LOGISTIC_EFFECTS = 200  # a fit's time grows with their square
_REFUSED_OPTIONS = {
    Adjusts.NOTHING: ("covariates", "factors", "condition", "pair_steps"),
    Adjusts.REGRESSION: ("pair_steps",),
}


def check_options(options: EpistasisOptions) -> None:
    test = TESTS[options.test]
    name = f"--test {options.test}"
    check_permutations(options)
    if options.given_kinship is not None and not has_mixed_model(options.test, options.plain):
        remedy = "Leave out --plain" if has_mixed_model(options.test, is_plain=False) else "Use --test logistic"
        raise InputError(f"{name} has no mixed model here, so it cannot take --kinship. {remedy}.")
    if options.folds and n_folds(options) is None:
        raise InputError(f"--folds is for --test mdr, and not for {name}.")
    if options.case is not None and test.takes == TraitKind.NUMBER and options.test != "auto":
        raise InputError(f"--case is for a test of cases and controls, such as boost or logistic, and not for {name}.")
    if options.max_p < 1 and not test.has_p:
        raise InputError(f"{name} gives no p, so --max-p cannot apply. Use --top, and --permutations for a threshold.")
    for option in _REFUSED_OPTIONS.get(test.adjusts, ()):
        if options.given_markers if option == "condition" else getattr(options, option):
            others = "logistic or boost" if test.takes == TraitKind.STATUS else "linear, logistic or boost"
            raise InputError(
                f"{name} has no model to fit other terms in, so it cannot take {flag(option)}. Use --test {others}."
            )


def check_related(options: EpistasisOptions, judgement: Judgement) -> None:
    """Stop a test that has no mixed model. In related samples, most of its hits would be false."""
    if has_mixed_model(options.test, options.plain):
        return
    raise InputError(
        f"The samples of {judgement['traits'][0]} are related: {evidence([judgement])}. --test {options.test} cannot "
        "allow for that, and would give false hits. Use --test logistic, which fits a mixed model. "
        "--kinship none runs the test as it is."
    )


def check_model(design: Design, fit: LinearFit, options: EpistasisOptions) -> None:
    trait = design.trait
    check_strata(design.strata)
    if fit.is_perfect:
        raise InputError(
            f"The covariates explain all of {trait}, which leaves nothing for a pair to explain. Use fewer."
        )
    if fit.df_resid < LEAST_DF_RESID:
        raise InputError(
            f"{trait} has {count(fit.n, 'sample')} for {count(fit.rank, 'fixed effect')}, which leaves too "
            "few degrees of freedom to test a pair. Use fewer covariates or factors, or more samples."
        )
    if design.classes:
        _check_status(design, fit, n_folds(options) or 1)


def _check_status(design: Design, fit: LinearFit, folds: int) -> None:
    trait = design.trait
    n_strata = design.strata.max() + 1
    n_combinations = len(np.unique(2 * design.strata + design.values))  # of a stratum and a status
    if n_combinations == n_strata:
        raise InputError(
            f"No level of --permute-within has both cases and controls of {trait}, so nothing would be permuted. "
            "Name a column with larger levels."
        )
    n_cases = int((design.values == 1).sum())
    n_controls = int((design.values == 0).sum())
    fewest, status = min((n_cases, "case"), (n_controls, "control"))
    if fewest < folds:
        raise InputError(f"{trait} has {count(fewest, status)}, and each of {folds} folds needs one. Lower --folds.")
    if fit.rank > _MOST_LOGISTIC_EFFECTS:
        raise InputError(
            f"{trait} has {fit.rank:,} fixed effects, and the limit for a logistic fit is {_MOST_LOGISTIC_EFFECTS}. "
            "Use fewer covariates, or a factor with fewer levels."
        )
    if fit.rank > 1 and not fitted_covariates([fit], design.values)[0].is_open.any():
        raise InputError(
            f"The covariates tell every case of {trait} from every control, so no pair can add to them. "
            "Take out the one that repeats the trait."
        )
