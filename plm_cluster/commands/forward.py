"""`forward`: select markers for each trait, with several traits sharing each pass."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np
import pandas as pd

from ..engine.plan import Plan
from ..engine.rehearsal import rehearse_selection
from ..engine.sweep import Sweeper
from ..engine.teams import Task
from ..errors import InputError, count
from ..genotypes import Places
from ..log import size_text
from ..methods.left_out import n_filtered, tallied
from ..methods.loci.genome import Genome
from ..methods.loci.genotypes import Genotypes, bytes_for_columns
from ..methods.loci.intervals import STRETCH, Interval, Intervals
from ..methods.loci.support import covering_support, tassels_support
from ..methods.outline import outline_of
from ..methods.permutations import Permuter, batches_of, threshold
from ..methods.residuals import residuals_by_chromosome
from ..methods.stepwise import Selection
from ..models.base import TraitModel
from ..options import ForwardOptions
from ..run.command import Assignment, Results, Tables, TraitResult, Units
from ..run.job import Job
from ..run.ledger import Checkpoint
from ..study.inputs import StoreInputs
from ..study.named import MODEL
from ..tables.forward import STEPS, ForwardTables, Selected, empty_tables
from ..tables.labels import stacked
from ..tables.permutations import PERMUTATIONS
from ..tables.residuals import RESIDUALS, held_bytes, joined_residuals, residual_texts
from .marker_command import SHARED_FILES, MarkerCommand
from .permuting import check_permutations, null_scores
from .selecting import StepKeeper, StepsEntry, earlier_steps, rule_of

_MOST_RESIDUALS = 1000  # chromosomes


class ForwardCommand(MarkerCommand):
    """A unit is a whole trait, since each step needs the one before."""

    name = "forward"
    files = STEPS, MODEL, PERMUTATIONS, RESIDUALS, *SHARED_FILES

    @classmethod
    def check(cls, options: ForwardOptions) -> None:
        check_permutations(options, options.alpha)
        if options.nest and options.given_kinship is not None:
            raise InputError(
                "--nest cannot go with --kinship. Choose one; the factor itself accounts for the families."
            )
        if options.nest and options.term_flag:
            raise InputError(f"--nest cannot go with {options.term_flag}. Choose one.")
        if options.criterion != "p" and options.term_flag and options.coding != "genotypic":
            raise InputError(
                f"--criterion {options.criterion} judges all of a marker's coefficients, and {options.term_flag} tests "
                "only some. Leave the criterion out, or use --coding genotypic or --nest, which test them all."
            )

    @classmethod
    def empty_tables(cls, options: ForwardOptions) -> Tables:
        return empty_tables()

    def __init__(self, job: Job, inputs: StoreInputs) -> None:
        super().__init__(job, inputs, rehearse_selection)
        self._options: ForwardOptions = job.options
        self._places = self._checked_places()
        self._last_intervals: dict[bytes, Intervals] = {}
        self._keep_room_for_residuals()
        self._check_room_for_families()
        self._batch_size = self.room_for_models(self.largest_group, self._options.steps)

    def plan(self) -> Plan:
        return self.passes.planned(self._batch_size)

    def units(self) -> Units:
        return Units(dict.fromkeys(self.traits.names, 1), "Forward regression splits only by trait", self._batch_size)

    def compute_batch(self, batch: Sequence[Assignment]) -> Iterator[TraitResult]:
        self.passes.load(self.n_to_load(len(batch), self._batch_size))
        which = batch[0].trait if len(batch) == 1 else f"{len(batch)} traits"
        progress = self.job.log.progress(f"Selecting for {which}", self._options.steps * len(batch), "steps")
        with progress as done, self.passes.teams() as teams:
            outcomes = teams.run([partial(self._select, one.trait, one.checkpoint, done) for one in batch])
        for selected, first_pass in outcomes:
            yield self._result(selected, first_pass)

    def finish(self, found: dict[str, TraitResult]) -> Results:
        of_traits = [result.tables for result in found.values()]
        tables = self.job.comm.on_root(lambda: stacked(of_traits, (STEPS, MODEL, PERMUTATIONS)))
        returned = empty_tables() | tables
        if self._options.residuals:
            returned[RESIDUALS] = self._write_residuals(of_traits)
        records = [result.record or {} for result in found.values()]
        resolved = self.resolved()
        enter_values = {record["enter"] for record in records}
        if len(enter_values) == 1 and not self._options.permutations:
            resolved["enter"] = enter_values.pop()
        return Results(tables, self.finish_study(found), resolved, returned)

    def _select(
        self, trait: str, checkpoint: Checkpoint, done: Callable[[int], object], sweeper: Sweeper
    ) -> Task[tuple[Selected, StepsEntry]]:
        """Collective. One trait's threshold, its selection, and what is asked of its final model."""
        options = self._options
        comm = self.job.comm
        chosen = self.study.chosen
        model = self.traits.model(trait).estimated()
        entry: StepsEntry | None = checkpoint.sub("steps").recall()
        selection = Selection(model, sweeper, comm, earlier_steps(entry) if entry else ())
        yield
        entry = entry or self._first_pass(selection)
        left_out = entry["left_out"]

        null = yield from self._null_scores(selection, checkpoint)
        n_candidates = chosen.total - n_filtered(left_out)
        rule = rule_of(options, selection.fit.n, n_candidates, threshold(null, options.alpha))
        why_stopped = yield from selection.run(rule, StepKeeper(selection, rule, entry, checkpoint.sub("steps"), done))

        terms = selection.terms()
        selected = Selected(
            selection.model,
            rule,
            selection.steps,
            selection.inside,
            why_stopped,
            terms,
            term_scores=selection.term_scores(terms),
            tss=selection.fit.tss,
            null_r2=selection.null_r2,
            null_record=model.record(),
            is_perfect=selection.fit.is_perfect,
            markers_left_out=chosen.left_out | left_out,
            n_tested=chosen.total - sum(left_out.values()),
            null_scores=null,
            support=self._support(selection),
            residuals=self._residuals(selection),
        )
        return selected, entry

    def _null_scores(self, selection: Selection, checkpoint: Checkpoint) -> Task[np.ndarray]:
        """Collective. The best -log10 p of each permutation, before the first step."""
        options = self._options
        if not options.permutations:
            return np.empty(0)
        fit = selection.fit
        model = selection.model
        best_of_each = selection.calibration().best_of_each(selection.scores, fit.residual)
        job = self.job
        width = self.passes.batches.n_columns
        permuter = Permuter(best_of_each, fit, options.seed, job.comm, job.threads, model.draws_permutations, width)
        batches = batches_of(options.permutations)
        return (yield from null_scores(permuter, fit.residual, model.design.strata, batches, checkpoint))

    def _first_pass(self, selection: Selection) -> StepsEntry:
        """Collective. What the scores show before the first step: the outline, and the markers that are left out."""
        comm = self.job.comm
        outline = None
        if selection.model.design.trait in self.plots.traits:
            spacing = self.spacing(self.study.chosen.total)
            outline = outline_of(selection.scores, selection.calibration(), selection.fit.df_resid, spacing, comm)
        return StepsEntry(winners=[], outline=outline, **tallied(comm, *selection.scores.left_out()))

    def _support(self, selection: Selection) -> list[Interval | None]:
        """Collective. The ranks share the markers, and the root gets all their intervals."""
        if not (self._options.support and selection.inside):
            return []
        comm = self.job.comm
        model = selection.model
        inside = [winner.index for winner in selection.inside]
        if self._options.plain:
            support = tassels_support(model, selection.fit, inside, self._genome)
        else:
            support = covering_support(model, selection.fit, inside, self._intervals(model))
        if model.fits_are_collective:
            return [support(place) for place in range(len(inside))]
        mine = [support(place) for place in comm.share(len(inside))]
        return [interval for of_rank in comm.gather(mine) for interval in of_rank]

    def _intervals(self, model: TraitModel) -> Intervals:
        """Collective. Successive traits with the same samples share them, and so find their reach only once."""
        key = model.design.analysed.tobytes()
        if key not in self._last_intervals:
            n_bytes = bytes_for_columns(model, STRETCH, self._genome.most_on_chromosome)
            genotypes = Genotypes(model, self.job.backend_with_room(n_bytes))
            self._last_intervals = {key: Intervals(self._genome, genotypes, model.solves_by_iterating)}
        return self._last_intervals[key]

    def _residuals(self, selection: Selection) -> dict[str, np.ndarray]:
        takes_part = self.job.comm.is_root or selection.model.fits_are_collective
        if not (self._places and self._options.residuals and takes_part):
            return {}
        return residuals_by_chromosome(selection.model, [winner.index for winner in selection.inside], self._places)

    def _write_residuals(self, of_traits: Sequence[Tables]) -> pd.DataFrame:
        """Collective. Python callers get the table that this returns."""
        job = self.job
        table = pd.DataFrame()
        if job.comm.is_root:
            table = joined_residuals([tables[RESIDUALS] for tables in of_traits], self.study.store.samples)
        job.write_text(RESIDUALS, residual_texts(table))
        return pd.DataFrame() if job.is_for_shell else job.comm.broadcast(table)

    @cached_property
    def _genome(self) -> Genome:
        """Collective."""
        assert self._places
        return Genome(self._places, self.study.all_chosen())

    def _result(self, selected: Selected, first_pass: StepsEntry) -> TraitResult:
        self.job.log.begin_report()
        frames = {}
        if self.job.comm.is_root:
            tables = ForwardTables(selected, self.study.store, self.study.map, self._options)
            tables.report(self.job.log)
            self.suspects.warn(selected.model.design, [winner.index for winner in selected.inside], self.job.log)
            frames = tables.frames()
            if outline := first_pass.get("outline"):
                model = self.traits.model(selected.model.design.trait)
                frames |= self.plots.of_tests([outline], np.empty(0), selected.n_tested)
                frames |= self.plots.of_markers(model, [winner.index for winner in selected.inside])
        return TraitResult(frames, selected.record(), self.passes.n_new(), first_pass.get("left_out_keys"))

    def _checked_places(self) -> Places | None:
        """Collective. The places of all the markers, if an option needs them."""
        options = self._options
        if not (options.support or options.residuals):
            return None
        places = self.study.places()
        if not places.chromosomes or (options.support and places.pos.max() <= 0):
            need = "--support needs chromosomes and positions" if options.support else "--residuals needs chromosomes"
            raise InputError(f"{need}, which the genotypes lack. Give --map.")
        if options.residuals and len(places.chromosomes) > _MOST_RESIDUALS:
            raise InputError(
                f"The genotypes have {len(places.chromosomes):,} chromosomes, and the limit for --residuals is "
                f"{_MOST_RESIDUALS:,}. Join the scaffolds in --map."
            )
        return places

    def _keep_room_for_residuals(self) -> None:
        """The root holds them all until the end."""
        if not (self._places and self._options.residuals and self.job.comm.is_root):
            return
        n_traits = len(self.traits.names)
        n_chromosomes = len(self._places.chromosomes)
        n_bytes = held_bytes(self.first_model.design, self.study.store.n_samples, n_chromosomes, n_traits)
        what = f"Holding the --residuals of {count(n_traits, 'trait')} on {count(n_chromosomes, 'chromosome')}"
        self.job.machine.keep_room(what, n_bytes, "fewer traits in each run")

    def _check_room_for_families(self) -> None:
        if not self._options.nest:
            return
        widest = self.widest_model
        n_markers = len(self.study.chosen.mine)
        bytes_each = max(n_markers, 1) * widest.bytes_per_marker()
        room = self.job.machine.host_room
        if bytes_each > room and not self.job.is_merge:
            raise InputError(
                f"With {len(widest.levels)} families, --nest needs {size_text(bytes_each)} for a slice of "
                f"{n_markers:,} markers, and {size_text(room)} may be used. "
                "It is meant for linkage markers: use --extract, or more nodes."
            )


COMMAND = ForwardCommand
