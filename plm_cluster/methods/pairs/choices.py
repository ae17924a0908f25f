"""The tests of pairs by name, and the one place where a test is chosen for a model."""

from ...engine.pairs.statistic import Statistic, TraitKind
from .by_regression import LinearHsic, LogisticCorrelation, LogisticHsic, MixedHsic
from .classes import Full, Interaction
from .contingency import Boost, Correlation, Mdr, OddsRatio
from .hsic import Hsic
from .linear import Linear
from .logistic import Logistic
from .mixed import Mixed
from .mixed_classes import MixedFull, MixedInteraction

TESTS: dict[str, type[Statistic]] = {  # as they are published
    "auto": Linear,  # unless the trait is a status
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
_WITH_RELATEDNESS: dict[type[Statistic], type[Statistic]] = {
    Linear: Mixed,
    Full: MixedFull,
    Interaction: MixedInteraction,
    LinearHsic: MixedHsic,
}


def statistic_type(name: str, is_plain: bool, is_status: bool, is_mixed: bool = False) -> type[Statistic]:
    """The class that makes the test of this name. A test of a status finds any mixed model in its setting."""
    test = TESTS[name]
    if name == "auto" and is_status:
        test = Logistic
    elif name == "hsic" and not is_plain:
        test = LogisticHsic if is_status else LinearHsic
    elif name == "correlation" and not is_plain:
        test = LogisticCorrelation
    return _WITH_RELATEDNESS.get(test, test) if is_mixed else test


def has_mixed_model(name: str, is_plain: bool) -> bool:
    """Whether the test can allow for related samples."""
    test = statistic_type(name, is_plain, is_status=TESTS[name].takes == TraitKind.STATUS)
    return test in _WITH_RELATEDNESS or issubclass(test, Logistic | Boost)
