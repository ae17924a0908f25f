"""`scan`: test every marker alone, with many traits in each pass."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..engine.plan import Plan, Workspace
from ..engine.rehearsal import rehearse_tests
from ..engine.sweep import Sweeper
from ..engine.teams import Task
from ..errors import InputError
from ..log import size_text
from ..methods.left_out import tallied
from ..methods.outline import SAMPLED, Spacing
from ..methods.permutations import Permuter, batches_of
from ..methods.scan import MarkerScan
from ..models.base import TraitModel
from ..options import ScanOptions
from ..run.command import Assignment, Results, TraitResult, Units
from ..run.job import Job
from ..run.ledger import Checkpoint
from ..run.saved import PlainTable
from ..scratch import KeptColumns, Scratch
from ..study.inputs import StoreInputs
from ..tables.permutations import PERMUTATIONS, permutation_table
from ..tables.scan import ScanTables, SectionFindings
from ..tables.scan_rows import SCAN, TraitRows, columns_of, scan_bytes, scan_frame
from ..tables.slopes import SLOPES, slope_bytes, slope_frame
from ..tables.thresholds import THRESHOLDS, threshold_table, warn_of_inflation
from .marker_command import SHARED_FILES, MarkerCommand
from .permuting import check_permutations, checkpoint_of, null_scores

_MOST_TRAITS = 1024  # at once
_ROW_BYTES = 150  # that a marker's row takes while it is collected
_KEPT_ROW_BYTES = 60  # that a reported row takes until the end
_TRAIT_ROWS = 6  # arrays with a value for each sample that a trait of a batch has, beside its covariates and factors
_MOST_DETAILED = 10  # with more traits, the log has only a line for each


class _Wanted(NamedTuple):
    """What this job must do of one trait, in one section of the markers."""

    model: TraitModel
    has_scan: bool
    batches: list[range]  # of permutations
    checkpoint: Checkpoint

    @property
    def is_saved(self) -> bool:
        has_permutations = all(checkpoint_of(batch, self.checkpoint).is_known for batch in self.batches)
        return has_permutations and (self.checkpoint.sub("scan").is_known or not self.has_scan)

    def recalled(self) -> SectionFindings:
        scores = [checkpoint_of(batch, self.checkpoint).recall() for batch in self.batches]
        return SectionFindings(self.checkpoint.sub("scan").recall(), np.concatenate([[], *scores]))


class ScanCommand(MarkerCommand):
    """A trait's unit 0 is its scan, and each other unit is a batch of its permutations.

    With --loco the markers are taken a section at a time: each chromosome is one, and has its own model.
    """

    name = "scan"
    files = SCAN, SLOPES, THRESHOLDS, PERMUTATIONS, *SHARED_FILES

    @classmethod
    def check(cls, options: ScanOptions) -> None:
        check_permutations(options, options.alpha)
        if options.loco and options.given_kinship is None and options.kinship == "none":
            raise InputError("--loco leaves a chromosome out of the kinship, so it cannot go with --kinship none.")

    def __init__(self, job: Job, inputs: StoreInputs) -> None:
        super().__init__(job, inputs, rehearse_tests)
        self._options: ScanOptions = job.options
        self._batches = batches_of(self._options.permutations)
        self._sections = self._sections_of_markers()
        self._most_fits = self.room_for_models(self.largest_group)
        self._scratch: Scratch | None = None  # for the rows of finished traits, if there is no room for them
        self._batch_size = self._room_for_rows()

    def plan(self) -> Plan:
        first_batch = map(self.traits.model, self.traits.names[: self._batch_size])
        return self.passes.planned(self.n_to_load(len(set(map(_group_key, first_batch))), self._most_fits))

    def units(self) -> Units:
        counts = dict.fromkeys(self.traits.names, 1 + len(self._batches))
        return Units(counts, "A scan splits only by trait and batch of permutations", self._batch_size)

    def compute_batch(self, batch: Sequence[Assignment]) -> Iterator[TraitResult | None]:
        models = {one.trait: self.traits.model(one.trait) for one in batch}
        found: dict[str, dict[str, SectionFindings]] = {trait: {} for trait in models}
        for chromosome, indices in self._sections.items():
            groups: dict[Hashable, list[_Wanted]] = defaultdict(list)
            for trait, share, checkpoint in batch:
                batches = [self._batches[unit - 1] for unit in share.units if unit]
                wanted = _Wanted(models[trait], 0 in share.units, batches, checkpoint.sub(f"chrom {chromosome}"))
                if wanted.is_saved:
                    found[trait][chromosome] = wanted.recalled()
                else:
                    groups[_group_key(wanted.model)].append(wanted)
            if not groups:
                continue
            spacing = self._load(indices, len(groups))
            with self.passes.teams() as teams:
                outcomes = teams.run([partial(self._scan, chromosome, spacing, group) for group in groups.values()])
            for of_group in outcomes:
                for trait, section in of_group.items():
                    found[trait][chromosome] = section
            del outcomes, of_group  # so that each trait's rows are freed once its result is made

        for trait, share, _ in batch:
            yield self._result(models[trait], found.pop(trait), share.is_whole)

    def retained(self, result: TraitResult) -> TraitResult:
        if not self.job.comm.is_root:
            return result._replace(tables={})
        if not self._scratch:
            return result
        rows = PlainTable(KeptColumns(self._scratch, columns_of(result.tables[SCAN])))
        return result._replace(tables=result.tables | {SCAN: rows})

    def finish(self, found: dict[str, TraitResult]) -> Results:
        job = self.job
        records = job.comm.broadcast({trait: result.record or {} for trait, result in found.items()})
        unjudged = [trait for trait in records if not self.traits.choice.allows_for_structure(trait)]
        warn_of_inflation({trait: records[trait] for trait in unjudged}, self._options, job.log)

        rows: dict[str, TraitRows] = {}
        if job.comm.is_root:
            rows = {trait: TraitRows.of(records[trait]["n"], result.tables[SCAN]) for trait, result in found.items()}
        job.write_bytes(SCAN, scan_bytes(self.study, rows, job.threads))
        returned = {}
        if not job.is_for_shell:
            returned[SCAN] = job.comm.on_root(lambda: scan_frame(self.study, rows))
        if self._options.interact:
            job.write_bytes(SLOPES, slope_bytes(self.study, rows, job.threads))
            if not job.is_for_shell:
                returned[SLOPES] = job.comm.on_root(lambda: slope_frame(self.study, rows))
        written = {THRESHOLDS: threshold_table(records)}
        returned[PERMUTATIONS] = permutation_table("", ())
        if self._options.permutations:
            returned[PERMUTATIONS] = job.comm.on_root(
                lambda: pd.concat([result.tables[PERMUTATIONS] for result in found.values()], ignore_index=True)
            )
            written[PERMUTATIONS] = returned[PERMUTATIONS]
        return Results(written, self.finish_study(found), self.resolved(), returned)

    def _room_for_rows(self) -> int:
        """Collective. How many traits there is memory to compute together. The plan then allows for all their rows.

        The root collects and keeps the rows, and the other ranks of a host make room for that too.
        """
        job = self.job
        options = self._options
        n_markers = self.study.chosen.total
        hosts = job.comm.allgather(job.machine.share.host)
        n_sharing = hosts.count(hosts[0])
        n_collected = min(n_markers, SAMPLED + n_markers * max(options.max_p, options.alpha))
        width = len(self.widest_model.levels)
        collecting_bytes = n_collected * _ROW_BYTES * width
        sample_bytes = 8 * self.study.store.n_samples * (_TRAIT_ROWS + len(self.first_model.design.terms))
        n_traits = math.ceil(len(self.traits.names) / (job.part.of if job.part else 1))
        affordable = job.machine.host_room // 4 // (collecting_bytes + sample_bytes)
        batch_size = job.comm.min(np.clip(affordable, 1, min(n_traits, _MOST_TRAITS)))

        kept_bytes = (n_traits - batch_size) * n_markers * options.max_p * _KEPT_ROW_BYTES * width
        if kept_bytes > n_sharing * job.machine.host_room / 4 and job.is_for_shell:
            job.log.say(f"The rows of finished traits, about {size_text(kept_bytes)}, wait in TMPDIR until the end.")
            self._scratch = Scratch()
            kept_bytes = 0
        host_bytes = round(batch_size * sample_bytes + (batch_size * collecting_bytes + kept_bytes) / n_sharing)
        self.passes.results = Workspace(host_bytes=host_bytes, held="the traits' rows", remedy="a smaller --max-p")
        return batch_size

    def _load(self, indices: np.ndarray | None, n_groups: int) -> Spacing:
        """Collective. Read this rank's share of a section, or else its slice of all the chosen markers."""
        n_fits = self.n_to_load(n_groups, self._most_fits)
        if indices is None:
            self.passes.load(n_fits)
            return self.spacing(self.study.chosen.total)
        self.passes.load(n_fits, self.job.comm.share_of(indices))
        return self.spacing(len(indices))

    def _scan(
        self, chromosome: str, spacing: Spacing, group: list[_Wanted], sweeper: Sweeper
    ) -> Task[dict[str, SectionFindings]]:
        """Collective. Do what is wanted of a group of traits, whose models differ only in the trait's values."""
        options = self._options
        comm = self.job.comm
        models = [wanted.model.estimated(without=chromosome or None) for wanted in group]
        designs = [model.design for model in models]
        model = models[0]
        fit = model.fit()
        tests = model.scan_tests(fit, sweeper)
        residuals = tests.residuals(designs)
        yield from tests.prepare(may_estimate=not (options.plain or options.permutations))

        entries: list[Any] = [wanted.checkpoint.sub("scan").recall() for wanted in group]
        rows = [row for row, wanted in enumerate(group) if wanted.has_scan and not entries[row]]
        if rows:
            is_outlined = np.array([designs[row].trait in self.plots.traits for row in rows])
            scan = MarkerScan(tests, comm, spacing, options.alpha, options.max_p, options.loco)
            of_traits = yield from scan.run(residuals[rows], is_outlined)
            tally = tallied(comm, *tests.left_out())
            for row, trait_tests in zip(rows, of_traits, strict=False):  # only the root has any
                entries[row] = {**trait_tests, **tally, **model.record()}
                group[row].checkpoint.sub("scan").keep(entries[row], done=0)

        sections = {}
        for wanted, design, residual, entry in zip(group, designs, residuals, entries, strict=True):
            null = np.empty(0)
            if wanted.batches:
                best_of_each = tests.permutable(residual)
                threads = self.job.threads
                width = self.passes.batches.n_columns
                permuter = Permuter(best_of_each, fit, options.seed, comm, threads, model.draws_permutations, width)
                null = yield from null_scores(permuter, residual, design.strata, wanted.batches, wanted.checkpoint)
            sections[design.trait] = SectionFindings(entry, null)
        return sections

    def _result(self, model: TraitModel, sections: dict[str, SectionFindings], is_whole: bool) -> TraitResult | None:
        """Collective."""
        n_passes = self.passes.n_new()
        self.job.log.begin_report()
        if not is_whole:
            return None
        if not self.job.comm.is_root:
            return TraitResult({}, {}, n_passes)
        tables = ScanTables(self.study, model, sections)
        is_brief = len(self.traits.names) > _MOST_DETAILED
        tables.report(is_brief, self.job.log)
        self.suspects.warn(model.design, tables.hits(at_least=0 if is_brief else 1), self.job.log)
        return TraitResult(tables.frames(self.plots), tables.record, n_passes, tables.left_out_keys)

    def _sections_of_markers(self) -> dict[str, np.ndarray | None]:
        """Collective. With --loco, the chosen markers by chromosome; under "" are those on none of the kinship's."""
        if not self._options.loco:
            return {"": None}
        if not self.traits.choice.loco:
            raise InputError(
                "--loco needs the matrices without each chromosome. Give --kinship the folder of `plm kinship --loco`."
            )
        places = self.study.places()
        chosen = self.study.all_chosen()
        names = ["", *self.traits.choice.loco]
        of_chromosome = [names.index(name) if name in names else 0 for name in places.chromosomes]
        section_of_marker = np.array([*of_chromosome, 0])[places.chrom[chosen]]  # no chromosome is -1, the last
        if not section_of_marker.any():
            raise InputError(
                "--loco: no marker is on a chromosome of the kinship. Give both runs the same genotypes and --map."
            )
        return {names[number]: chosen[section_of_marker == number] for number in np.unique(section_of_marker).tolist()}


def _group_key(model: TraitModel) -> Hashable:
    """Traits with the same samples and conditioned markers can be scanned with one fit."""
    if not (model.shares_passes and model.shares_fit):
        return model.design.trait
    return model.design.analysed.tobytes(), *model.conditioned


COMMAND = ScanCommand
