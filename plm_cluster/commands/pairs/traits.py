"""One trait of `epistasis`, from its model to its tables. A job either scans the pairs, or merges what parts found."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import NotRequired, TypedDict

import numpy as np

from ...engine.pairs.scan import Scanner
from ...engine.pairs.setting import PairSetting
from ...engine.pairs.space import Patch, Space
from ...engine.plan import Plan
from ...engine.reader import RowSource
from ...errors import InputError, count
from ...methods.pairs.crowding import Crowd, CrowdEntry
from ...methods.pairs.sampling import Inflation
from ...methods.pairs.search import PairFindings, PairSearch
from ...methods.pairs.settings import SearchSettings
from ...models.base import TraitModel
from ...options import EpistasisOptions
from ...run.command import Assignment, TraitResult
from ...run.job import Job
from ...run.split import ALL, PartShare
from ...stats.least_squares import LinearFit
from ...study.pairs import PairMarkers
from ...study.study import Study
from ...study.traits import Traits
from ...tables.pairs.frames import PairTables
from ...tables.pairs.report import PairReport, leading_markers
from ...tables.pairs.summary import PairSummary
from ...tables.suspects import Suspects
from .main_loci import MainLoci, main_loci
from .screening import PIECE, LiveScreening, MergedScreening
from .settings import finds_main_loci, model_for_pairs, search_settings, setting_of, takes_local_steps, tile_memory
from .stages import SavedStage, SavedStages
from .survey import MarkerSurvey, Surveyor


class NoPairs(InputError):
    """The filters leave a trait no pair to test, or its main loci leave nothing to explain."""


class FactsEntry(TypedDict):
    """What a trait's tables need that a merge cannot find without the genotypes. The trait's first part stores it."""

    has_missing: bool
    left_out: dict[str, int]  # markers, by reason
    left_out_keys: NotRequired[np.ndarray | None]
    n_markers: int
    n_pairs: int
    inflation: float
    n_sampled: int  # pairs, for the inflation factor
    crowd: NotRequired[CrowdEntry | None]


class TraitWorker(ABC):
    """Its methods are collective. `sources` gives each trait the genotypes as they are tested."""

    def __init__(self, job: Job, study: Study[Traits], sources: Mapping[str, RowSource], markers: PairMarkers) -> None:
        self.plan: Plan | None = None  # of the last trait that was scanned
        self.n_pairs_seen = 0  # by this rank, for the traits themselves and not their permutations or steps
        self._job = job
        self._options: EpistasisOptions = job.options
        self._study = study
        self._sources = sources
        self._markers = markers

    @abstractmethod
    def run(self, assignment: Assignment) -> TraitResult | None:
        """The trait's result, or None if other parts have a share of the trait."""

    def _model(self, assignment: Assignment) -> tuple[TraitModel, MainLoci | None]:
        """The model with its main loci, if the run selects those.

        Any variances are estimated once. A restart, a later part and the merge take those that were saved.
        """
        trait = assignment.trait
        model = model_for_pairs(self._study.samples, trait)
        loci = None
        if finds_main_loci(self._options):
            loci = main_loci(self._study, self._study.samples.model(trait), assignment.checkpoint.sub("main loci"))
            if loci["explain_all"]:
                raise NoPairs(
                    f"The main effects of {count(len(loci['markers']), 'marker')} explain all of {trait}, which leaves "
                    "nothing for a pair to explain. --condition none tests the pairs without them."
                )
            model = replace(model, conditioned=loci["markers"])
        checkpoint = assignment.checkpoint.sub("variances")
        known = checkpoint.recall() or self._job.comm.on_root(lambda: next(checkpoint.neighbours(), None))
        model = model.estimated_for_pairs(known)
        if model.variances:
            checkpoint.keep(model.variances, done=0)
        return model, loci

    def _settings(self, model: TraitModel, has_missing: bool, n_pairs: int) -> tuple[SearchSettings, PairSetting]:
        options = self._options
        settings = search_settings(options, bool(model.design.classes), model.allows_for_relatedness)
        source = self._sources[model.design.trait]
        setting = setting_of(options, source, self._job.machine.backend, model.design, has_missing)
        setting = replace(setting, n_pairs=n_pairs, mixed=getattr(model, "mixed", None))
        if takes_local_steps(options):
            settings = replace(settings, places_for_steps=self._markers.places)
        if finds_main_loci(options) and model.conditioned:
            setting = replace(setting, fit_without_loci=replace(model, conditioned=[]).fit())
        return settings, setting

    def _result(
        self, model: TraitModel, loci: MainLoci | None, findings: PairFindings, facts: FactsEntry
    ) -> TraitResult:
        summary = PairSummary(
            model,
            findings,
            Inflation(facts["inflation"], facts["n_sampled"]),
            n_markers=facts["n_markers"],
            markers_left_out=facts["left_out"],
            loci_enter=loci["enter"] if loci else None,
            allows_for_structure=self._study.samples.choice.allows_for_structure(model.design.trait),
            has_local_steps=takes_local_steps(self._options),
            has_imputed_dosages=facts["has_missing"] and findings.statistic.setting.source.coding.bits > 2,
        )
        self._job.log.begin_report()
        frames = {}
        if self._job.comm.is_root:
            study = self._study
            places = self._markers.places
            frames = PairTables(model.design.trait, findings, study.store, study.map, places, self._options).frames()
            PairReport(summary, frames, self._options, self._job.log).say()
            Suspects(study).warn(model.design, leading_markers(frames), self._job.log)
        return TraitResult(frames, summary.record(), left_out_keys=facts.get("left_out_keys"))


class TraitScanner(TraitWorker):
    """Reads a trait's markers, and scans all of their pairs or a part's share of them."""

    def run(self, assignment: Assignment) -> TraitResult | None:
        job = self._job
        trait, share, checkpoint = assignment
        model, loci = self._model(assignment)
        fit = model.fit()
        surveyor = Surveyor(job, self._sources[trait], self._study.chosen, self._markers)
        survey = surveyor.survey(model.design, fit, checkpoint.sub("markers"))
        search, scanner = self._load(model, fit, survey, share)
        share = _by_batch(share, search)
        screening = LiveScreening(scanner, job.log)
        stages = SavedStages(trait, search, share.units, screening, checkpoint)

        with job.computing():
            if share.is_first:
                search.sample_crowd(scanner)
                facts = _facts(survey, scanner.space, search.inflation(scanner), search.crowd)
                if share.is_whole:
                    findings = search.run(stages)
                    self.n_pairs_seen += stages.of_batch(0).n_pairs_seen
                    return self._result(model, loci, findings, facts)
                checkpoint.sub("facts").keep(facts, done=0)
            self._scan_share(search, stages, screening, share)
            return None

    def _load(
        self, model: TraitModel, fit: LinearFit, survey: MarkerSurvey, share: PartShare
    ) -> tuple[PairSearch, Scanner]:
        """Plan the memory, compile the kernels, and put this rank's markers in place."""
        job = self._job
        machine = job.machine
        space = self._space(model.design.trait, survey.kept)
        job.clock.enter("start")
        mine = space.owned_in(share.strip.cut(job.comm.rank, job.comm.size))
        settings, setting = self._settings(model, survey.has_missing, space.n_pairs)
        held_bytes = self._markers.n_bytes + self._study.samples.choice.host_bytes
        memory = tile_memory(settings, setting, fit, len(mine), len(space.owned), held_bytes)
        plan = machine.plan(len(mine), setting.source, job.log, memory)
        my_slice = machine.allocate(setting.source, mine, plan, job.log, memory)
        self.plan = my_slice.plan

        scanner = Scanner(my_slice, space, self._markers.places, job.comm, my_slice.plan.work.block)
        setting = replace(setting, backend=my_slice.backend)
        PairSearch(settings, setting, fit, model.design.strata, job.comm).rehearse(scanner)
        if my_slice.backend.device:  # its pool keeps this memory for the kept blocks, which spares asking CUDA for each
            my_slice.backend.allocate(1, memory.kept_bytes(my_slice.plan.work.n_kept, on_gpu=True))
        job.clock.enter("read")
        with job.log.progress("Reading genotypes", my_slice.host_end, "markers") as done:
            my_slice.load(done)
        return PairSearch(settings, replace(setting, loaded=my_slice), fit, model.design.strata, job.comm), scanner

    def _space(self, trait: str, kept: np.ndarray) -> Space:
        space = self._markers.space(kept)
        if space.n_pairs:
            return space
        markers = count(len(kept), "varying marker")
        if self._options.set1 or self._options.set2:
            markers += f", with {len(space.visitors):,} in the smaller set"
        raise NoPairs(f"{trait} has no pair to test: the filters leave {markers}. Loosen them.")

    def _scan_share(self, search: PairSearch, stages: SavedStages, screening: LiveScreening, share: PartShare) -> None:
        """Leave in the ledger this part's share of what the merge will ask for."""
        for number, visitors in share.units.items():
            stage = stages.of_batch(number)
            if visitors == ALL and share.strip == ALL:
                search.run_batch(number, stages)
            else:
                patch = screening.space.patch(visitors, share.strip)
                _scan_piece(search, search.batches[number], patch, screening, stage)
            if number == 0:
                self.n_pairs_seen += stage.n_pairs_seen


class TraitMerger(TraitWorker):
    """Takes a trait's screened pairs from the parts, and reads only the markers of the best of them."""

    def run(self, assignment: Assignment) -> TraitResult:
        job = self._job
        trait, share, checkpoint = assignment
        model, loci = self._model(assignment)
        facts: FactsEntry = checkpoint.sub("facts").recall()
        settings, setting = self._settings(model, facts["has_missing"], facts["n_pairs"])
        search = PairSearch(settings, setting, model.fit(), model.design.strata, job.comm)
        if crowd := facts.get("crowd"):
            search.crowd = Crowd.of(crowd)
        screening = MergedScreening(facts["n_pairs"], job.comm)
        stages = SavedStages(trait, search, _by_batch(share, search).units, screening, checkpoint)
        with job.computing():
            return self._result(model, loci, search.run(stages), facts)


def _by_batch(share: PartShare, search: PairSearch) -> PartShare:
    """The same share, with each of a unit's batches in its place."""
    stretches = {batch: stretch for unit, stretch in share.units.items() for batch in search.units[unit]}
    return share._replace(units=stretches)


def _scan_piece(search: PairSearch, batch: range, patch: Patch, screening: LiveScreening, stage: SavedStage) -> None:
    """Screen some of a batch's pairs. The merge cannot scan again, so the lists are as long as it could ask for."""
    statistic = search.statistic(batch)
    lists = [quota.widest().empty_list(statistic) for quota in search.quotas(batch, statistic)]
    screening.scan(statistic, lists, patch, stage.checkpoint.sub(PIECE), stage.doing)
    stage.n_pairs_seen = screening.n_pairs_seen


def _facts(survey: MarkerSurvey, space: Space, inflation: Inflation, crowd: Crowd | None) -> FactsEntry:
    return FactsEntry(
        has_missing=survey.has_missing,
        left_out=survey.left_out,
        left_out_keys=survey.left_out_keys,
        n_markers=len(survey.kept),
        n_pairs=space.n_pairs,
        inflation=inflation.factor,
        n_sampled=inflation.n_sampled,
        crowd=crowd.entry() if crowd else None,
    )
