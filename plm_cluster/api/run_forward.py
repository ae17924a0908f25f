"""`forward`: open the inputs, load each rank's slice, select markers for each trait, and write the result."""

from contextlib import ExitStack
from typing import Any

from .. import conversion
from ..analysis.design import Design, Designs
from ..analysis.forward import fit_trait
from ..analysis.forward_tables import MODEL, STEPS, Tables, stack
from ..analysis.left_out import LEFT_OUT
from ..analysis.markers import Chosen, choose_markers
from ..comm import Comm
from ..engine.machine import Machine
from ..engine.slice import Slice
from ..log import Log
from ..options import ForwardOptions
from ..store import Store
from ..work.ledger import Page
from ..work.split import Duty, duties
from . import ForwardResult
from .inputs import CONVERTED, open_map, open_store, preview
from .job import Job
from .resumable import Finished, ResumableJob


def run(options: ForwardOptions, comm: Comm, started: float, is_merge: bool = False) -> ForwardResult:
    job = ResumableJob("forward", options, comm, started, is_merge)
    log = job.log
    with job.running(options.out, (STEPS, MODEL, LEFT_OUT, CONVERTED), options.dry_run), ExitStack() as opened:
        machine = job.machine()
        opened.enter_context(machine)
        if options.dry_run:
            return ForwardResult(*stack([]), _dry_run(job, options, machine))
        job.clock.enter("read")
        store, inputs = open_store(opened, job, options, machine.threads)
        opened.enter_context(job.keeping(inputs.checksums))
        log.say(f"Genotypes: {conversion.summary(store)}.")
        designs = Designs(options, store.samples, log)
        marker_map = open_map(job, options, store)
        chosen = choose_markers(store, marker_map, options, comm, log)
        markers: Slice | None = None  # until a trait needs them

        def work(design: Design, _: Duty, page: Page) -> Finished:
            nonlocal markers
            markers = _load(job, machine, store, chosen) if markers is None else markers
            passes = markers.passes
            with job.computing():
                fit = fit_trait(design, markers, machine.helper, chosen, options, comm, log, page.sub("steps"))
                markers.backend.synchronise()
            log.begin_report()
            if tables := Tables(fit, store, marker_map) if comm.is_root else None:
                tables.report(log)
            passes = round(comm.max(markers.passes - passes))
            return Finished(tables.frames() if tables else {}, fit.record(), passes, fit.left_out_keys)

        job.warn_of_idle_parts(len(designs.traits), "Forward regression splits only by trait")
        done = job.each_trait(designs, duties(job.part, [1] * len(designs.traits), None), work)
        ranks = machine.usage(None if markers is None else markers.plan)
        if job.part:
            return ForwardResult(*stack([]), job.finish_part(ranks))

        steps, model = comm.on_root(lambda: stack([own.tables for own in done.values()]))
        if len(steps):
            log.say("\nP-values after selection are optimistic, because each marker was the best of many.")
        _say_cpu_share(ranks, log)
        job.name_left_out(store, designs, chosen, done)
        records = {trait: own.record or {} for trait, own in done.items()}
        facts = {
            "inputs": inputs.record,
            "n_samples": store.n_samples,
            "n_markers": chosen.total,
            "ranks": ranks,
            "passes": sum(own.passes for own in done.values()),
            "traits": records,
        }
        resolved = {"trait": designs.traits, "threads": machine.threads}
        if len(enter := {record["enter"] for record in records.values()}) == 1:
            resolved["enter"] = enter.pop()
        return ForwardResult(steps, model, job.finish({STEPS: steps, MODEL: model}, facts, resolved))


def _load(job: Job, machine: Machine, store: Store, chosen: Chosen) -> Slice:
    job.clock.enter("start")
    markers = machine.allocate(store, chosen.mine, machine.plan(len(chosen.mine), store, job.log), job.log)
    machine.call_helper(markers)
    job.clock.enter("read")
    with job.log.progress("Reading genotypes", markers.host_end, "markers") as done:
        markers.load(done)
    return markers


def _say_cpu_share(ranks: list[dict[str, Any]], log: Log) -> None:
    if shared := [(rank["cpu_share"], rank["markers_on_host"]) for rank in ranks if rank["cpu_share"] is not None]:
        share = sum(share * n for share, n in shared) / sum(n for _, n in shared)
        log.say(f"Of the markers in host memory, CPUs summed {share:.1%} and {1 - share:.1%} streamed to GPUs.")


def _dry_run(job: ResumableJob, options: ForwardOptions, machine: Machine) -> dict[str, Any]:
    """Check the inputs and make the plan, writing nothing."""
    with preview(job, options, machine.threads) as seen:
        Designs(options, seen.samples, job.log)
    ranks = machine.planned(machine.plan(seen.n_mine, seen, job.log))
    job.log.say("This was a dry run, so nothing was computed or written.")
    return {"n_samples": seen.n_samples, "n_markers": seen.n_markers, "ranks": ranks}
