"""`forward`: select markers for each trait, several traits at a time, and write the result."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..analysis.design import Design
from ..analysis.forward import Fit, Forward, check_options, n_families
from ..analysis.forward_tables import NAMES, RESIDUALS, Tables, stack
from ..analysis.permutations import PERMUTATIONS
from ..analysis.places import Places, read_places
from ..comm import Comm
from ..engine.nested import bytes_per_marker
from ..engine.plan import Workspace
from ..engine.sweep import Sweeper
from ..engine.teams import MOST_IN_TEAM, Task
from ..errors import InputError
from ..log import size_text
from ..options import ForwardOptions
from ..work.ledger import Page
from ..work.split import duties
from .marker_study import MarkerStudy, dry_run, is_preview, started_job
from .outcomes import ForwardResult
from .resumable import Finished, ResumableJob, Team

_MOST_RESIDUALS = 1000  # chromosomes


def run(options: ForwardOptions, comm: Comm, started: float, is_merge: bool = False) -> ForwardResult:
    job = ResumableJob("forward", options, comm, started, is_merge)
    check_options(options)
    with started_job(job, NAMES) as (opened, machine):
        if is_preview(options):
            return _result(stack([]), dry_run(job, options, machine, options.permute_within, options.nest))
        study = MarkerStudy(job, options, opened, machine, options.permute_within, options.nest)
        forward, traits = Forward(options, study.chosen, _places(study, options), comm), study.designs.traits
        size, nested_bytes = _team(study, options)

        def space(*_: object) -> Workspace:
            return Workspace(host_bytes=nested_bytes)

        if options.dry_run:
            return _result(stack([]), study.dry_run(size, space))

        def work(team: Team) -> Iterator[Finished]:
            study.load(len(team), work=space)
            doing = team[0][0].trait if len(team) == 1 else f"{len(team)} traits"
            with job.log.progress(f"Selecting for {doing}", options.steps * len(team), "steps") as done:

                def task(design: Design, page: Page, sweeper: Sweeper) -> Task[Fit]:
                    return forward.fit(study.bases.of(design), design.trait in study.plots.traits, page, done, sweeper)

                fits = study.together([partial(task, design, page) for design, _, page in team])
            for fit in fits:
                job.log.begin_report()
                frames = _frames(study, options, fit) if comm.is_root else {}
                yield Finished(frames, fit.record(), study.new_passes(), fit.left_out_keys)

        job.warn_of_idle_parts(len(traits), "Forward regression splits only by trait")
        done = job.each_team(study.designs, duties(job.part, [1] * len(traits), None), size, work)
        if job.part:
            return _result(stack([]), study.finish_part())

        tables = comm.on_root(lambda: stack([own.tables for own in done.values()], study.store))
        records = [own.record or {} for own in done.values()]
        if any(record["steps"] for record in records):
            job.log.say("\nP-values after selection are optimistic, because each marker was the best of many.")
        enter = {record["enter"] for record in records}
        resolved = {"enter": enter.pop()} if len(enter) == 1 and not options.permutations else {}
        unasked = {PERMUTATIONS: not options.permutations, RESIDUALS: not options.residuals}
        return _result(
            tables, study.finish({name: own for name, own in tables.items() if not unasked.get(name)}, done, **resolved)
        )


def _frames(study: MarkerStudy, options: ForwardOptions, fit: Fit) -> dict[str, pd.DataFrame]:
    (tables := Tables(fit, study.store, study.map, options)).report(study.job.log)
    frames = tables.frames()
    if fit.outline:
        frames |= study.plots.of_tests([fit.outline], np.empty(0), fit.n_tested)
        frames |= study.plots.of_markers(fit.base, [winner.index for winner in fit.inside])
    return frames


def _result(tables: dict[str, pd.DataFrame], record: dict[str, Any]) -> ForwardResult:
    return ForwardResult(**{name.removesuffix(".tsv"): table for name, table in tables.items()}, run=record)


def _places(study: MarkerStudy, options: ForwardOptions) -> Places | None:
    if not (options.support or options.residuals):
        return None
    places = read_places(study.store, study.map, study.job.comm)
    if not places.chromosomes or (options.support and places.pos.max() <= 0):
        wanted = "--support needs chromosomes and positions" if options.support else "--residuals needs chromosomes"
        raise InputError(f"{wanted}, which the genotypes lack. Give --map.")
    if options.residuals and len(places.chromosomes) > _MOST_RESIDUALS:
        raise InputError(
            f"The genotypes have {len(places.chromosomes):,} chromosomes, and the limit for --residuals is "
            f"{_MOST_RESIDUALS:,}. Join the scaffolds in --map."
        )
    return places


def _team(study: MarkerStudy, options: ForwardOptions) -> tuple[int, int]:
    """How many traits may advance together, and the host memory that --nest then takes on this rank."""
    most = 1 if study.bases.is_mixed else min(MOST_IN_TEAM, len(study.designs.traits))
    if not options.nest:
        return most, 0
    families = max(n_families(design, options) for design in study.designs)
    each, room = max(len(study.chosen.mine), 1) * bytes_per_marker(families), study.machine.host_room
    if each > room and not study.job.is_merge:
        raise InputError(
            f"With {families} families, --nest needs {size_text(each)} for a slice of {len(study.chosen.mine):,} "
            f"markers, and {size_text(room)} may be used. "
            "It is meant for linkage markers: use --extract, or more nodes."
        )
    size = study.job.comm.min(min(most, max(room // 4 // each, 1)))
    return size, size * each
