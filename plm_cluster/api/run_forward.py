"""`forward`: open the inputs, load each rank's slice, select markers for each trait, and write the result."""

from contextlib import ExitStack
from typing import Any

import pandas as pd

from .. import conversion
from ..analysis.design import Designs
from ..analysis.forward import fit_trait
from ..analysis.forward_tables import MODEL, STEPS, Tables
from ..analysis.markers import choose_markers
from ..comm import Comm
from ..engine.machine import Machine
from ..log import Log
from ..options import ForwardOptions
from . import ForwardResult
from .inputs import CONVERTED, open_map, open_store, preview
from .job import Job


def run(options: ForwardOptions, comm: Comm, started: float) -> ForwardResult:
    job = Job("forward", options, comm, started)
    log = job.log
    with job.running(options.out, (STEPS, MODEL, CONVERTED), options.dry_run), ExitStack() as stack:
        machine = Machine(comm, options.mode, options.threads, options.host_memory, options.device_memory)
        stack.enter_context(machine)
        if options.dry_run:
            return ForwardResult(*Tables.stack([]), _dry_run(job, options, machine))
        job.clock.enter("read")
        store, inputs = open_store(stack, job, options, machine.threads)
        log.say(f"Genotypes: {conversion.summary(store)}.")
        designs = Designs(options, store.samples, log)
        marker_map = open_map(job, options, store)
        chosen = choose_markers(store, marker_map, options, comm, log)

        job.clock.enter("start")
        plan = machine.plan(len(chosen.mine), store, log)
        markers = machine.allocate(store, chosen.mine, plan, log)
        machine.call_helper(markers)
        job.clock.enter("read")
        with log.progress("Reading genotypes", markers.host_end, "markers") as done:
            markers.load(done)
        with job.computing():
            fits = [fit_trait(design, markers, machine.helper, chosen, options, comm, log) for design in designs]
            markers.backend.synchronise()

        def tabulate() -> tuple[pd.DataFrame, pd.DataFrame]:
            tables = [Tables(fit, store, marker_map) for fit in fits]
            for table in tables:
                table.report(log)
            if any(fit.steps for fit in fits):
                log.say("\nP-values after selection are optimistic, because each marker was the best of many.")
            return Tables.stack(tables)

        steps, model = comm.on_root(tabulate)
        _say_cpu_share(ranks := machine.usage(markers.plan), log)
        facts = {
            "inputs": inputs,
            "n_samples": store.n_samples,
            "n_markers": chosen.total,
            "ranks": ranks,
            "passes": round(comm.max(markers.passes)),
            "traits": {fit.design.trait: fit.record() for fit in fits},
        }
        resolved = {"trait": designs.traits, "threads": machine.threads}
        if len({fit.enter for fit in fits}) == 1:
            resolved["enter"] = fits[0].enter
        return ForwardResult(steps, model, job.finish({STEPS: steps, MODEL: model}, facts, resolved))


def _say_cpu_share(ranks: list[dict[str, Any]], log: Log) -> None:
    if shared := [(rank["cpu_share"], rank["markers_on_host"]) for rank in ranks if rank["cpu_share"] is not None]:
        share = sum(share * n for share, n in shared) / sum(n for _, n in shared)
        log.say(f"Of the markers in host memory, CPUs summed {share:.1%} and {1 - share:.1%} streamed to GPUs.")


def _dry_run(job: Job, options: ForwardOptions, machine: Machine) -> dict[str, Any]:
    """Check the inputs and make the plan, writing nothing."""
    with preview(job, options) as seen:
        Designs(options, seen.samples, job.log)
    ranks = machine.planned(machine.plan(seen.n_mine, seen, job.log))
    job.log.say("This was a dry run, so nothing was computed or written.")
    return {"n_samples": seen.n_samples, "n_markers": seen.n_markers, "ranks": ranks}
