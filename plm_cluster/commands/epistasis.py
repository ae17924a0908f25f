"""`epistasis`: open the inputs and, for each trait in turn, find its best pairs."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from ..comm import Comm
from ..engine.pairs.statistic import Adjusts
from ..engine.reader import RowSource
from ..engine.rounded import RoundedDosages
from ..errors import InputError, some
from ..log import Log
from ..methods.pairs.choices import TESTS
from ..methods.pairs.mixed import CANDIDATES_PER_ROW
from ..methods.pairs.search import expected_refits
from ..options import EpistasisOptions
from ..results import CONVERTED, LEFT_OUT
from ..run.choices import chosen_once
from ..run.command import Assignment, Results, Tables, TraitCommand, TraitResult, Units
from ..run.job import Job
from ..run.plot_data import PLOTS
from ..run.split import shares_of
from ..store import Store
from ..study.expected_time import say_expected_time
from ..study.inputs import StoreInputs, open_genotypes
from ..study.pairs import coding_for, read_pair_markers, status_of
from ..study.study import open_study
from ..study.traits import Traits
from ..tables.labels import stacked
from ..tables.left_out import LeftOut
from ..tables.pairs import layout
from ..tables.plots import PlotData
from .pairs.checks import check_model, check_options, check_related
from .pairs.dry_run import plan_pairs
from .pairs.settings import aspect_of, finds_main_loci, model_for_pairs, n_folds, search_settings, units_of
from .pairs.traits import NoPairs, TraitMerger, TraitScanner, TraitWorker


class EpistasisCommand(TraitCommand):
    """A trait's unit is the scan of one batch of its replicates. It can be cut into pieces, unless there are steps."""

    name = "epistasis"
    files = *layout.NAMES, LEFT_OUT, PLOTS, CONVERTED

    @classmethod
    def check(cls, options: EpistasisOptions) -> None:
        check_options(options)

    @classmethod
    def check_traits(cls, options: EpistasisOptions, store: Store) -> None:
        coding_for(store.coding, options)  # which refuses a test that cannot take these genotypes
        _traits_of(options, store, Comm(), Log(speaks=False))

    @classmethod
    def preview(cls, job: Job) -> dict[str, Any]:
        return plan_pairs(job)

    @classmethod
    def empty_tables(cls, options: EpistasisOptions) -> Tables:
        return layout.empty_tables(TESTS[options.test], options.plain)

    @classmethod
    def open_inputs(cls, job: Job) -> StoreInputs:
        return open_genotypes(job, expand=True)

    def __init__(self, job: Job, inputs: StoreInputs) -> None:
        options: EpistasisOptions = job.options
        store = inputs.store
        self.job = job
        self._options = options
        self._coding = coding_for(store.coding, options)
        self._study = open_study(job, store, partial(_traits_of, options, store, job.comm, job.log))
        self._sources = self._sources_of_traits()
        self._markers = read_pair_markers(job, store, self._study.map)
        self._study.samples.choose_models(job, self._study.map, partial(check_related, options))
        self._say_default_test()
        self._worker: TraitWorker = TraitScanner(job, self._study, self._sources, self._markers)
        aspect = aspect_of(self._markers, self._study.chosen, job.comm)
        self._units = units_of(options, self._study.samples.designs, aspect)
        self._check_models()
        n_pairs = self._study.chosen.total**2 / 2
        say_expected_time(
            self._study, expected_refits(search_settings(options), CANDIDATES_PER_ROW, n_pairs, job.comm.size)
        )

    def units(self) -> Units:
        return self._units

    def group_of(self, trait: str) -> int | None:
        return self._study.samples.choice.group(trait)

    def compute_batch(self, batch: Sequence[Assignment]) -> Iterator[TraitResult | None]:
        for assignment in batch:
            try:
                yield self._worker.run(assignment)
            except NoPairs as error:
                yield self._without_pairs(assignment, str(error))

    def merge(self) -> dict[str, TraitResult]:
        self._worker = TraitMerger(self.job, self._study, self._sources, self._markers)
        return self.compute()

    def ranks(self) -> list[dict[str, Any]]:
        return self.job.machine.usage(self._worker.plan, pairs=self._worker.n_pairs_seen)

    def finish(self, found: dict[str, TraitResult]) -> Results:
        job = self.job
        options = self._options
        study = self._study
        records = {trait: result.record for trait, result in found.items() if result.record}
        if not records:
            raise InputError("No trait has a pair to test. Loosen the filters, or widen --set1 and --set2.")
        LeftOut.of_traits(study, found).write(job, study.store)
        PlotData(study).write({})

        of_traits = [found[trait].tables for trait in records]
        tables = job.comm.on_root(lambda: stacked(of_traits, layout.NAMES))
        is_written = {
            layout.STEPS: bool(options.pair_steps),
            layout.PERMUTATIONS: bool(options.permutations),
            layout.FOLDS: not tables[layout.FOLDS].empty,
            layout.SEPARATED: not tables[layout.SEPARATED].empty,
        }
        written = {name: table for name, table in tables.items() if is_written.get(name, True)}
        facts = study.record() | {
            "dosage_range": [self._coding.low, self._coding.high],
            "pairs_tested": sum(record["pairs_tested"] for record in records.values()),
            "traits": {trait: {"model": self._model_name(trait, record)} | record for trait, record in records.items()},
        }
        if finds_main_loci(options):
            job.ledger.choices["condition"] = {trait: record["conditioned_on"] for trait, record in records.items()}
        resolved = {"trait": study.samples.names, "threads": job.threads, "folds": n_folds(options)}
        statuses = study.samples.designs.statuses
        if options.test == "auto" and len(statuses) in (0, len(study.samples.names)):
            resolved["test"] = "logistic" if statuses else "linear"
        return Results(written, facts, resolved, returned=tables)

    def _model_name(self, trait: str, record: dict[str, Any]) -> str | None:
        """None for a test that fits no model."""
        if TESTS[self._options.test].adjusts == Adjusts.NOTHING:
            return None
        choice = self._study.samples.choice
        if "case" not in record:
            return choice.name(trait)
        return "logistic-mixed" if choice.relatedness(trait) else "logistic"

    def _sources_of_traits(self) -> dict[str, RowSource]:
        """The genotypes as each trait's pairs are tested."""
        store = self._study.store
        traits = self._study.samples
        statuses = set(traits.designs.statuses)
        codings = {trait: coding_for(store.coding, self._options, trait in statuses) for trait in traits.names}
        if set(codings.values()) == {store.coding}:
            return dict.fromkeys(codings, store)
        rounded = RoundedDosages(store)
        return {trait: store if coding == store.coding else rounded for trait, coding in codings.items()}

    def _say_default_test(self) -> None:
        statuses = self._study.samples.designs.statuses
        if self._options.test == "auto" and statuses:
            chosen_once(self.job, "test", lambda: dict.fromkeys(statuses, "logistic"))
            calls = "" if self._coding.bits == 2 else " of the nearest calls"
            self.job.log.say(f"Two values, and so the logistic test{calls}: {some(statuses)}. --test chooses another.")

    def _check_models(self) -> None:
        """Check all the traits of which this job has a share, before the long work of the first."""
        counts = self._units.counts
        shares = shares_of(self.job.part, list(counts.values()), self._units.aspect)
        for trait, share in zip(counts, shares, strict=True):
            if share.units:
                model = model_for_pairs(self._study.samples, trait)
                check_model(model.design, model.fit(), self._options)

    def _without_pairs(self, assignment: Assignment, message: str) -> TraitResult | None:
        """A trait that has no pair to test must not cost the other traits their scans."""
        if len(self._study.samples.names) == 1:
            raise InputError(message) from None
        self.job.log.begin_report()
        self.job.log.warn(message)
        if self.job.part and assignment.share.is_first:
            return TraitResult({}, None)  # this tells the merge of the trait, and carries the warning
        return None


COMMAND = EpistasisCommand


def _traits_of(options: EpistasisOptions, store: Store, comm: Comm, log: Log) -> Traits:
    return Traits(options, store, comm, log, options.permute_within, status_of(options))
