"""`qc`: count each sample's and each marker's genotypes, and say what stands out."""

from typing import Any

import pandas as pd

from ..results import CONVERTED, LEFT_OUT
from ..run.command import Command, Results
from ..run.job import Job
from ..study.call_filters import check_is_genotyped
from ..study.census import Census, CensusTaker
from ..study.inputs import StoreInputs, open_genotypes
from ..tables.qc.findings import Findings
from ..tables.qc.frames import MARKERS, REMOVE, SAMPLES, MarkerTable, remove_table, sample_table
from ..tables.qc.review import Review
from .sample_study import SampleStudy


class QcCommand(Command[Census]):
    """The ranks share the markers, and then every rank has all the counts."""

    name = "qc"
    files = SAMPLES, MARKERS, REMOVE, LEFT_OUT, CONVERTED

    @classmethod
    def open_inputs(cls, job: Job) -> StoreInputs:
        inputs = open_genotypes(job)
        check_is_genotyped(inputs.store, "`plm qc`")
        return inputs

    def __init__(self, job: Job, inputs: StoreInputs) -> None:
        self._job = job
        self._samples = SampleStudy(job, inputs.store, are_paired=False)
        self._taker = CensusTaker(self._samples.study)

    def compute(self) -> Census:
        return self._taker.take(self._samples.check_some_are_left)

    def ranks(self) -> list[dict[str, Any]]:
        return self._job.machine.usage(self._taker.plan)

    def finish(self, found: Census) -> Results:
        job = self._job
        study = self._samples.study
        facts = self._samples.finish(found.tally)
        review = Review(found, self._taker.chromosomes, self._samples.analysed, study.store.coding)
        findings = Findings(study, review, self._samples.labels)
        findings.report(job.out and job.out / REMOVE, job.log)

        markers = MarkerTable(study, review)
        job.write_bytes(MARKERS, markers.text(job.threads))
        written = {SAMPLES: sample_table(study, review), REMOVE: remove_table(study, review)}
        returned = {MARKERS: pd.DataFrame() if job.is_for_shell else markers.frame()}
        facts |= findings.record()
        return Results(written, facts, {"threads": job.threads}, returned)


COMMAND = QcCommand
