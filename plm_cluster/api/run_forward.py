"""`forward`: open the inputs, load each rank's slice, select markers for each trait, and write the result."""

from contextlib import ExitStack

import pandas as pd

from .. import conversion
from ..analysis.design import Designs
from ..analysis.forward import fit_trait
from ..analysis.forward_tables import Tables
from ..analysis.markers import choose_markers
from ..comm import Comm
from ..engine.machine import Machine
from ..options import ForwardOptions
from . import ForwardResult
from .inputs import CONVERTED, open_map, open_store
from .job import Job

STEPS, MODEL = "steps.tsv", "model.tsv"


def run(options: ForwardOptions, comm: Comm, started: float) -> ForwardResult:
    job = Job("forward", options, comm, started)
    log = job.log
    with job.running(options.out, (STEPS, MODEL, CONVERTED)), ExitStack() as stack:
        machine = stack.enter_context(Machine(comm, options.mode, options.threads))
        job.clock.enter("read")
        store, inputs = open_store(stack, job, options, machine.threads)
        log.say(f"Genotypes: {conversion.summary(store)}.")
        designs = Designs(options, store.samples, log)
        marker_map = open_map(job, options, store)
        chosen = choose_markers(store, marker_map, options, comm, log)

        job.clock.enter("start")
        machine.prepare(store, len(chosen.mine), log)
        job.clock.enter("read")
        markers = machine.load(store, chosen.mine, log)
        with job.computing():
            fits = [fit_trait(design, markers, chosen, options, comm, log) for design in designs]
            markers.backend.synchronise()

        def tabulate() -> tuple[pd.DataFrame, pd.DataFrame]:
            tables = [Tables(fit, store, marker_map) for fit in fits]
            for table in tables:
                table.report(log)
            if any(fit.steps for fit in fits):
                log.say("\nP-values after selection are optimistic, because each marker was the best of many.")
            return Tables.stack(tables)

        steps, model = comm.on_root(tabulate)
        facts = {
            "inputs": inputs,
            "n_samples": store.n_samples,
            "n_markers": chosen.total,
            "ranks": machine.usage(markers),
            "passes": round(comm.max(markers.passes)),
            "traits": {fit.design.trait: fit.record() for fit in fits},
        }
        resolved = {"trait": designs.traits, "threads": machine.threads}
        if len({fit.enter for fit in fits}) == 1:
            resolved["enter"] = fits[0].enter
        return ForwardResult(steps, model, job.finish({STEPS: steps, MODEL: model}, facts, resolved))
