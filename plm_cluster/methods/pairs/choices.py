"""The tests by name, and what the options mean for each."""

import numpy as np

from ...commands.permuting import check_permutations, check_strata
from ...engine.pairs.setting import Setting
from ...engine.pairs.statistic import Adjusts, Statistic, Trait
from ...engine.reader import Span, spans
from ...errors import InputError, count
from ...models.design import Design
from ...options import EpistasisOptions
from ...options.base import flag
from ...stats.logistic import Covariates
from ...stats.model import Model
from ...study.status import Status
from ..permutations import FOLDING
from .classes import Full, Interaction
from .contingency import Boost, Correlation, Mdr, OddsRatio, training_sets
from .hsic import Hsic
from .linear import Linear
from .logistic import Logistic
from .mixed import Mixed

TESTS: dict[str, type[Statistic]] = {
    "linear": Linear,
    "genotype-full": Full,
    "genotype-interaction": Interaction,
    "boost": Boost,
    "logistic": Logistic,
    "mdr": Mdr,
    "odds-ratio": OddsRatio,
    "correlation": Correlation,
    "hsic": Hsic,
}
LEAST_DF_RESID = 4  # two main effects, their product, and one to test it by
_FOLDS = 10
_MOST_LOGISTIC_EFFECTS = 200  # a fit's time grows with their square


def check_options(options: EpistasisOptions) -> None:
    test, name = TESTS[options.test], f"--test {options.test}"
    check_permutations(options)
    if options.kinship is not None and test is not Linear:
        raise InputError(f"--kinship is for --test linear. For {name}, fit principal components with --covariate-file.")
    if options.folds and test is not Mdr:
        raise InputError(f"--folds is for --test mdr, and not for {name}.")
    if options.case is not None and test.takes == Trait.NUMBER:
        raise InputError(f"--case is for a test of cases and controls, such as boost or logistic, and not for {name}.")
    if options.max_p < 1 and not test.has_p:
        raise InputError(f"{name} gives no p, so --max-p cannot apply. Use --top, and --permutations for a threshold.")
    refused = {
        Adjusts.NOTHING: ("covariates", "factors", "condition", "pair_steps"),
        Adjusts.REGRESSION: ("pair_steps",),
    }
    for option in refused.get(test.adjusts, ()):
        if getattr(options, option):
            raise InputError(
                f"{name} has no model to fit other terms in, so it cannot take {flag(option)}. "
                f"Use --test {'linear, ' * (test.takes != Trait.STATUS)}logistic or boost."
            )


def check_model(design: Design, model: Model, options: EpistasisOptions) -> None:
    trait = design.trait
    check_strata(design.strata)
    if model.is_perfect:
        raise InputError(
            f"The covariates explain all of {trait}, which leaves nothing for a pair to explain. Use fewer."
        )
    if model.df_resid < LEAST_DF_RESID:
        raise InputError(
            f"{trait} has {count(model.n, 'sample')} for {count(model.rank, 'fixed effect')}, which leaves too "
            "few degrees of freedom to test a pair. Use fewer covariates or factors, or more samples."
        )
    if not design.classes:
        return
    if len(np.unique(2 * design.strata + design.values)) == design.strata.max() + 1:
        raise InputError(
            f"No level of --permute-within has both cases and controls of {trait}, so nothing would be permuted. "
            "Name a column with larger levels."
        )
    fewest, status = min((int((design.values == value).sum()), name) for value, name in enumerate(("control", "case")))
    if fewest < (folds := n_folds(options) or 1):
        raise InputError(f"{trait} has {count(fewest, status)}, and each of {folds} folds needs one. Lower --folds.")
    if model.rank > _MOST_LOGISTIC_EFFECTS:
        raise InputError(
            f"{trait} has {model.rank:,} fixed effects, and the limit for a logistic fit is {_MOST_LOGISTIC_EFFECTS}. "
            "Use fewer covariates, or a factor with fewer levels."
        )
    if model.rank > 1 and not Covariates(model, design.values).is_open.any():
        raise InputError(
            f"The covariates tell every case of {trait} from every control, so no pair can add to them. "
            "Take out the one that repeats the trait."
        )


def status_of(options: EpistasisOptions) -> Status | None:
    takes = TESTS[options.test].takes
    return None if takes == Trait.NUMBER else Status(takes == Trait.STATUS, options.case)


def n_folds(options: EpistasisOptions) -> int | None:
    return (options.folds or _FOLDS) if options.test == "mdr" else None


def traits_per_scan(options: EpistasisOptions, n_samples: int) -> int:
    """Permutations share all of a tile's work but their own products, and each takes planes of its own."""
    return min(1 + options.permutations, TESTS[options.test].most_traits, max(1, (1 << 20) // n_samples))


def batches(options: EpistasisOptions, n_samples: int) -> list[Span]:
    """The replicates of each scan. Replicate 0 is the trait itself. Stored parts and checkpoints rely on these."""
    return spans(0, 1 + options.permutations, traits_per_scan(options, n_samples))


def candidates(statistic: Statistic, options: EpistasisOptions) -> int:
    """How many pairs an approximate screen keeps at first."""
    return max(options.candidates or statistic.n_candidates * max(options.top, 1000), options.top)


def statistic_of(
    setting: Setting, model: Model, options: EpistasisOptions, orders: list[np.ndarray | None]
) -> Statistic:
    """The test of some replicates, each an order of the samples. The trait itself has None, and brings its folds."""
    test = Mixed if model.mixing else TESTS[options.test]
    traits = [test.trait(setting, model, order) for order in orders]
    if orders[0] is None and (folds := n_folds(options)):
        traits += training_sets(traits[0], folds, np.random.default_rng([options.seed, FOLDING]))
    return test(setting, model, np.array(traits))
