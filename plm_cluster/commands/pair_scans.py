"""One trait of a pair run: share out its pairs, scan them, and tabulate the best."""

import itertools
import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..backends.base import FILTERS_ONLY, Filters
from ..backends.tiles import Limits, Screen
from ..engine.machine import Machine
from ..engine.pairs.memory import TileMemory
from ..engine.pairs.scan import Scanner
from ..engine.pairs.setting import Setting
from ..engine.plan import Plan
from ..engine.reader import Rows
from ..engine.sweep import Sweeper
from ..errors import InputError, count
from ..formats.maps import MarkerMap
from ..log import Log
from ..methods.left_out import MARKER_REASONS, gathered, keys_of
from ..methods.pairs.choices import candidates, check_model, statistic_of, traits_per_scan
from ..methods.pairs.leaders import Wanted
from ..methods.pairs.search import Search
from ..methods.pairs.tally import Merging, Scanning
from ..models.design import Design
from ..options import EpistasisOptions
from ..run.command import TraitResult
from ..run.job import Job
from ..run.ledger import Checkpoint
from ..run.split import PartShare
from ..stats.model import Model
from ..store import Store
from ..study.markers import Chosen, is_listed
from ..study.pairs import Genome
from ..study.traits import Traits
from ..tables.pairs import tables
from ..tables.pairs.report import Report

_ROW_BYTES, _CANDIDATE_BYTES = 1600, 200  # of a pair in the tables, and in the lists before them


class NoPairs(InputError):
    """The filters leave a trait no pair to test."""


@dataclass
class PairScans:
    """Its methods are collective."""

    job: Job
    options: EpistasisOptions
    machine: Machine
    store: Store
    traits: Traits
    source: Rows
    marker_map: MarkerMap | None
    genome: Genome
    chosen: Chosen
    plan: Plan | None = None  # of the last trait that was scanned
    own_pairs: int = 0  # that this rank has looked at

    def check(self, design: Design) -> None:
        check_model(design, self.traits.model(design.trait).fit(), self.options)

    def run(self, design: Design, duty: PartShare, page: Checkpoint) -> TraitResult | None:
        """None if other parts have a share of the trait."""
        job, options, base = self.job, self.options, self.traits.model(design.trait).estimated()
        model = base.fit()
        facts_page = page.sub("facts")
        if job.is_merge:
            facts = facts_page.recall()
            setting = setting_of(self.source, self.machine, design, facts["has_missing"], options)
            search = Search(Merging(job.comm, facts["n_pairs"]), setting, model, design.strata, options)
        else:
            search, facts = self._load(design, model, duty, page.sub("markers"))
        with job.computing():
            if duty.is_first and not job.is_merge:
                facts["inflation"], facts["n_sampled"] = search.inflation()
            if not duty.is_whole:
                if duty.is_first:
                    facts_page.keep(facts, 0)
                search.run_part(design.trait, duty, page)
                self.own_pairs += search.own_pairs
                return None
            scans = search.run(design.trait, page, facts["inflation"], facts["n_sampled"])
            self.own_pairs += search.own_pairs
            is_imputed = facts["has_missing"] and self.source.coding.bits > 2
            given = base.conditioned, base.variances
            report = Report(design, facts["n_markers"], facts["left_out"], *given, is_imputed, scans, options)
            own = {}
            job.log.begin_report()
            if job.comm.is_root:
                maker = tables.Tables(design, scans, self.store, self.marker_map, self.genome.places, options)
                report.say(own := maker.all(), job.log)
        return TraitResult(own, report.record(), left_out_keys=facts.get("left_out_keys"))

    def _load(self, design: Design, model: Model, duty: PartShare, page: Checkpoint) -> tuple[Search, dict[str, Any]]:
        """Put this rank's markers in place. Also gives what a merge must know of them."""
        job, options, machine, comm, log = self.job, self.options, self.machine, self.job.comm, self.job.log
        kept, facts = self._surveyed(design, model, page)
        space = self.genome.space(kept)
        if not space.n_pairs:
            smaller = f", with {len(space.visitors):,} in the smaller set" if options.set1 or options.set2 else ""
            raise NoPairs(
                f"{design.trait} has no pair to test: the filters leave "
                f"{count(len(kept), 'varying marker')}{smaller}. Loosen them."
            )

        job.clock.enter("start")
        mine = space.owned_in(duty.strip.cut(comm.rank, comm.size))
        setting = setting_of(self.source, machine, design, facts["has_missing"], options)
        work = tile_memory(setting, model, options, len(mine), len(space.owned), self.genome.n_bytes, duty.is_whole)
        markers = machine.allocate(self.source, mine, machine.plan(len(mine), self.source, log, work), log, work)
        setting, self.plan = replace(setting, backend=markers.backend), markers.plan
        scanner = Scanner(markers, space, self.genome.places, comm, markers.plan.work.block)
        search = Search(Scanning(scanner, log), setting, model, design.strata, options)
        search.rehearse()
        job.clock.enter("read")
        with log.progress("Reading genotypes", markers.host_end, "markers") as done:
            markers.load(done)
        return search, facts | {"n_markers": len(kept), "n_pairs": space.n_pairs}

    def _surveyed(self, design: Design, model: Model, page: Checkpoint) -> tuple[np.ndarray, dict[str, Any]]:
        """A survey reads all the markers, so a part takes that of a finished one if it can."""
        if not self.job.part:
            return self._survey(design, model)
        entry = self.job.comm.on_root(lambda: next(itertools.chain(page.pieces(), page.neighbours()), None))
        if entry is None:
            kept, facts = self._survey(design, model)
            flags = np.zeros(self.store.n_markers, bool)
            flags[kept] = True
            packed = np.frombuffer(zlib.compress(np.packbits(flags).tobytes(), 1), np.uint8)
            entry = facts | {"kept": packed}
        page.keep(entry, 0)
        self.machine.release()
        kept = np.flatnonzero(np.unpackbits(np.frombuffer(zlib.decompress(entry["kept"]), np.uint8)))
        return kept.astype(np.int32), {name: value for name, value in entry.items() if name != "kept"}

    def _survey(self, design: Design, model: Model) -> tuple[np.ndarray, dict[str, Any]]:
        """The markers that vary and pass the filters, so that the pairs of just those can be shared evenly; and the
        counts and keys of the others, with whether any call is missing.
        """
        job, machine, mine, (first, second) = self.job, self.machine, self.chosen.mine, self.genome.sets
        job.clock.enter("start")
        machine.release()
        in_a_set = np.ones(len(mine), bool) if first is None or second is None else first[mine] | second[mine]
        wanted = mine[in_a_set]
        plan = machine.plan(len(wanted), self.source, Log(speaks=False))
        markers = machine.allocate(self.source, wanted, plan.in_store_only(), job.log)
        job.clock.enter("read")
        markers.load(lambda _: None)
        filters = Filters(model.n, self.source.coding.top, self.options.max_missing, self.options.min_maf)
        member = Sweeper(markers, None, job.log).member(design.analysed, filters)
        member.ask(model.residual[None], lambda *_: None)
        member.sweeper.flush()
        tally = {"in_neither_set": len(mine) - len(wanted)} | member.tally
        why = markers.backend.reasons(member.state, FILTERS_ONLY)
        parts = job.comm.allgather((wanted[why < 0], tally))
        del markers, member
        machine.release()
        reasons = ("in_neither_set", "max_missing", "min_maf", "constant", "with_missing")
        counts = {reason: sum(own.get(reason, 0) for _, own in parts) for reason in reasons}
        keys = [keys_of(wanted[why >= 0], why[why >= 0])]
        if is_listed(counts["in_neither_set"], "--set1 and --set2", job.log):
            keys.append(keys_of(mine[~in_a_set], MARKER_REASONS.index("in_neither_set")))
        facts = {"has_missing": bool(counts.pop("with_missing")), "left_out": self.chosen.left_out | counts}
        facts["left_out_keys"] = gathered(job.comm, np.concatenate(keys))
        return np.concatenate([kept for kept, _ in parts]), facts


def setting_of(source: Rows, machine: Machine, design: Design, has_missing: bool, options: EpistasisOptions) -> Setting:
    limits = Limits(options.min_distance, options.min_cell, options.max_ld)
    return Setting(source, machine.backend, design.analysed, design.values, bool(design.classes), has_missing, limits)


def tile_memory(
    setting: Setting, model: Model, options: EpistasisOptions, n_own: int, n_owned: int, map_bytes: int, is_whole: bool
) -> TileMemory:
    statistic = statistic_of(setting, model, options, [None] * traits_per_scan(options, model.n))
    growth = 3 * max(options.pair_steps - 1, 0) if statistic.recipe.screen == Screen.LINEAR else 0
    wanted = Wanted(options.top, 0.0, candidates(statistic, options) if statistic.doubt else 0)
    wanted = wanted.grown(not is_whole and options.candidates is None)
    n_rows, n_candidates = (min(n, n_owned**2) for n in (wanted.top, wanted.n_candidates))
    sizes = growth, setting.source.n_samples, n_own, n_owned, setting.backend.threads, map_bytes
    return TileMemory(statistic.recipe, *sizes, _ROW_BYTES * n_rows + _CANDIDATE_BYTES * n_candidates)
