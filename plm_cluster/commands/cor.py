"""`cor`: write the correlations between traits, or between markers."""

from typing import Any

import numpy as np
import pandas as pd

from ..engine.products import Unpacker, product_backend
from ..engine.reader import read_codes
from ..errors import InputError, some
from ..formats.phenotypes import SampleTable, read_samples_table
from ..genotypes import Samples
from ..methods.correlations import (
    MAX_PAIRS_ALONE,
    MAX_ROWS,
    Correlations,
    correlations_by_products,
    pairs_alone,
    rank_correlations,
)
from ..methods.left_out import tallied
from ..options import CorOptions
from ..results import CONVERTED, LEFT_OUT
from ..run.command import Command, Results
from ..run.job import Job
from ..store import Store
from ..study.inputs import SampleInputs, open_samples
from ..study.markers import limits_of
from ..study.repeats import RepeatedRows
from ..study.sample_tables import check_id_column, holder_of
from ..study.samples import sifted, unwanted_samples
from ..tables.correlations import COR, CorrelationTable
from ..tables.labels import TEXT, marker_columns
from .sample_study import SampleStudy

_MATRICES_ON_DEVICE = 1  # of rows x rows
_MATRICES_ON_HOST = 12
_VALUE_BYTES = 40  # for each row and sample: its value, and the copies that are multiplied
_RANKED_VALUE_BYTES = 60


class CorCommand(Command[Correlations]):
    """The rows that are correlated are traits if there is --pheno, and otherwise markers."""

    name = "cor"
    files = COR, LEFT_OUT, CONVERTED

    @classmethod
    def check(cls, options: CorOptions) -> None:
        if options.pheno is None and (options.genotypes is None or options.trait):
            raise InputError("Give --pheno to correlate traits, or GENOTYPES alone to correlate markers.")
        chooses_markers = options.extract is not None or options.exclude is not None or options.chrom
        if options.pheno is not None and chooses_markers:
            raise InputError(
                "With --pheno, traits are correlated. To correlate the markers that you chose, leave it out."
            )

    @classmethod
    def open_inputs(cls, job: Job) -> SampleInputs:
        return open_samples(job, expand=job.options.pheno is None)

    def __init__(self, job: Job, inputs: SampleInputs) -> None:
        self._job = job
        self._method: str = job.options.method
        self._rows: _TraitRows | _MarkerRows
        if job.options.pheno is not None:
            self._rows = _TraitRows(job, inputs.samples)
        else:
            assert inputs.store
            self._rows = _MarkerRows(job, inputs.store)
        self._is_alone = pairs_alone(self._rows.values, self._method)
        n_alone = np.count_nonzero(self._is_alone)
        if n_alone > MAX_PAIRS_ALONE:
            raise InputError(
                f"--method {self._method} would rank {n_alone:,} pairs one by one, "
                f"and the limit is {MAX_PAIRS_ALONE:,}. Choose fewer, or use pearson."
            )

    def compute(self) -> Correlations:
        job = self._job
        values = self._rows.values
        opening = product_backend(
            job.machine, job.options.mode, len(values), _MATRICES_ON_DEVICE, _MATRICES_ON_HOST, job.log
        )
        with opening as backend, job.computing():
            job.machine.say_need(job.log)
            found = correlations_by_products(values, self._method, backend)
            pairs = np.argwhere(self._is_alone & ~np.isnan(found.r))
            if self._method != "pearson":
                with job.log.progress("Ranking", len(job.comm.share(len(pairs))), "pairs") as done:
                    found.r[pairs[:, 0], pairs[:, 1]] = rank_correlations(values, pairs, self._method, job.comm, done)
        return found

    def ranks(self) -> list[dict[str, Any]]:
        return self._rows.ranks()

    def finish(self, found: Correlations) -> Results:
        job = self._job
        table = CorrelationTable(found, self._rows.labels())
        table.report(job.log)
        job.write_text(COR, table.texts())
        returned = pd.DataFrame() if job.is_for_shell else table.whole()
        return Results({}, self._rows.finish(), self._rows.resolved(), {COR: returned})


COMMAND = CorCommand


class _TraitRows:
    """The traits of --pheno. `values` is traits x the analysed samples."""

    def __init__(self, job: Job, samples: Samples) -> None:
        self._job = job
        options: CorOptions = job.options
        cells = read_samples_table(options.pheno, "pheno", options.id_column, options.sheet, job.log)
        check_id_column(options, [cells])
        table = SampleTable(cells, "pheno", samples, options.id_column, options.missing_value, job.log, average=True)
        if options.trait in ((), ("all",)):
            self._names = [name for name in table.columns if table.is_trait(name)]
        else:
            self._names = list(options.trait)
        _check_count(len(self._names), "traits", "--trait")
        job.log.say(f"Traits: {some(self._names, 12)}.")
        reasons = unwanted_samples(options, samples, job.log) | {"no_phenotype_row": ~table.has_row}
        self._samples = sifted(len(samples), reasons)
        _keep_room(job, len(self._names), "traits", self._samples.analysed)
        repeats = (
            RepeatedRows(options, table, (), (), ~self._samples.analysed, job.log) if table.match.has_repeats else None
        )

        def values_of(name: str) -> np.ndarray:
            holder = holder_of([table], name)
            return repeats.line_values(name, len(self._names)) if repeats else holder.numbers(name)

        self.values = np.array([values_of(name)[self._samples.analysed] for name in self._names])

    def labels(self) -> pd.DataFrame:
        return pd.DataFrame({"trait": self._names}, dtype=TEXT)

    def ranks(self) -> list[dict[str, Any]]:
        return self._job.machine.usage(None)

    def finish(self) -> dict[str, Any]:
        """Give the facts for run.json."""
        return {"n": int(self._samples.analysed.sum()), "samples_left_out": self._samples.left_out}

    def resolved(self) -> dict[str, Any]:
        return {"trait": self._names, "threads": self._job.threads}


class _MarkerRows:
    """The chosen markers that pass the filters. `values` is markers x the analysed samples, and every rank has all."""

    def __init__(self, job: Job, store: Store) -> None:
        self._job = job
        self._samples = SampleStudy(job, store, are_paired=False)
        analysed = self._samples.analysed
        chosen = self._samples.study.chosen
        _check_count(chosen.total, "markers", "--extract or --chrom")
        _keep_room(job, chosen.total, "markers", analysed)
        unpacker = Unpacker(job.machine.backend, store, analysed, limits_of(job.options))
        unpacker.read(chosen.mine)
        is_used = unpacker.reasons < 0
        self._tally = tallied(job.comm, chosen.mine[~is_used], unpacker.reasons[~is_used])
        self._samples.check_some_are_left(self._tally["left_out"])
        self._indices = np.concatenate(job.comm.allgather(chosen.mine[is_used]))
        self.values = store.coding.decode(read_codes(store, self._indices)[:, analysed])

    def labels(self) -> pd.DataFrame:
        study = self._samples.study
        return marker_columns(study.store, study.map, self._indices)[["marker", "index", "chrom", "pos"]]

    def ranks(self) -> list[dict[str, Any]]:
        return self._samples.ranks()

    def finish(self) -> dict[str, Any]:
        """Say and write who was left out, and give the facts for run.json."""
        return self._samples.finish(self._tally)

    def resolved(self) -> dict[str, Any]:
        return {"threads": self._job.threads}


def _keep_room(job: Job, n_rows: int, what: str, analysed: np.ndarray) -> None:
    n_samples = int(analysed.sum())
    value_bytes = _VALUE_BYTES if job.options.method == "pearson" else _RANKED_VALUE_BYTES
    job.machine.keep_room(
        f"Correlating {n_rows:,} {what} in {n_samples:,} samples", value_bytes * n_rows * n_samples, "fewer of either"
    )


def _check_count(n: int, what: str, option: str) -> None:
    if not 2 <= n <= MAX_ROWS:
        raise InputError(f"`plm cor` takes 2 to {MAX_ROWS:,} {what}, and was given {n:,}. Choose them with {option}.")
