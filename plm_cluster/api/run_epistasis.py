"""`epistasis`: open the inputs and, for each trait in turn, find its best pairs."""

import math
from contextlib import ExitStack
from typing import Any

import numpy as np
import pandas as pd

from .. import conversion
from ..analysis.bases import Bases
from ..analysis.design import Design, Designs
from ..analysis.markers import Chosen, choose_markers
from ..analysis.pairs import layout
from ..analysis.pairs.choices import TESTS, batches, check_model, check_options, n_folds, status_of
from ..analysis.pairs.inputs import Genome, Rounded, coding_for, read_genome
from ..analysis.plots import Plots
from ..comm import Comm
from ..engine.machine import Machine
from ..engine.reader import Rows
from ..engine.slice import Held
from ..errors import InputError, count
from ..options import EpistasisOptions
from ..results import CONVERTED, LEFT_OUT
from ..work.ledger import Page
from ..work.plots import PLOTS
from ..work.split import Duty, duties
from .inputs import open_map, open_store, preview
from .job import DRY_RUN
from .outcomes import EpistasisResult
from .pair_study import NoPairs, Study, setting_of, tile_memory
from .resumable import Finished, ResumableJob


def run(options: EpistasisOptions, comm: Comm, started: float, is_merge: bool = False) -> EpistasisResult:
    job = ResumableJob("epistasis", options, comm, started, is_merge)
    log, test = job.log, TESTS[options.test]
    check_options(options)
    with job.running(options.out, (*layout.NAMES, LEFT_OUT, PLOTS, CONVERTED), options.dry_run), ExitStack() as stack:
        machine = job.machine()
        stack.enter_context(machine)
        if options.dry_run:
            return _result(layout.stack([], test), _dry_run(job, options, machine))
        job.clock.enter("read")
        store, inputs = open_store(stack, job, options, machine.threads, expand=True)
        stack.enter_context(job.keeping(inputs.checksums))
        log.say(f"Genotypes: {conversion.summary(store)}.")
        coding = coding_for(store.coding, options)
        bases = Bases(options, store, comm, log, machine.threads, options.permute_within, status_of(options))
        designs = bases.designs
        marker_map = open_map(job, options, store)
        chosen = choose_markers(store, marker_map, options, comm, log)
        genome = read_genome(store, marker_map, options, comm, log)
        source: Rows = store if coding == store.coding else Rounded(store, coding)
        study = Study(job, options, machine, store, bases, source, marker_map, genome, chosen)
        mine = _duties(job, options, designs, _aspect(comm, chosen, genome))
        done = _each_trait(study, designs, mine)
        ranks = machine.usage(study.plan, pairs=study.own_pairs)
        if job.part:
            return _result(layout.stack([], test), job.finish_part(ranks))

        records = {trait: own.record for trait, own in done.items() if own.record}
        if not records:
            raise InputError("No trait has a pair to test. Loosen the filters, or widen --set1 and --set2.")
        job.name_left_out(store, designs.left_out_keys, designs.not_genotyped, chosen, done)
        job.keep_plots(Plots(store, marker_map, options, ()), {})
        result = comm.on_root(lambda: layout.stack([done[trait].tables for trait in records], test))
        facts = {
            "inputs": inputs.record,
            "n_samples": store.n_samples,
            "n_markers": chosen.total,
            "dosage_range": [coding.low, coding.high],
            "ranks": ranks,
            "pairs_tested": sum(record["pairs_tested"] for record in records.values()),
            "traits": records,
        }
        unasked = {layout.STEPS: not options.pair_steps, layout.PERMUTATIONS: not options.permutations}
        unasked |= {layout.FOLDS: result[layout.FOLDS].empty, layout.SEPARATED: result[layout.SEPARATED].empty}
        written = {name: table for name, table in result.items() if not unasked.get(name)}
        record = job.finish(
            written, facts, {"trait": designs.traits, "threads": machine.threads, "folds": n_folds(options)}
        )
        return _result(result, record)


def _result(found: dict[str, pd.DataFrame], record: dict[str, Any]) -> EpistasisResult:
    return EpistasisResult(**{name.removesuffix(".tsv"): table for name, table in found.items()}, run=record)


def _aspect(comm: Comm, chosen: Chosen, genome: Genome) -> float:
    """The larger set of markers over the smaller."""
    own = [len(chosen.mine) if flags is None else int(flags[chosen.mine].sum()) for flags in genome.sets]
    sizes = np.sum(comm.allgather(own), axis=0)
    return int(sizes.max()) / max(int(sizes.min()), 1)


def _duties(job: ResumableJob, options: EpistasisOptions, designs: Designs, aspect: float) -> list[Duty]:
    """A unit is the scan of one batch of replicates. A step needs all of the scan before it."""
    n_units = [len(batches(options, n)) for n in designs.sizes]
    if options.pair_steps > 1:
        job.warn_of_idle_parts(sum(n_units), "With --pair-steps a run splits only by trait and batch of permutations")
    return duties(job.part, n_units, None if options.pair_steps > 1 else aspect)


def _each_trait(study: Study, designs: Designs, mine: list[Duty]) -> dict[str, Finished]:
    def work(design: Design, duty: Duty, page: Page) -> Finished | None:
        try:
            return study.run(design, duty, page)
        except NoPairs as error:  # which must not cost the other traits' scans
            if len(designs.traits) == 1:
                raise InputError(str(error)) from None
            study.job.log.begin_report()
            study.job.log.warn(str(error))
            return Finished({}, None) if study.job.part and duty.is_first else None  # for the merge

    for trait, duty in zip(designs.traits, mine, strict=True):  # before any long work
        if duty.units:
            study.check(designs[trait])
    return study.job.each_trait(designs, mine, work)


def _dry_run(job: ResumableJob, options: EpistasisOptions, machine: Machine) -> dict[str, Any]:
    """Check the inputs and plan for the worst case, in which every marker varies and calls are missing."""
    with preview(job, options, machine.threads, expand=True) as seen:
        coding, n_samples = coding_for(seen.coding, options), seen.n_samples
        designs = seen.designs(job, options, options.permute_within, status_of(options))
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
    check_model(design, model := design.model(), options)
    source = Held(coding, n_samples, np.empty(0), np.empty(0))
    setting = setting_of(source, machine, design, True, options)
    duty = _duties(job, options, designs, aspect)[0]
    n_mine = math.ceil(seen.n_mine * (duty.strip.stop - duty.strip.start))
    work = tile_memory(setting, model, options, n_mine, seen.n_markers, host_bytes, not job.part)
    ranks = machine.planned(machine.plan(n_mine, source, job.log, work))
    job.log.say(f"There are up to {count(n_pairs, 'pair')} to test for each trait.")
    n_scans = sum(len(batches(options, n)) + max(options.pair_steps - 1, 0) for n in designs.sizes)
    shared = f", shared among {count(job.part.of, 'part')}" if job.part else ""
    job.log.say(f"The run makes {count(n_scans, 'scan')} of them{shared}.")
    job.log.say(DRY_RUN)
    return {"n_samples": n_samples, "n_markers": seen.n_markers, "pairs": n_pairs, "ranks": ranks}
