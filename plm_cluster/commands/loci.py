"""`loci`: open an earlier run's study again, group its hits, and map each locus."""

import math
from collections import ChainMap, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd

from ..backends.base import Backend
from ..engine.reader import spans
from ..errors import InputError
from ..files import checksum
from ..methods.loci.finding import LocusFinder
from ..methods.loci.genome import Genome
from ..methods.loci.genotypes import Genotypes
from ..methods.loci.intervals import Interval
from ..methods.loci.mapping import Locus, LocusMapper, MappedLocus, bytes_for_region, loci_in_batch
from ..methods.loci.rivals import absorbed, with_rivals, with_shared_sets, without_explained
from ..models.base import TraitModel
from ..options.analyses import AnalysisOptions, StatusOptions
from ..options.loci import USUAL_LOCI, LociOptions
from ..results import CONVERTED, RECORD
from ..run.command import Command, Results
from ..run.identity import input_file
from ..run.job import Job
from ..study.earlier_run import EarlierRun
from ..study.hits import SCORE, chromosome_residuals, read_hits, untested_markers, warn_of_unwritten_hits
from ..study.inputs import StoreInputs, open_genotypes
from ..study.status import Status
from ..study.study import open_study
from ..study.traits import Traits
from ..tables.loci import (
    FILES,
    REGIONS,
    LociTables,
    TraitLoci,
    joined_tables,
    region_bytes,
    region_frame,
    say_traits_without_loci,
)
from ..tables.suspects import Suspects

if TYPE_CHECKING:
    from ..formats.genes import Annotation

T = TypeVar("T")
_BatchWork = Callable[[LocusMapper, list[Locus]], list[T]]
_OfEach = Callable[[list[Locus], Sequence[int], _BatchWork[MappedLocus], str], dict[int, MappedLocus]]
_TESTS_OF_CLASSES = "genotype-full", "genotype-interaction", "boost", "mdr"
_USUAL_RMIP = 0.05  # for a run that has no limit of its own


@dataclass(frozen=True)
class _Inputs(StoreInputs):
    run: EarlierRun
    analysis_options: AnalysisOptions  # that run's


class LociCommand(Command[dict[str, TraitLoci]]):
    """The ranks share each trait's loci, unless its model needs them all for every fit."""

    name = "loci"
    files = *FILES, CONVERTED

    @classmethod
    def open_inputs(cls, job: Job) -> _Inputs:
        options: LociOptions = job.options
        run = EarlierRun(options)
        analysis_options = run.analysis_options()
        inputs = open_genotypes(job.with_options(analysis_options))
        run.check_inputs(inputs.files)
        paths = {"run": run.folder / RECORD, "genes": options.genes}
        files = job.comm.on_root(
            lambda: [input_file(name, path, checksum(path)) for name, path in paths.items() if path]
        )
        return _Inputs(files + inputs.files, inputs.checksums, inputs.store, run, analysis_options)

    def __init__(self, job: Job, inputs: _Inputs) -> None:
        self._job = job
        self._options: LociOptions = job.options
        self._run = inputs.run
        analysis = job.with_options(inputs.analysis_options)
        self._analysis_options = analysis.options
        assert isinstance(analysis.options, StatusOptions)

        def open_traits() -> Traits:
            status = Status.of(analysis.options)
            return Traits(analysis.options, inputs.store, job.comm, job.log, inputs.run.strata, status)

        self._study = open_study(analysis, inputs.store, open_traits)
        self._places = self._study.places()
        self._annotation = self._read_genes()
        self._study.samples.choose_models(analysis, self._study.map)
        job.machine.set_aside(self._study.samples.choice.host_bytes, 0)
        self._hits = job.comm.on_root(lambda: read_hits(self._run, self._options.max_p))
        if job.comm.is_root:
            warn_of_unwritten_hits(self._run, self._options.max_p, job.log)
        self._untested = job.comm.on_root(lambda: untested_markers(self._run, list(self._hits)))
        self._residuals = job.comm.on_root(lambda: chromosome_residuals(self._run))
        self._chosen = self._study.all_chosen()

    def compute(self) -> dict[str, TraitLoci]:
        traits = self._study.samples
        found = {}
        for trait in sorted(self._hits, key=traits.designs.sample_sets.__getitem__):  # those of one matrix together
            with self._job.computing():
                found[trait] = self._of_trait(trait)
        return {trait: found[trait] for trait in self._hits if found[trait].loci}

    def ranks(self) -> list[dict[str, Any]]:
        return self._job.machine.usage(plan=None)

    def finish(self, found: dict[str, TraitLoci]) -> Results:
        job = self._job
        traits = self._study.samples
        suspects = Suspects(self._study)

        def tables_and_records() -> tuple[dict[str, pd.DataFrame], dict[str, Any]]:
            of_traits = {}
            for trait, loci in found.items():
                of_traits[trait] = LociTables(trait, loci, self._study, self._annotation)
                of_traits[trait].report(job.log)
                suspects.warn(traits.designs[trait], [locus.lead for locus in loci.loci], job.log)
            say_traits_without_loci([trait for trait in self._run.traits if trait not in found], job.log)
            records = {
                trait: {"model": traits.choice.name(trait), "n": record["n"]}
                | (of_traits[trait].record() if trait in found else {"n_loci": 0})
                for trait, record in self._run.traits.items()
            }
            return joined_tables(list(of_traits.values()), self._annotation is not None), records

        tables, records = job.comm.on_root(tables_and_records)
        job.write_bytes(REGIONS, region_bytes(self._study, found, job.threads))
        returned = {} if job.is_for_shell else {REGIONS: job.comm.on_root(lambda: region_frame(self._study, found))}
        analysis = {"command": self._run.command, "options": self._analysis_options.record()}
        facts = self._study.record() | {"analysis": analysis, "traits": records}
        return Results(tables, facts, {"trait": list(self._run.traits), "threads": job.threads}, returned)

    def _read_genes(self) -> "Annotation | None":
        """Collective. Only the root gets them."""
        annotation = None
        if self._options.genes and self._job.comm.is_root:
            from ..formats.genes import Annotation  # which most runs never need

            annotation = Annotation(self._options.genes)
            annotation.check_names(self._places.chromosomes)
            self._job.log.say(f"Genes: {annotation.n_genes:,} in {self._options.genes}.")
            if warning := annotation.other_assembly(self._places):
                self._job.log.warn(warning)
        self._job.comm.barrier()
        return annotation

    def _of_trait(self, trait: str) -> TraitLoci:
        """Collective."""
        job = self._job
        model = self._model(trait)
        genome = Genome(self._places, self._chosen[~np.isin(self._chosen, self._untested[trait] - 1)])
        backend, batch_size = self._room_for(model, genome)
        genotypes = Genotypes(model, backend)
        loci, n_unmapped = job.comm.on_root(lambda: self._find_loci(model, genome, genotypes))
        is_alone = self._analysis_options.plain
        if not is_alone:
            model = self._with_dominance(model, loci, genotypes)

        def of_each(loci: list[Locus], places: Sequence[int], work: _BatchWork[T], doing: str) -> dict[int, T]:
            n_sharing = 1 if model.fits_are_collective else job.comm.size
            found: dict[int, T] = {}
            with job.log.progress(f"{doing} the loci of {trait}", len(places), "loci") as done:
                for chromosome, alike in self._by_model(loci, places).items():
                    estimated, fitted = self._model_on(chromosome, model, loci)
                    mapper = LocusMapper(estimated, fitted, genome, genotypes, is_alone, self._options.whole_chromosome)
                    mine = alike[job.comm.rank % n_sharing :: n_sharing]
                    for start, stop in spans(0, len(mine), batch_size):
                        batch = mine[start:stop]
                        found.update(zip(batch, work(mapper, [loci[place] for place in batch]), strict=True))
                        done(n_sharing * len(batch))
            return dict(ChainMap(*job.comm.allgather(found)))

        keeps_signals = self._run.command == "forward"
        intervals = of_each(loci, with_rivals(loci, genome), LocusMapper.intervals, "Comparing")
        distinct = absorbed(loci, intervals, genome, keeps_signals)
        known = {loci[place].lead: interval for place, interval in intervals.items()}
        while True:
            if len(distinct) < len(loci):  # the model may have lost a marker
                known.clear()
            loci = distinct
            mapped = _mapped(loci, known, of_each, is_alone)
            distinct = job.comm.on_root(partial(without_explained, loci, mapped, genome, genotypes, keeps_signals))
            if len(distinct) == len(loci):
                break

        n_shown = len(loci) if self._run.command == "epistasis" else self._options.top
        n_unmapped += sum(len(locus.hits) for locus in loci[n_shown:])
        n_replicates = getattr(self._analysis_options, "replicates", 0)
        return TraitLoci(loci[:n_shown], mapped[:n_shown], n_unmapped, n_replicates)

    def _room_for(self, model: TraitModel, genome: Genome) -> tuple[Backend, int]:
        """The back end, and the number of loci in a batch. A CPU gains nothing from a batch of more than one."""
        machine = self._job.machine
        n_bytes = bytes_for_region(model, genome)
        backend = self._job.backend_with_room(n_bytes)
        # Even beside a GPU, the columns of a status, a pair or a projected store pass through the host.
        machine.make_room(f"Fine-mapping {model.design.trait}", n_bytes, "a run on fewer markers")
        machine.say_need(self._job.log)
        if not backend.device:
            return backend, 1
        return backend, loci_in_batch(model, genome, max((machine.spare_device_bytes or 0) - n_bytes, 0))

    def _model(self, trait: str) -> TraitModel:
        record = self._run.traits[trait]
        model = self._study.samples.model(trait)
        if model.design.n_samples != record["n"]:
            raise InputError(
                f"{trait} has {model.design.n_samples:,} samples, and had {record['n']:,} in {self._run.folder}. "
                "Give that run's own inputs, or repeat it."
            )
        return replace(model, conditioned=[number - 1 for number in record.get("conditioned_on", ())])

    def _find_loci(self, model: TraitModel, genome: Genome, genotypes: Genotypes) -> tuple[list[Locus], int]:
        """With the number of hits that are in none. A small --top finds no fewer, or it would change the intervals."""
        options = self._options
        run = self._run
        hits = self._hits[model.design.trait]
        indices = hits["index"].to_numpy() - 1
        scores = hits[SCORE].to_numpy()
        room_in_fit = model.ordinary_fit().df_resid // (2 * len(model.levels))
        n_wanted = options.top if run.command == "epistasis" else max(options.top, USUAL_LOCI)
        most_loci = max(min(n_wanted, room_in_fit), 1)
        finder = LocusFinder(genome, genotypes, math.inf if options.whole_chromosome else options.window, most_loci)
        if run.command == "resample":
            n_replicates = run.record["options"]["replicates"]
            least_rmip = run.traits[model.design.trait].get("locus_rmip_limit") or _USUAL_RMIP
            return finder.of_resampling(indices, scores, hits["replicate"].to_numpy(), n_replicates, least_rmip), 0
        if run.command == "epistasis":
            pairs = np.column_stack([indices, hits["index2"] - 1])
            numbers = hits["locus"].to_numpy()
            loci = finder.of_pairs(pairs, scores, numbers, run.record["options"]["test"] in _TESTS_OF_CLASSES)
            return loci, int(np.isin(numbers, np.unique(numbers)[len(loci) // 2 :]).sum())
        find = finder.of_scan if run.command == "scan" else finder.of_selection
        loci = find(indices, np.nan_to_num(scores))
        return loci, len(indices) - sum(len(locus.hits) for locus in loci)

    def _with_dominance(self, model: TraitModel, loci: list[Locus], genotypes: Genotypes) -> TraitModel:
        """The product of two linked markers stands in for dominance. So that is fitted where a pair's sides are linked.

        It is that of the sides' leads and of the main loci, on those chromosomes.
        """
        chrom = self._places.chrom
        linked = [
            locus.lead for locus in loci if locus.partner is not None and chrom[locus.partner] == chrom[locus.lead]
        ]
        markers = linked + [marker for marker in model.conditioned if chrom[marker] in chrom[linked]]
        columns = {f"dominance {marker}": genotypes.dominance(marker) for marker in markers}
        covariates = {name: column for name, column in columns.items() if column is not None}
        if not covariates:
            return model
        return replace(model, design=replace(model.design, covariates=model.design.covariates | covariates))

    def _by_model(self, loci: list[Locus], places: Sequence[int]) -> dict[str | None, list[int]]:
        """Those places among the loci, by their chromosome if it has a model of its own, and otherwise under None."""
        left_out = self._study.samples.choice.loco if getattr(self._analysis_options, "loco", False) else []
        by_chromosome = defaultdict(list)
        for place in places:
            name = self._chromosome_of(loci[place])
            by_chromosome[name if name in left_out or self._residuals else None].append(place)
        return by_chromosome

    def _model_on(self, chromosome: str | None, model: TraitModel, loci: list[Locus]) -> tuple[TraitModel, list[Locus]]:
        """Collective. The estimated model, and the loci that it fits.

        With --loco its kinship lacks the chromosome. With --by-chromosome its trait lacks the other chromosomes' loci.
        """
        if not self._residuals:
            return model.estimated(chromosome), loci
        design = replace(model.design, values=self._residuals[model.design.trait, chromosome or ""])
        on_chromosome = [locus for locus in loci if self._chromosome_of(locus) == chromosome]
        return replace(model, design=design).estimated(), on_chromosome

    def _chromosome_of(self, locus: Locus) -> str | None:
        number = self._places.chrom[locus.lead]
        return self._places.chromosomes[number] if number >= 0 else None


def _mapped(
    loci: list[Locus], known: Mapping[int, Interval | None], of_each: _OfEach, is_alone: bool
) -> list[MappedLocus]:
    """Collective. Map the loci, and again any that lose an effect to a neighbour. `known` is as for a mapper."""
    places = range(len(loci))
    mapped = of_each(loci, places, partial(LocusMapper.map, known=known), "Mapping")
    if not is_alone:
        shared, losers = with_shared_sets(loci, [mapped[place] for place in places])
        # An effect that a locus has gained may explain its lead, which would then have no interval of any use.
        kept = {loci[place].lead: mapped[place].interval for place in losers if shared[place] != loci[place]}
        mapped |= of_each(shared, losers, partial(LocusMapper.map, known=kept), "Separating")
    return [mapped[place] for place in places]


COMMAND = LociCommand
