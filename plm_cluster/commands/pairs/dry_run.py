"""The dry run of `epistasis`."""

import math
from functools import partial
from typing import Any

import numpy as np

from ...engine.slice import HeldRows
from ...errors import count
from ...options import EpistasisOptions
from ...run.job import Job
from ...run.split import shares_of
from ...study.pairs import coding_for, read_pair_markers, status_of
from ...study.preview import preview
from .checks import check_model, check_related
from .settings import aspect_of, search_settings, setting_of, tile_memory, units_of


def plan_pairs(job: Job) -> dict[str, Any]:
    """Check the inputs and plan for the worst case, in which every marker varies and calls are missing."""
    options: EpistasisOptions = job.options
    machine = job.machine
    seen = preview(job, expand=True)
    designs, held_bytes = seen.designs(job, options.permute_within, status_of(options), partial(check_related, options))
    codings = {trait: coding_for(seen.coding, options, trait in designs.statuses) for trait in designs.traits}

    n_pairs = seen.n_markers * (seen.n_markers - 1) // 2
    aspect = 1.0
    if seen.store and seen.chosen:
        markers = read_pair_markers(job, seen.store, seen.map)
        n_pairs = markers.space(seen.chosen.all(job.comm)).n_pairs
        held_bytes += markers.n_bytes
        aspect = aspect_of(markers, seen.chosen, job.comm)
    elif options.set1 or options.set2:
        job.log.say("--set1 and --set2 are checked only against a store, so they are ignored here.")

    largest = max(designs, key=lambda design: len(design.values))
    fit = largest.fit()
    check_model(largest, fit, options)
    units = units_of(options, designs, aspect)
    job.warn_of_idle_parts(sum(units.counts.values()), units.why_so_few)

    strip = shares_of(job.part, list(units.counts.values()), units.aspect)[0].strip
    n_mine = math.ceil(seen.n_mine * (strip.stop - strip.start))
    no_markers = HeldRows(codings[largest.trait], seen.n_samples, np.empty(0), np.empty(0))
    settings = search_settings(options, is_status=bool(largest.classes))
    setting = setting_of(options, no_markers, machine.backend, largest, has_missing=True)
    memory = tile_memory(settings, setting, fit, n_mine, seen.n_markers, held_bytes)
    ranks = machine.planned(machine.plan(n_mine, no_markers, job.log, memory))

    n_later_steps = max(options.pair_steps - 1, 0)
    n_scans = sum(n_batches + n_later_steps for n_batches in units.counts.values())
    shared = f", shared among {count(job.part.of, 'part')}" if job.part else ""
    job.log.say(f"There are up to {count(n_pairs, 'pair')} to test for each trait.")
    job.log.say(f"The run makes {count(n_scans, 'scan')} of them{shared}.")
    return {"n_samples": seen.n_samples, "n_markers": seen.n_markers, "pairs": n_pairs, "ranks": ranks}
