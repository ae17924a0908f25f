"""`epistasis`: open the inputs and, for each trait in turn, find its best pairs."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..comm import Comm
from ..engine.machine import Machine
from ..engine.reader import Rows
from ..engine.slice import Held
from ..errors import InputError, count
from ..methods.pairs.choices import TESTS, batches, check_model, check_options, n_folds, status_of
from ..options import EpistasisOptions
from ..results import CONVERTED, LEFT_OUT
from ..run.command import Assignment, Results, Tables, TraitCommand, TraitResult, Units
from ..run.job import Job
from ..run.plot_data import PLOTS
from ..run.split import shares_of
from ..study.designs import Designs
from ..study.inputs import StoreInputs, open_genotypes
from ..study.markers import Chosen
from ..study.pairs import Genome, Rounded, coding_for, read_genome
from ..study.preview import preview
from ..study.study import open_study
from ..study.traits import Traits
from ..tables.left_out import LeftOut
from ..tables.pairs import layout
from ..tables.plots import Plots
from .pair_scans import NoPairs, PairScans, setting_of, tile_memory


class EpistasisCommand(TraitCommand):
    """A trait's unit is the scan of one batch of its replicates. It can be cut into pieces, unless there are steps."""

    name = "epistasis"
    files = *layout.NAMES, LEFT_OUT, PLOTS, CONVERTED

    @classmethod
    def check(cls, options: EpistasisOptions) -> None:
        check_options(options)

    @classmethod
    def dry_run(cls, job: Job) -> dict[str, Any]:
        return _dry_run(job, job.options, job.machine)

    @classmethod
    def empty_tables(cls, options: EpistasisOptions) -> Tables:
        return layout.stack([], TESTS[options.test])

    @classmethod
    def open_inputs(cls, job: Job) -> StoreInputs:
        return open_genotypes(job, expand=True)

    def __init__(self, job: Job, inputs: StoreInputs) -> None:
        options: EpistasisOptions = job.options
        store = inputs.store
        self.job = job
        self._options = options
        self._coding = coding_for(store.coding, options)
        self._study = study = open_study(
            job,
            store,
            lambda: Traits(options, store, job.comm, job.log, job.threads, options.permute_within, status_of(options)),
        )
        genome = read_genome(store, study.map, options, job.comm, job.log)
        source: Rows = store if self._coding == store.coding else Rounded(store, self._coding)
        self._scans = PairScans(
            job, options, job.machine, store, study.samples, source, study.map, genome, study.chosen
        )
        self._units = _units(options, study.samples.designs, _aspect(job.comm, study.chosen, genome))
        shares = shares_of(job.part, list(self._units.counts.values()), self._units.aspect)
        for trait, share in zip(self._units.counts, shares, strict=True):  # before any long work
            if share.units:
                self._scans.check(study.samples.designs[trait])

    def units(self) -> Units:
        return self._units

    def compute_batch(self, batch: Sequence[Assignment]) -> Iterator[TraitResult | None]:
        ((trait, share, checkpoint),) = batch
        try:
            yield self._scans.run(self._study.samples.designs[trait], share, checkpoint)
        except NoPairs as error:  # which must not cost the other traits' scans
            if len(self._study.samples.names) == 1:
                raise InputError(str(error)) from None
            self.job.log.begin_report()
            self.job.log.warn(str(error))
            yield TraitResult({}, None) if self.job.part and share.is_first else None  # for the merge

    def ranks(self) -> list[dict[str, Any]]:
        return self.job.machine.usage(self._scans.plan, pairs=self._scans.own_pairs)

    def finish(self, found: dict[str, TraitResult]) -> Results:
        job = self.job
        options = self._options
        study = self._study
        records = {trait: result.record for trait, result in found.items() if result.record}
        if not records:
            raise InputError("No trait has a pair to test. Loosen the filters, or widen --set1 and --set2.")
        LeftOut.of_traits(study, found).write(job, study.store)
        Plots(study).write({})
        tables = job.comm.on_root(lambda: layout.stack([found[trait].tables for trait in records], TESTS[options.test]))
        facts = study.record() | {
            "dosage_range": [self._coding.low, self._coding.high],
            "pairs_tested": sum(record["pairs_tested"] for record in records.values()),
            "traits": records,
        }
        unasked = {layout.STEPS: not options.pair_steps, layout.PERMUTATIONS: not options.permutations}
        unasked |= {layout.FOLDS: tables[layout.FOLDS].empty, layout.SEPARATED: tables[layout.SEPARATED].empty}
        written = {name: table for name, table in tables.items() if not unasked.get(name)}
        resolved = {"trait": study.samples.names, "threads": job.threads, "folds": n_folds(options)}
        return Results(written, facts, resolved, returned=tables)


COMMAND = EpistasisCommand


def _aspect(comm: Comm, chosen: Chosen, genome: Genome) -> float:
    """The larger set of markers over the smaller."""
    own = [len(chosen.mine) if flags is None else int(flags[chosen.mine].sum()) for flags in genome.sets]
    sizes = np.sum(comm.allgather(own), axis=0)
    return int(sizes.max()) / max(int(sizes.min()), 1)


def _units(options: EpistasisOptions, designs: Designs, aspect: float) -> Units:
    """A step needs all of the scan before it."""
    counts = {trait: len(batches(options, n)) for trait, n in zip(designs.traits, designs.sizes, strict=True)}
    if options.pair_steps > 1:
        return Units(counts, "With --pair-steps a run splits only by trait and batch of permutations")
    return Units(counts, None, aspect=aspect)


def _dry_run(job: Job, options: EpistasisOptions, machine: Machine) -> dict[str, Any]:
    """Check the inputs and plan for the worst case, in which every marker varies and calls are missing."""
    seen = preview(job, expand=True)
    coding, n_samples = coding_for(seen.coding, options), seen.n_samples
    designs = seen.designs(job, options.permute_within, status_of(options))
    n_pairs, host_bytes = seen.n_markers * (seen.n_markers - 1) // 2, 0
    aspect = 1.0
    if seen.store and seen.chosen:
        genome = read_genome(seen.store, seen.map, options, job.comm, job.log)
        aspect = _aspect(job.comm, seen.chosen, genome)
        n_pairs, host_bytes = (
            genome.space(seen.chosen.all(job.comm)).n_pairs,
            genome.n_bytes,
        )
    elif options.set1 or options.set2:
        job.log.say("--set1 and --set2 are checked only against a store, so they are ignored here.")
    design = max(designs, key=lambda design: len(design.values))
    check_model(design, model := design.fit(), options)
    source = Held(coding, n_samples, np.empty(0), np.empty(0))
    setting = setting_of(source, machine, design, True, options)
    units = _units(options, designs, aspect)
    job.warn_of_idle_parts(sum(units.counts.values()), units.why_so_few)
    duty = shares_of(job.part, list(units.counts.values()), units.aspect)[0]
    n_mine = math.ceil(seen.n_mine * (duty.strip.stop - duty.strip.start))
    work = tile_memory(setting, model, options, n_mine, seen.n_markers, host_bytes, not job.part)
    ranks = machine.planned(machine.plan(n_mine, source, job.log, work))
    job.log.say(f"There are up to {count(n_pairs, 'pair')} to test for each trait.")
    n_scans = sum(len(batches(options, n)) + max(options.pair_steps - 1, 0) for n in designs.sizes)
    shared = f", shared among {count(job.part.of, 'part')}" if job.part else ""
    job.log.say(f"The run makes {count(n_scans, 'scan')} of them{shared}.")
    return {"n_samples": n_samples, "n_markers": seen.n_markers, "pairs": n_pairs, "ranks": ranks}
