"""The tests of pairs by name, and the one place where a test is chosen for a model."""

from ...engine.pairs.statistic import Statistic
from ...models.base import TraitModel
from .classes import Full, Interaction
from .contingency import Boost, Correlation, Mdr, OddsRatio
from .hsic import Hsic
from .linear import Linear
from .logistic import Logistic
from .mixed import Mixed
from .mixed_classes import MixedFull, MixedInteraction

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
TESTS_WITH_RELATEDNESS: dict[str, type[Statistic]] = {
    "linear": Mixed,
    "genotype-full": MixedFull,
    "genotype-interaction": MixedInteraction,
}


def statistic_type(name: str, model: TraitModel) -> type[Statistic]:
    """The class that makes the test of this name in a model."""
    tests = TESTS_WITH_RELATEDNESS if model.allows_for_relatedness else TESTS
    return tests[name]
