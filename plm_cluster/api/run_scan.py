"""`scan`: test every marker alone, for many traits in each pass, and write the result."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..analysis.outline import SAMPLED, Spacing
from ..analysis.permutations import PERMUTATIONS, batches_of, page_of
from ..analysis.places import read_places
from ..analysis.scan import Scan, Wanted, check_options
from ..analysis.scan_tables import NAMES, SCAN, THRESHOLDS, Outcome, pieces, threshold_table, warn_of_inflation
from ..comm import Comm
from ..engine.sweep import Sweeper
from ..engine.teams import Task
from ..errors import InputError
from ..options import ScanOptions
from ..tsv import table_text
from ..work.split import duties
from . import is_for_shell
from .marker_study import MarkerStudy, dry_run, is_preview, started_job
from .outcomes import ScanResult
from .resumable import Finished, ResumableJob, Team

_MOST_TRAITS = 1024  # at once
_HIT_BYTES = 150  # that a row takes while it is collected
_DETAILED = 10  # with more traits, the log has a line for each


def run(options: ScanOptions, comm: Comm, started: float, is_merge: bool = False) -> ScanResult:
    job, none = ResumableJob("scan", options, comm, started, is_merge), pd.DataFrame()
    check_options(options)
    with started_job(job, NAMES) as (opened, machine):
        if is_preview(options):
            return ScanResult(none, none, none, dry_run(job, options, machine, options.permute_within))
        study = MarkerStudy(job, options, opened, machine, options.permute_within)
        n_units = [1 + len(batches_of(options.permutations))] * len(study.designs.traits)
        job.warn_of_idle_parts(sum(n_units), "A scan splits only by trait and batch of permutations")
        n_hits = min(study.chosen.total, SAMPLED + study.chosen.total * max(options.max_p, options.alpha))
        size = comm.min(np.clip(machine.host_room / 4 / _HIT_BYTES // n_hits, 1, _MOST_TRAITS))
        work = partial(_team, study, options, _sections(study, options))
        if options.dry_run:
            return ScanResult(none, none, none, study.dry_run(1))
        done = job.each_team(study.designs, duties(job.part, n_units, None), size, work)
        if job.part:
            return ScanResult(none, none, none, study.finish_part())

        records = comm.broadcast({trait: own.record or {} for trait, own in done.items()})
        warn_of_inflation(records, study.bases.is_mixed, job.log)
        rows = {trait: (records[trait]["n"], own.tables[SCAN]) for trait, own in done.items() if comm.is_root}
        named = pieces(rows, study.store, study.map)
        if not is_for_shell():
            table = comm.on_root(lambda: pd.concat(list(named), ignore_index=True))
            named = iter([table])
        job.write_text(SCAN, (table_text(piece, not place) for place, piece in enumerate(named)))
        null = comm.on_root(lambda: pd.concat([own.tables[PERMUTATIONS] for own in done.values()], ignore_index=True))
        tables = {THRESHOLDS: threshold_table(records)} | ({PERMUTATIONS: null} if options.permutations else {})
        return ScanResult(none if is_for_shell() else table, tables[THRESHOLDS], null, study.finish(tables, done))


def _sections(study: MarkerStudy, options: ScanOptions) -> dict[str, np.ndarray | None]:
    """With --loco, all the ranks' markers by chromosome; under "" are those of which the kinship has none."""
    if not options.loco:
        return {"": None}
    if not study.bases.loco:
        raise InputError(
            "--loco needs the matrices without each chromosome. Give --kinship the folder of `plm kinship --loco`."
        )
    chromosomes, chrom, _ = read_places(study.store, study.map, study.job.comm)
    chosen, known = study.chosen.all(study.job.comm), ["", *study.bases.loco]
    section = np.array([*(known.index(name) if name in known else 0 for name in chromosomes), 0])[chrom[chosen]]
    if not section.any():
        raise InputError(
            "--loco: no marker is on a chromosome of the kinship. Give both runs the same genotypes and --map."
        )
    return {known[number]: chosen[section == number] for number in np.unique(section).tolist()}


def _team(
    study: MarkerStudy, options: ScanOptions, sections: dict[str, np.ndarray | None], team: Team
) -> Iterator[Finished | None]:
    job, comm, batches = study.job, study.job.comm, batches_of(options.permutations)
    found: list[dict[str, dict[str, Any]]] = [{} for _ in team]
    for name, indices in sections.items():
        groups, wanted = defaultdict[object, list[int]](list), []
        for place, (design, duty, page) in enumerate(team):
            wanted.append(
                own := Wanted(
                    design,
                    0 in duty.units,
                    design.trait in study.plots.traits,
                    [batches[unit - 1] for unit in duty.units if unit],
                    page.sub(f"chrom {name}"),
                )
            )
            pages = [own.page.sub("scan")] * own.has_scan + [page_of(own.page, batch) for batch in own.batches]
            if all(page.is_known for page in pages):
                entries = [page.recall() for page in pages]
                found[place][name] = {"scan": entries[0], "null": entries[1:]}
            else:
                shared = design.analysed.tobytes(), *study.bases.conditioned[design.trait]
                groups[place if study.bases.is_mixed else shared].append(place)
        if not groups:
            continue
        share = comm.share(study.chosen.total if indices is None else len(indices))
        study.load(len(groups), None if indices is None else indices[share.start : share.stop])
        scan = Scan(options, comm, Spacing(study.chosen.total, share.start))
        tasks = [partial(_task, study, scan, name, [wanted[place] for place in places]) for places in groups.values()]
        for places, entries in zip(groups.values(), study.together(tasks), strict=True):
            for place, entry in zip(places, entries, strict=True):
                found[place][name] = entry

    for design, duty, _ in team:
        own_sections, passes = found.pop(0), study.new_passes()
        job.log.begin_report()
        if not duty.is_whole:
            yield None
        elif comm.is_root:
            outcome = Outcome(design, own_sections, study.chosen, options)
            outcome.report(study.store, study.map, len(study.designs.traits) > _DETAILED, job.log)
            tables = outcome.tables | outcome.plotted(study.plots, study.bases.plain(design), study.store, study.map)
            yield Finished(tables, outcome.record, passes, outcome.left_out_keys)
        else:
            yield Finished({}, {}, passes)


def _task(
    study: MarkerStudy, scan: Scan, section: str, traits: list[Wanted], sweeper: Sweeper
) -> Task[list[dict[str, Any]]]:
    return scan.run(study.bases.of(traits[0].design, section or None), traits, sweeper)
