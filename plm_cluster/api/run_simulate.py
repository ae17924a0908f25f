"""`simulate`: write a population's store, its trait, and what was planted."""

from functools import partial
from pathlib import Path

from .. import conversion
from ..comm import Comm
from ..engine.machine import threads_of
from ..errors import count
from ..genotypes import Source, by_ranges
from ..options import SimulateOptions
from ..simulation.crosses import crosses
from ..simulation.populations import population
from ..simulation.traits import plant
from ..store import Store, write_store
from .job import Job

GENOTYPES, PHENO, TRUTH = "genotypes.h5", "pheno.tsv", "truth.tsv"
FOUNDERS, LINKAGE, FAMILIES = "founders.h5", "linkage.h5", "families.tsv"


def run(options: SimulateOptions, comm: Comm, started: float) -> Path:
    job = Job("simulate", options, comm, started)
    with job.running(options.out, (GENOTYPES, PHENO, TRUTH, FOUNDERS, LINKAGE, FAMILIES)):
        threads = threads_of(options.threads, comm)
        with job.computing():
            people = population(options)
            tables = dict(zip((PHENO, TRUTH), plant(people), strict=True)) if comm.is_root else {}
        batches = partial(by_ranges, people.batch, people.m)
        sources = {GENOTYPES: Source("the simulation", people.samples, people.m, people.coding, batches)}
        if options.linkage_markers:
            founders, linkage, tables[FAMILIES] = crosses(people, options.linkage_markers)
            sources = {FOUNDERS: founders, LINKAGE: linkage}
        for name, source in sources.items():
            # A store is renamed with the tables, so that new genotypes never stand beside an older run's trait.
            write_store(path := job.stage(name), source, comm, job.log, threads)
            with Store(path) as store:
                job.log.say(f"{name.removesuffix('.h5').title()}: {conversion.summary(store)}.")
        job.log.say(f"Planted: {count(options.qtl, 'additive effect')} and {count(options.pairs, 'epistatic pair')}.")
        job.finish(tables, {"n_samples": people.n, "n_markers": people.m}, {"threads": threads})
    return options.out
