"""`predict`: write each sample's genomic prediction, from a trait or from the marker effects of an earlier run."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from ..errors import InputError
from ..log import Log
from ..methods.predict.validation import cross_validate
from ..options import PredictOptions
from ..options.base import flag
from ..results import CONVERTED, LEFT_OUT
from ..run.command import Assignment, Results, TraitCommand, TraitResult, Units
from ..run.job import Job
from ..store import Store
from ..study.inputs import StoreInputs, open_genotypes
from ..study.known_effects import EFFECTS
from ..study.named import conditioned_markers
from ..study.prediction import Training, training_designs
from ..study.preview import has_store, preview
from ..tables.labels import stacked
from ..tables.left_out import LeftOut
from ..tables.predict import FOLDS, PREDICTIONS, Trained, say_trained, trained_record, trained_tables
from .predict_from_effects import FromEffects

_OF_TRAINING = (
    *("pheno", "covariate_file", "covariates", "factors", "condition", "kinship", "transform", "folds", "fold_by"),
    *("min_maf", "min_mac", "max_missing"),
)


class PredictCommand(TraitCommand):
    name = "predict"
    files = PREDICTIONS, EFFECTS, FOLDS, LEFT_OUT, CONVERTED

    @classmethod
    def check(cls, options: PredictOptions) -> None:
        if options.effects is not None:
            declared = options.declared()
            for name in _OF_TRAINING:
                value = getattr(options, name)
                if hasattr(value, "shape") or value != declared[name].default:
                    raise InputError(f"--effects applies a model that is already trained, so leave {flag(name)} out.")
        elif options.pheno is None:
            raise InputError("Give --pheno to train a model, or --effects to apply that of an earlier `plm predict`.")
        if options.folds and options.fold_by:
            raise InputError("Give either --folds, for random folds, or --fold-by.")
        if options.given_kinship is None and options.kinship == "none":
            raise InputError("`plm predict` always has a kinship. `plm fit` predicts from named markers alone.")

    @classmethod
    def check_traits(cls, options: PredictOptions, store: Store) -> None:
        if options.pheno is not None:
            designs = training_designs(options, store.samples, Log(speaks=False))
            conditioned_markers(options.condition, designs.traits, store)

    @classmethod
    def preview(cls, job: Job) -> dict[str, Any] | None:
        if has_store(job):
            return None
        seen = preview(job)
        if job.options.pheno is not None:
            training_designs(job.options, seen.samples, job.log)
        job.log.say("The markers, the memory and any earlier run are checked only against a store.")
        return {"n_samples": seen.n_samples, "n_markers": seen.n_markers}

    @classmethod
    def open_inputs(cls, job: Job) -> StoreInputs:
        return open_genotypes(job, expand=True)

    def __init__(self, job: Job, inputs: StoreInputs) -> None:
        self.job = job
        self._source = (_FromTraits if job.options.effects is None else FromEffects)(job, inputs.store)

    def planned(self) -> dict[str, Any]:
        return self._source.study.record()

    def units(self) -> Units:
        return Units(dict.fromkeys(self._source.traits, 1), "A prediction splits only by trait")

    def group_of(self, trait: str) -> Hashable:
        return self._source.group_of(trait)

    def compute_batch(self, batch: Sequence[Assignment]) -> Iterator[TraitResult]:
        for assignment in batch:
            self.job.log.begin_report()
            yield self._source.result(assignment.trait)

    def ranks(self) -> list[dict[str, Any]]:
        return self.job.machine.usage(None, markers=len(self._source.study.chosen.mine))

    def finish(self, found: dict[str, TraitResult]) -> Results:
        of_traits = [result.tables for result in found.values()]
        tables = self.job.comm.on_root(lambda: stacked(of_traits, (PREDICTIONS, EFFECTS, FOLDS)))
        study = self._source.study
        self._source.left_out(found).write(self.job, study.store)
        facts = study.record() | {
            "dosage_range": [study.store.coding.low, study.store.coding.high],
            "traits": {trait: result.record for trait, result in found.items()},
        }
        return Results(tables, facts, {"trait": self._source.traits, "threads": self.job.threads})


COMMAND = PredictCommand


class _FromTraits:
    """Train a model for each trait."""

    def __init__(self, job: Job, store: Store) -> None:
        self._job = job
        self._training = Training(job, store)
        self.study = self._training.study
        self.traits = self._training.designs.traits

    def group_of(self, trait: str) -> Hashable:
        return self._training.designs.sample_sets[trait]

    def result(self, trait: str) -> TraitResult:
        """Collective."""
        job = self._job
        with job.computing():
            trained = self._trained(trait)
        record = trained_record(trained, self._training)
        say_trained(trait, record, job.log)
        tables = trained_tables(trained, self._training) if job.comm.is_root else {}
        markers = self._training.markers
        return TraitResult(tables, record, left_out_keys=markers.tally["left_out_keys"] if markers else None)

    def left_out(self, found: dict[str, TraitResult]) -> LeftOut:
        designs = self._training.designs
        markers = {trait: result.left_out_keys for trait, result in found.items() if result.left_out_keys is not None}
        return LeftOut(designs.left_out_keys, designs.not_genotyped, self.study.chosen.left_out_keys, markers)

    def _trained(self, trait: str) -> Trained:
        job = self._job
        training = self._training
        design = training.designs[trait]
        terms = training.terms(design)
        solver = training.solver(design)
        columns = terms.columns(solver.has_trait, np.arange(len(terms.loci)))
        solution, values = solver.predict(columns, design.values)
        marker_effects = None
        if markers := training.markers:
            if not job.options.plain:
                values = values.with_unseen(solution.ratio * markers.unseen)
            effects = markers.effects(np.flatnonzero(solver.has_trait), solution.ratio * solution.weights)
            of_ranks = job.comm.gather(np.array([markers.indices, markers.mean_codes, effects]))
            marker_effects = np.hstack(of_ranks) if of_ranks else None
        validation = None
        if folds := training.folds(design):
            with job.log.progress("Cross-validating", len(folds.levels), "folds") as done:
                threshold = training.loci_threshold
                tries_epistatic = not job.options.plain
                validation = cross_validate(
                    trait, solver, terms, design.values, folds, solution, threshold, tries_epistatic, done
                )
        return Trained(design, columns, solution, values, marker_effects, validation)
