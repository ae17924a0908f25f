"""`fit`: write each trait's coefficients, ANOVA and fitted values."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import count
from ..genotypes import CALLS
from ..log import Log
from ..methods.linear_fit import FittedFormula, described, described_status, least_squares_fit, with_terms
from ..models.design import Design
from ..results import CONVERTED, LEFT_OUT
from ..run.command import Command, Results
from ..run.job import Job
from ..study.choice import ModelChoice, designs_and_kinship
from ..study.designs import Designs
from ..study.formula import Formula
from ..study.inputs import SampleInputs, open_samples
from ..study.named import MODEL
from ..study.sexes import choose_sex
from ..study.status import Status
from ..study.study import open_map
from ..tables.labels import marker_labels, stacked
from ..tables.left_out import LeftOut
from ..tables.linear_fit import ANOVA, FITTED, FittedTrait, fit_tables, report_fit

if TYPE_CHECKING:
    from ..models.logistic import ModelFields

_ROW_BYTES = 250  # for a row of fitted.tsv
_VALUE_BYTES = 32  # for each coefficient and sample: its column, its place in the basis, and their copies
_LOGISTIC_VALUE_BYTES = 64


class FitCommand(Command[list[FittedTrait]]):
    """Every rank fits every trait."""

    name = "fit"
    files = MODEL, ANOVA, FITTED, LEFT_OUT, CONVERTED

    @classmethod
    def open_inputs(cls, job: Job) -> SampleInputs:
        return open_samples(job)

    def __init__(self, job: Job, inputs: SampleInputs) -> None:
        self._job = job
        self._store = inputs.store
        self._samples = inputs.samples

        def designs_of(log: Log, in_kinship: np.ndarray | None) -> Designs:
            return Designs(job.options, inputs.samples, log, status=Status.of(job.options), in_kinship=in_kinship)

        self._designs, given_kinship = designs_and_kinship(job.options, inputs.samples, job.comm, job.log, designs_of)
        self._map = open_map(job, inputs.store) if inputs.store else None
        if inputs.store:
            choose_sex(job, inputs.store, self._map, self._designs)
        self._formula = Formula(job.options, self._designs, inputs.store)
        self._choice = ModelChoice(job, inputs.store, self._map, self._designs, given_kinship)
        self._plan_memory()
        if any(map(self._choice.relatedness, self._designs.traits)):
            from ..study.expected_time import say_time_of_fit  # which least squares never needs

            say_time_of_fit(job, self._choice, self._designs, inputs.store.n_markers if inputs.store else 0)

    def compute(self) -> list[FittedTrait]:
        traits = self._designs.traits
        found = {}
        for trait in sorted(traits, key=self._designs.sample_sets.__getitem__):  # those that share a matrix together
            with self._job.computing():  # which is also a point at which all the ranks can stop
                found[trait] = self._fit(self._designs[trait])
        return [found[trait] for trait in traits]

    def ranks(self) -> list[dict[str, Any]]:
        return self._job.machine.usage(None)

    def finish(self, found: list[FittedTrait]) -> Results:
        marker_cells = {}
        if self._store:
            markers = [marker for marker in found[0].markers if marker is not None]  # All the traits have the same.
            marker_cells = marker_labels(self._store, self._map, markers)
        has_nominal = any(fitted.fit.anova.tail_scores is not None for fitted in found)
        of_traits = []
        for fitted in found:
            tables = fit_tables(fitted, self._samples, marker_cells, has_nominal)
            report_fit(fitted, tables, self._job.log)
            of_traits.append(tables)
        if self._store:
            LeftOut(self._designs.left_out_keys, self._designs.not_genotyped).write(self._job, self._store)
        joined = stacked(of_traits, (MODEL, ANOVA, FITTED))
        records = {fitted.trait: {"model": self._choice.name(fitted.trait), **fitted.record()} for fitted in found}
        facts = {"n_samples": len(self._samples), "traits": records}
        return Results(joined, facts, {"trait": self._designs.traits})

    def _plan_memory(self) -> None:
        """All the traits' tables are held until the end, and one trait's columns at a time."""
        machine = self._job.machine
        n_samples = len(self._samples)
        n_traits = len(self._designs.traits)
        machine.set_aside(self._choice.host_bytes, 0)
        table_bytes = _ROW_BYTES * n_traits * n_samples
        machine.keep_room(f"Holding the results of {count(n_traits, 'trait')}", table_bytes, "fewer traits")
        for design in self._designs:
            n_columns = self._formula.n_coefficients(design)
            value_bytes = _LOGISTIC_VALUE_BYTES if self._choice.is_logistic(design.trait) else _VALUE_BYTES
            what = f"Fitting {count(n_columns, 'coefficient')} for {design.trait}"
            machine.make_room(what, value_bytes * n_columns * n_samples, "fewer terms or levels")
        machine.say_need(self._job.log)

    def _fit(self, design: Design) -> FittedTrait:
        terms = self._formula.terms(design)
        columns = [term.columns for term in terms]
        is_logistic = self._choice.is_logistic(design.trait)
        fit, variances = (self._logistic if is_logistic else self._linear)(design, columns)
        observed = np.full(len(self._samples), np.nan)
        observed[design.analysed] = design.values
        is_shown = self._formula.has_known_levels(design) & ~np.isnan(fit.fitted)
        for is_unwanted in self._designs.unwanted.values():
            is_shown &= ~is_unwanted
        return FittedTrait(
            design.trait,
            terms=[term.term for term in terms],
            markers=[term.marker for term in terms],
            fit=fit,
            observed=observed,
            is_shown=is_shown,
            samples_left_out=design.left_out,
            variances=variances,
            is_logistic=is_logistic,
        )

    def _linear(self, design: Design, columns: list[np.ndarray]) -> tuple[FittedFormula, Mapping[str, Any] | None]:
        """Collective. A mixed model's variances are fitted with all the terms."""
        relatedness = self._choice.relatedness(design.trait)
        if relatedness is None:
            return described(least_squares_fit(design, columns), columns), None
        from ..models.iterative import IterativeModel  # which least squares never needs
        from ..models.mixed import MixedModel

        fields = self._model_fields(design, columns)
        model: IterativeModel | MixedModel
        if kinship := self._choice.resident_kinship(design.trait):
            model = IterativeModel(*fields, kinship).estimated()
        else:
            model = MixedModel(*fields, relatedness).estimated()
        return described(model.fit(), columns), model.variances

    def _logistic(self, design: Design, columns: list[np.ndarray]) -> tuple[FittedFormula, Mapping[str, Any] | None]:
        """Collective."""
        from ..models.logistic import logistic_model

        relatives = self._choice.relatives(design.trait)
        model = logistic_model(self._model_fields(design, columns), self._job.comm, relatives).estimated()
        return described_status(model.fit(), columns, is_calibrated=not self._job.options.plain), model.variances

    def _model_fields(self, design: Design, columns: list[np.ndarray]) -> "ModelFields":
        """Of a model whose design has all the terms, and that tests no marker."""
        from ..engine.slice import HeldRows

        no_markers = HeldRows(CALLS, len(self._samples), np.empty(0), np.empty(0))
        return with_terms(design, columns), no_markers, [], 1.0, 0.0


COMMAND = FitCommand
