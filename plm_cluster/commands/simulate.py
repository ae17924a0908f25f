"""`simulate`: write a population's store, its trait, and what was planted."""

from functools import partial
from typing import Any

import pandas as pd

from .. import conversion
from ..errors import count
from ..genotypes import Source, by_ranges
from ..options import SimulateOptions
from ..run.command import Command, Results
from ..run.identity import Inputs
from ..run.job import Job
from ..simulation.crosses import crosses
from ..simulation.designs import make_population
from ..simulation.traits import plant_trait
from ..store import Store, write_store

GENOTYPES = "genotypes.h5"
PHENO = "pheno.tsv"
TRUTH = "truth.tsv"
FOUNDERS = "founders.h5"
LINKAGE = "linkage.h5"
FAMILIES = "families.tsv"


class SimulateCommand(Command[dict[str, pd.DataFrame]]):
    name = "simulate"
    files = GENOTYPES, PHENO, TRUTH, FOUNDERS, LINKAGE, FAMILIES

    @classmethod
    def open_inputs(cls, job: Job) -> Inputs:
        return Inputs([], {})

    def __init__(self, job: Job, inputs: Inputs) -> None:
        self._job = job
        self._options: SimulateOptions = job.options
        with job.computing():
            self._population = make_population(self._options)

    def compute(self) -> dict[str, pd.DataFrame]:
        """The root's tables. The genotypes are made as they are written."""
        with self._job.computing():
            if not self._job.comm.is_root:
                return {}
            pheno, truth = plant_trait(self._population)
            return {PHENO: pheno, TRUTH: truth}

    def ranks(self) -> list[dict[str, Any]]:
        return []

    def finish(self, found: dict[str, pd.DataFrame]) -> Results:
        job = self._job
        options = self._options
        people = self._population
        batches = partial(by_ranges, people.batch, people.m)
        sources = {GENOTYPES: Source("the simulation", people.samples, people.m, people.coding, batches)}
        if options.linkage_markers:
            founders, linkage, found[FAMILIES] = crosses(people, options.linkage_markers)
            sources = {FOUNDERS: founders, LINKAGE: linkage}
        for name, source in sources.items():
            # A store is renamed with the tables, so that new genotypes never stand beside an older run's trait.
            path = job.stage(name)
            write_store(path, source, job.comm, job.log, job.threads)
            with Store(path) as store:
                job.log.say(f"{name.removesuffix('.h5').title()}: {conversion.summary(store)}.")
        job.log.say(f"Planted: {count(options.qtl, 'additive effect')} and {count(options.pairs, 'epistatic pair')}.")
        return Results(found, {"n_samples": people.n, "n_markers": people.m}, {"threads": job.threads})


COMMAND = SimulateCommand
