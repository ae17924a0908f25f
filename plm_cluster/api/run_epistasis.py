"""`epistasis`: open the inputs and, for each trait in turn, find its best pairs."""

from contextlib import ExitStack
from typing import Any

import numpy as np
import pandas as pd

from .. import conversion
from ..analysis.design import Designs
from ..analysis.forward_tables import MODEL
from ..analysis.markers import choose_markers
from ..analysis.pairs import layout
from ..analysis.pairs.choices import TESTS, check_model, check_options, n_folds, status_of
from ..analysis.pairs.inputs import Rounded, coding_for, conditioned_markers, read_genome
from ..comm import Comm
from ..engine.machine import Machine
from ..engine.reader import Rows
from ..engine.slice import Held
from ..errors import InputError, count
from ..files import checksum
from ..options import EpistasisOptions
from ..store import Store
from . import EpistasisResult
from .inputs import CONVERTED, input_record, open_map, open_store, preview
from .job import Job
from .pair_study import Done, NoPairs, Study, setting_of, tile_memory


def run(options: EpistasisOptions, comm: Comm, started: float) -> EpistasisResult:
    job = Job("epistasis", options, comm, started)
    log = job.log
    check_options(options)
    with job.running(options.out, (*layout.NAMES, CONVERTED), options.dry_run), ExitStack() as stack:
        machine = Machine(comm, options.mode, options.threads, options.host_memory, options.device_memory)
        stack.enter_context(machine)
        if options.dry_run:
            return _result(layout.stack([], TESTS[options.test]), _dry_run(job, options, machine))
        job.clock.enter("read")
        store, inputs = open_store(stack, job, options, machine.threads)
        log.say(f"Genotypes: {conversion.summary(store)}.")
        coding = coding_for(store.coding, options)
        designs = Designs(options, store.samples, log, options.permute_within, status_of(options))
        marker_map = open_map(job, options, store)
        chosen = choose_markers(store, marker_map, options, comm, log)
        conditioned = _conditioned(comm, options, designs, store)
        if options.condition:
            inputs.append(input_record("condition", options.condition / MODEL, checksum(options.condition / MODEL)))
        genome = read_genome(store, marker_map, options, comm, log)
        source: Rows = store if coding == store.coding else Rounded(store, coding)
        done = _each_trait(
            Study(job, options, machine, store, source, marker_map, genome, chosen), designs, conditioned
        )

        result = comm.on_root(lambda: layout.stack([own.tables for own in done], TESTS[options.test]))
        facts = {
            "inputs": inputs,
            "n_samples": store.n_samples,
            "n_markers": chosen.total,
            "ranks": machine.usage(done[-1].plan, pairs=sum(own.report.scans.own_pairs for own in done)),
            "pairs_tested": sum(own.report.scans.outcomes["tested"] for own in done),
            "traits": {own.report.design.trait: own.report.record() for own in done},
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


def _each_trait(study: Study, designs: Designs, conditioned: dict[str, list[int]]) -> list[Done]:
    """A trait with no pairs must not cost the others' scans."""
    for design in designs:  # before any long work
        study.model(design, conditioned[design.trait])
    done = []
    for design in designs:
        try:
            done.append(study.run(design, conditioned[design.trait]))
        except NoPairs as error:
            if not done and design.trait == designs.traits[-1]:
                raise InputError(str(error)) from None
            study.job.log.warn(str(error))
    return done


def _conditioned(comm: Comm, options: EpistasisOptions, designs: Designs, store: Store) -> dict[str, list[int]]:
    if (folder := options.condition) is None:
        return {trait: [] for trait in designs.traits}
    return comm.on_root(lambda: conditioned_markers(folder, designs.traits, store))


def _dry_run(job: Job, options: EpistasisOptions, machine: Machine) -> dict[str, Any]:
    """Check the inputs and plan for the worst case, in which every marker varies and calls are missing."""
    with preview(job, options) as seen:
        coding, n_samples = coding_for(seen.coding, options), seen.n_samples
        designs = Designs(options, seen.samples, job.log, options.permute_within, status_of(options))
        n_pairs, host_bytes = seen.n_markers * (seen.n_markers - 1) // 2, 0
        if seen.store and seen.chosen:
            _conditioned(job.comm, options, designs, seen.store)
            genome = read_genome(seen.store, seen.map, options, job.comm, job.log)
            n_pairs, host_bytes = (
                genome.space(np.concatenate(job.comm.allgather(seen.chosen.mine))).n_pairs,
                genome.n_bytes,
            )
        elif options.set1 or options.set2 or options.condition:
            job.log.say("--set1, --set2 and --condition are checked only against a store, so they are ignored here.")
    design = max(designs, key=lambda design: len(design.values))
    check_model(design, model := design.model(), options)
    source = Held(coding, n_samples, np.empty(0), np.empty(0))
    setting = setting_of(source, machine, design, True, options)
    work = tile_memory(setting, model, options, seen.n_mine, seen.n_markers, host_bytes)
    ranks = machine.planned(machine.plan(seen.n_mine, source, job.log, work))
    job.log.say(f"There are up to {count(n_pairs, 'pair')} to test for each trait.")
    job.log.say("This was a dry run, so nothing was computed or written.")
    return {"n_samples": n_samples, "n_markers": seen.n_markers, "pairs": n_pairs, "ranks": ranks}
