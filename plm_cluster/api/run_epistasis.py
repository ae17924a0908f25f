"""`epistasis`: open the inputs and, for each trait, share out its pairs, scan them, and tabulate the best."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from .. import conversion
from ..analysis.design import Design, Designs
from ..analysis.markers import Chosen, choose_markers
from ..analysis.pairs import tables
from ..analysis.pairs.inputs import MODEL, Genome, Rounded, coding_for, conditioned_markers, read_genome
from ..analysis.pairs.report import Report
from ..analysis.pairs.search import LEAST_DF_RESID, TESTS, Search, traits_per_scan
from ..backends.base import Filters
from ..backends.tiles import Limits
from ..comm import Comm
from ..engine.machine import Machine
from ..engine.pairs.memory import TileMemory
from ..engine.pairs.scan import Scanner
from ..engine.pairs.space import Space
from ..engine.pairs.statistic import Setting
from ..engine.plan import Plan
from ..engine.reader import Rows, read_rows
from ..engine.slice import Held
from ..engine.sweep import Sweeper
from ..errors import InputError, count
from ..files import checksum
from ..formats.maps import MarkerMap
from ..log import Log
from ..options import EpistasisOptions
from ..stats.model import Model
from ..store import Store
from . import EpistasisResult
from .inputs import CONVERTED, input_record, open_map, open_store, preview
from .job import Job


def run(options: EpistasisOptions, comm: Comm, started: float) -> EpistasisResult:
    job = Job("epistasis", options, comm, started)
    log = job.log
    if options.permute_within and not options.permutations:
        raise InputError("--permute-within needs --permutations, to say how many.")
    with job.running(options.out, (*tables.COLUMNS, CONVERTED), options.dry_run), ExitStack() as stack:
        machine = Machine(comm, options.mode, options.threads, options.host_memory, options.device_memory)
        stack.enter_context(machine)
        if options.dry_run:
            return _result(tables.stack([]), _dry_run(job, options, machine))
        job.clock.enter("read")
        store, inputs = open_store(stack, job, options, machine.threads)
        log.say(f"Genotypes: {conversion.summary(store)}.")
        coding = coding_for(store.coding, options)
        designs = Designs(options, store.samples, log, options.permute_within)
        marker_map = open_map(job, options, store)
        chosen = choose_markers(store, marker_map, options, comm, log)
        conditioned = _conditioned(comm, options, designs, store)
        if options.condition:
            inputs.append(input_record("condition", options.condition / MODEL, checksum(options.condition / MODEL)))
        genome = read_genome(store, marker_map, options, comm, log)
        source: Rows = store if coding == store.coding else Rounded(store, coding)
        study = _Study(job, options, machine, store, source, marker_map, genome, chosen)
        for design in designs:  # before any long work
            study.model(design, conditioned[design.trait])
        done = [study.run(design, conditioned[design.trait]) for design in designs]

        result = comm.on_root(lambda: tables.stack([own.tables for own in done]))
        facts = {
            "inputs": inputs,
            "n_samples": store.n_samples,
            "n_markers": chosen.total,
            "ranks": machine.usage(done[-1].plan, pairs=sum(own.report.scans.own_pairs for own in done)),
            "pairs_tested": sum(own.report.scans.outcomes["tested"] for own in done),
            "traits": {own.report.design.trait: own.report.record() for own in done},
        }
        unasked = {tables.STEPS: not options.pair_steps, tables.PERMUTATIONS: not options.permutations}
        written = {name: table for name, table in result.items() if not unasked.get(name)}
        record = job.finish(written, facts, {"trait": designs.traits, "threads": machine.threads})
        return _result(result, record)


def _result(found: dict[str, pd.DataFrame], record: dict[str, Any]) -> EpistasisResult:
    return EpistasisResult(**{name.removesuffix(".tsv"): table for name, table in found.items()}, run=record)


@dataclass(frozen=True)
class _Done:
    report: Report
    tables: dict[str, pd.DataFrame]  # on the root
    plan: Plan


@dataclass(frozen=True)
class _Study:
    """Its methods are collective."""

    job: Job
    options: EpistasisOptions
    machine: Machine
    store: Store
    source: Rows
    marker_map: MarkerMap | None
    genome: Genome
    chosen: Chosen

    def model(self, design: Design, conditioned: list[int]) -> Model:
        model, store = design.model(), self.store
        for index in conditioned:
            codes = store.coding.unpack(read_rows(store, np.array([index])), store.n_samples)[:, design.analysed]
            model.add(model.project(store.coding.impute(codes)))
        _check_model(design, model)
        return model

    def run(self, design: Design, conditioned: list[int]) -> _Done:
        job, options, machine, comm, log = self.job, self.options, self.machine, self.job.comm, self.job.log
        model = self.model(design, conditioned)
        kept, left_out, has_missing = self._survey(design, model)
        space = Space(*(kept if flags is None else kept[flags[kept]] for flags in self.genome.sets))
        if not space.n_pairs:
            raise InputError(
                f"{design.trait} has no pair to test: the filters leave {count(len(kept), 'marker')} that vary"
                + (f", with {len(space.visitors):,} in the smaller set." if options.set1 or options.set2 else ".")
            )

        job.clock.enter("start")
        mine = space.share(comm.rank, comm.size)
        setting = _setting(self.source, machine, design, has_missing, options)
        work = _tile_memory(setting, model, options, len(mine), len(space.owned), self.genome.n_bytes)
        markers = machine.allocate(self.source, mine, machine.plan(len(mine), self.source, log, work), log, work)
        setting = replace(setting, backend=markers.backend)
        scanner = Scanner(markers, space, self.genome.places, comm, markers.plan.work.block)
        search = Search(scanner, setting, model, design.strata, options, log)
        search.rehearse()
        job.clock.enter("read")
        with log.progress("Reading genotypes", markers.host_end, "markers") as done:
            markers.load(done)
        with job.computing():
            report = Report(design, len(kept), left_out, conditioned, search.run(design.trait), options)
            own = {}
            if comm.is_root:
                maker = tables.Tables(design, setting, model, self.store, self.marker_map, self.genome.places, options)
                report.say(own := maker.of(report.scans), log)
        return _Done(report, own, markers.plan)

    def _survey(self, design: Design, model: Model) -> tuple[np.ndarray, dict[str, int], bool]:
        """The markers that vary and pass the filters, so that the pairs of just those can be shared evenly; the count
        of the others; and whether any call is missing.
        """
        job, machine, mine, (first, second) = self.job, self.machine, self.chosen.mine, self.genome.sets
        job.clock.enter("start")
        machine.release()
        wanted = mine if first is None or second is None else mine[first[mine] | second[mine]]
        plan = machine.plan(len(wanted), self.source, Log(speaks=False))
        markers = machine.allocate(self.source, wanted, plan.in_store_only(), job.log)
        job.clock.enter("read")
        markers.load(lambda _: None)
        filters = Filters(model.n, self.source.coding.top, self.options.max_missing, self.options.min_maf)
        sweeper = Sweeper(markers, design.analysed, filters, None, job.log)
        for _ in sweeper.sweep(model.residual[None]):
            pass
        tally = {"in_neither_set": len(mine) - len(wanted)} | sweeper.tally
        parts = job.comm.allgather((wanted[markers.backend.to_host(markers.state.css) > 0], tally))
        del markers, sweeper
        machine.release()
        reasons = ("in_neither_set", "max_missing", "min_maf", "constant", "with_missing")
        counts = {reason: sum(own.get(reason, 0) for _, own in parts) for reason in reasons}
        has_missing = bool(counts.pop("with_missing"))
        return np.concatenate([kept for kept, _ in parts]), self.chosen.left_out | counts, has_missing


def _conditioned(comm: Comm, options: EpistasisOptions, designs: Designs, store: Store) -> dict[str, list[int]]:
    if (folder := options.condition) is None:
        return {trait: [] for trait in designs.traits}
    return comm.on_root(lambda: conditioned_markers(folder, designs.traits, store))


def _check_model(design: Design, model: Model) -> None:
    if model.is_perfect:
        raise InputError(f"The covariates explain all of {design.trait}, which leaves nothing for a pair to explain.")
    if model.df_resid < LEAST_DF_RESID:
        raise InputError(
            f"{design.trait} has {count(model.n, 'sample')} for {count(model.rank, 'fixed effect')}, which leaves too "
            "few degrees of freedom to test a pair. Use fewer covariates or factors, or more samples."
        )


def _setting(source: Rows, machine: Machine, design: Design, has_missing: bool, options: EpistasisOptions) -> Setting:
    limits = Limits(options.min_distance, options.min_cell, options.max_ld)
    return Setting(source, machine.backend, design.analysed, has_missing, limits)


def _tile_memory(
    setting: Setting, model: Model, options: EpistasisOptions, n_own: int, n_owned: int, host_bytes: int
) -> TileMemory:
    residuals = np.tile(model.residual, (traits_per_scan(options, model.n), 1))
    recipe = TESTS[options.test](setting, model, residuals).recipe
    growth = 3 * max(options.pair_steps - 1, 0) if options.test == "linear" else 0
    return TileMemory(recipe, growth, setting.source.n_samples, n_own, n_owned, setting.backend.threads, host_bytes)


def _dry_run(job: Job, options: EpistasisOptions, machine: Machine) -> dict[str, Any]:
    """Check the inputs and plan for the worst case, in which every marker varies and calls are missing."""
    with preview(job, options) as seen:
        coding, n_samples = coding_for(seen.coding, options), seen.n_samples
        designs = Designs(options, seen.samples, job.log, options.permute_within)
        n_pairs, host_bytes = seen.n_markers * (seen.n_markers - 1) // 2, 0
        if seen.store and seen.chosen:
            _conditioned(job.comm, options, designs, seen.store)
            genome, kept = (
                read_genome(seen.store, seen.map, options, job.comm, job.log),
                np.concatenate(job.comm.allgather(seen.chosen.mine)),
            )
            n_pairs = Space(*(kept if flags is None else kept[flags[kept]] for flags in genome.sets)).n_pairs
            host_bytes = genome.n_bytes
    design = max(designs, key=lambda design: len(design.values))
    _check_model(design, model := design.model())
    source = Held(coding, n_samples, np.empty(0), np.empty(0))
    work = _tile_memory(
        _setting(source, machine, design, True, options), model, options, seen.n_mine, seen.n_markers, host_bytes
    )
    ranks = machine.planned(machine.plan(seen.n_mine, source, job.log, work))
    job.log.say(f"There are up to {count(n_pairs, 'pair')} to test for each trait.")
    job.log.say("This was a dry run, so nothing was computed or written.")
    return {"n_samples": n_samples, "n_markers": seen.n_markers, "pairs": n_pairs, "ranks": ranks}
