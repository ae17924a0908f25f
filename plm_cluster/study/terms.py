"""--coding and --interact: each trait's model with those terms, and the studies that cannot have them."""

from dataclasses import fields
from typing import Any

from ..errors import InputError, count
from ..formats.kinship import MAX_MIXED_SAMPLES
from ..models.base import TraitModel
from ..models.design import Design
from ..models.environments import EnvironmentModel
from ..models.mixed import MixedModel
from ..models.terms import MixedTermModel, TermModel
from ..run.job import Job
from ..stats.marker_terms import Dominance, LevelSlopes, MarkerTerms
from ..store import Store
from .choice import ModelChoice
from .designs import Designs
from .environments import Environments

MAX_INTERACTING_LEVELS = 32
_NOT_WITH_ENVIRONMENTS = {
    "residuals": "--residuals cannot go with it, since a line has several.",
    "permute_within": "Leave --permute-within out, since its permutations are draws from the fitted model.",
}


class TermChoice:
    """Making one refuses what cannot be tested."""

    def __init__(self, job: Job, store: Store, designs: Designs, choice: ModelChoice) -> None:
        self._options = options = job.options
        self._comm = job.comm
        self._choice = choice
        self._environments = None
        if designs.repeats and options.interact in designs.repeats.factors:
            self._environments = Environments(designs.repeats, options.interact, options.transform)
            for name, remedy in _NOT_WITH_ENVIRONMENTS.items():
                if getattr(options, name, None):
                    raise InputError(f"--interact {options.interact} varies within the lines. {remedy}")
        if store.is_projected and not options.interact:
            raise InputError("A projected store holds inbred lines, which cannot show dominance. Leave --coding out.")
        for design in designs:
            self._check_model(design)
            if options.interact:
                self._check_levels(self._environments.design(design).design if self._environments else design)

    def model(self, additive: TraitModel) -> TraitModel:
        """The same model, in which each marker has its terms."""
        if not self._environments:
            kind = MixedTermModel if isinstance(additive, MixedModel) else TermModel
            return kind(**_fields_of(additive, type(additive)), marker_terms=self._terms(additive.design))
        design, layout = self._environments.design(additive.design)
        shared = _fields_of(additive, TraitModel)
        shared.update(design=design, refits_variances=not self._options.plain)
        return EnvironmentModel(
            **shared,
            marker_terms=self._terms(design),
            layout=layout,
            of_lines=additive.design,
            comm=self._comm,
            relatedness=self._choice.relatedness(design.trait),
        )

    def _terms(self, design: Design) -> MarkerTerms:
        options = self._options
        if not options.interact:
            return Dominance(tests_all=options.coding == "genotypic")
        return LevelSlopes(*design.factors[options.interact], holds_variance=self._environments is not None)

    def _check_model(self, design: Design) -> None:
        flag = self._options.term_flag
        trait = design.trait
        if self._choice.is_logistic(trait):
            raise InputError(
                f"{trait} has two values, and so a logistic model, which cannot go with {flag}. "
                "Add --model linear, which tests differences in risk, with calibrated p."
            )
        if self._choice.resident_kinship(trait):
            raise InputError(
                f"{trait} has {design.n_samples:,} related samples, and the limit for a mixed model with {flag} is "
                f"{MAX_MIXED_SAMPLES:,}. Fit their groups with --factors, or components with --covariates, and "
                "add --kinship none."
            )

    def _check_levels(self, design: Design) -> None:
        factor = self._options.interact
        n_levels = len(design.factors[factor].levels)
        has = f"Among the samples of {design.trait}, {factor} has {count(n_levels, 'level')}"
        if n_levels < 2:
            raise InputError(f"{has}, and --interact needs two or more.")
        if n_levels > MAX_INTERACTING_LEVELS:
            raise InputError(
                f"{has}, and the limit for --interact is {MAX_INTERACTING_LEVELS}. Join some levels. "
                "If it is a number, cut it into classes."
            )
        if len(design.values) > MAX_MIXED_SAMPLES and self._choice.relatedness(design.trait):
            raise InputError(
                f"{design.trait} has {len(design.values):,} values of lines in environments, and the limit with a "
                f"kinship is {MAX_MIXED_SAMPLES:,}. Fit families with --factors, or components with --covariates, and "
                "add --kinship none."
            )


def _fields_of(model: TraitModel, kind: Any) -> dict[str, Any]:
    return {field.name: getattr(model, field.name) for field in fields(kind)}
