"""--coding and --interact: each trait's model with those terms, and the studies that cannot have them."""

from dataclasses import fields

from ..errors import InputError
from ..formats.kinship import MAX_MIXED_SAMPLES
from ..models.base import TraitModel
from ..models.mixed import MixedModel
from ..models.terms import MixedTermModel, TermModel
from ..options.analyses import TermOptions
from ..stats.marker_terms import Dominance
from ..store import Store
from .choice import ModelChoice
from .designs import Designs


class TermChoice:
    """Making one refuses what cannot be tested."""

    def __init__(self, options: TermOptions, store: Store, designs: Designs, choice: ModelChoice) -> None:
        self._options = options
        flag = options.term_flag
        if store.is_projected:
            raise InputError(f"A projected store holds inbred lines, which cannot show dominance. Leave {flag} out.")
        for trait, size in zip(designs.traits, designs.sizes, strict=True):
            if choice.is_logistic(trait):
                raise InputError(
                    f"{trait} has two values, and so a logistic model, which cannot go with {flag}. "
                    "Add --model linear, which tests differences in risk, with calibrated p."
                )
            if choice.resident_kinship(trait):
                raise InputError(
                    f"{trait} has {size:,} related samples, and the limit for a mixed model with {flag} is "
                    f"{MAX_MIXED_SAMPLES:,}. Fit their groups with --factors, or components with --covariates, and "
                    "add --kinship none."
                )

    def model(self, additive: TraitModel) -> TraitModel:
        """The same model, in which each marker has its terms."""
        kind = MixedTermModel if isinstance(additive, MixedModel) else TermModel
        shared = {field.name: getattr(additive, field.name) for field in fields(additive)}
        return kind(**shared, marker_terms=Dominance(tests_all=self._options.coding == "genotypic"))
