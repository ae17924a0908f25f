"""`cor`: write the correlations between traits, or between markers."""

from typing import Any

import numpy as np
import pandas as pd

from ..engine.machine import Machine
from ..engine.products import Unpacker, product_backend
from ..engine.reader import read_codes
from ..errors import InputError, count, some
from ..formats.phenotypes import SampleTable, read_samples_table
from ..methods.correlations import MAX_PAIRS_ALONE, MAX_ROWS, correlations, pairs_alone
from ..methods.left_out import tallied
from ..options import CorOptions
from ..results import CONVERTED, LEFT_OUT
from ..run.command import Command, Results
from ..run.job import Job
from ..study.designs import check_id_column, holder_of
from ..study.inputs import SampleInputs, open_genotypes, open_samples
from ..study.samples import sifted, unwanted_samples
from ..tables.labels import marker_columns
from ..tsv import table_text
from .sample_command import SampleStudy

COR = "cor.tsv"
_SHOWN, _PIECE_ROWS = 10, 1 << 17


class CorCommand(Command[Results]):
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
    def open_inputs(cls, job: Job) -> Any:
        return open_genotypes(job, expand=True) if job.options.pheno is None else open_samples(job)

    def __init__(self, job: Job, inputs: Any) -> None:
        self._job = job
        self._inputs = inputs
        self._samples = SampleStudy(job, inputs.store, are_paired=False) if job.options.pheno is None else None

    def compute(self) -> Results:
        job = self._job
        if self._samples:
            return _of_markers(job, job.options, self._samples, job.machine)
        return _of_traits(job, job.options, self._inputs, job.machine)

    def ranks(self) -> list[dict[str, Any]]:
        return self._samples.ranks() if self._samples else self._job.machine.usage(None)

    def finish(self, found: Results) -> Results:
        return found


COMMAND = CorCommand


def _of_traits(job: Job, options: CorOptions, inputs: SampleInputs, machine: Machine) -> Results:
    samples = inputs.samples
    cells = read_samples_table(options.pheno, "pheno", options.id_column, options.sheet, job.log)
    check_id_column(options, [cells])
    table = SampleTable(
        cells, "pheno", samples, options.id_column, options.missing_value, job.log, options.average_repeats
    )
    names = (
        [name for name in table.columns if table.is_trait(name)]
        if options.trait in ((), ("all",))
        else list(options.trait)
    )
    _check_count(len(names), "traits", "--trait")
    job.log.say(f"Traits: {some(names, 12)}.")
    analysed, left_out, _ = sifted(
        len(samples), unwanted_samples(options, samples, job.log) | {"no_phenotype_row": ~table.has_row}
    )
    values = np.array([holder_of([table], name).numbers(name)[analysed] for name in names])
    found = _table(job, options, machine, values, pd.DataFrame({"trait": names}, dtype="string"))
    facts = {"n": int(analysed.sum()), "samples_left_out": left_out}
    return Results({}, facts, {"trait": names, "threads": machine.threads}, {COR: found})


def _of_markers(job: Job, options: CorOptions, study: SampleStudy, machine: Machine) -> Results:
    _check_count(study.study.chosen.total, "markers", "--extract or --chrom")
    store, mine = study.study.store, study.study.chosen.mine
    unpacker = Unpacker(machine.backend, store, study.analysed, options.max_missing, options.min_maf)
    unpacker.read(mine)
    is_used = unpacker.reasons < 0
    tally = tallied(job.comm, mine[~is_used], unpacker.reasons[~is_used])
    study.n_used(tally["left_out"])
    indices = np.concatenate(job.comm.allgather(mine[is_used]))
    values = store.coding.decode(read_codes(store, indices)[:, study.analysed])
    found = _table(
        job,
        options,
        machine,
        values,
        marker_columns(store, study.study.map, indices)[["marker", "index", "chrom", "pos"]],
    )
    return Results({}, study.finish(tally), {"threads": machine.threads}, {COR: found})


def _check_count(n: int, what: str, option: str) -> None:
    if not 2 <= n <= MAX_ROWS:
        raise InputError(f"`plm cor` takes 2 to {MAX_ROWS:,} {what}, and was given {n:,}. Choose them with {option}.")


def _table(job: Job, options: CorOptions, machine: Machine, values: np.ndarray, labels: pd.DataFrame) -> pd.DataFrame:
    if (n_alone := int(pairs_alone(values, options.method).sum())) > MAX_PAIRS_ALONE:
        raise InputError(
            f"--method {options.method} would rank {n_alone:,} pairs one by one, and the limit is {MAX_PAIRS_ALONE:,}. "
            "Choose fewer, or use pearson."
        )
    with product_backend(machine, options.mode, len(values), 1, 12, job.log) as backend, job.computing():
        n, r = correlations(values, options.method, backend, job.comm, job.log)
    first, second = np.triu_indices(len(values), 1)
    n, r, sides = n[first, second], r[first, second], [labels.add_suffix(side) for side in "12"]

    def rows(which: slice | np.ndarray) -> pd.DataFrame:
        both = (side.take(own[which]).reset_index(drop=True) for side, own in zip(sides, (first, second), strict=True))
        return pd.concat(both, axis=1).assign(
            n=n[which], r=r[which], **{"r2": r[which] ** 2} if "marker" in labels else {}
        )

    shown = rows(pd.Series(np.abs(r).round(9)).nlargest(_SHOWN).index.to_numpy())
    shown = shown[[sides[0].columns[0], sides[1].columns[0], "n", "r"]]
    job.log.say(f"\nThe strongest of {count(len(r), 'correlation')}:")
    job.log.table(list(shown), ([*row[:3], f"{row[3]:.4f}"] for row in shown.to_numpy(object)))
    starts = range(0, max(len(r), 1), _PIECE_ROWS)
    job.write_text(COR, (table_text(rows(slice(start, start + _PIECE_ROWS)), not start) for start in starts))
    return pd.DataFrame() if job.is_for_shell else rows(slice(None))
