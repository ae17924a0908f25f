"""`dist`: sum the samples' differences, over a stretch of the markers in each part, and write their distances."""

from ..errors import InputError
from ..methods.distances import DifferenceEntry, Metric, difference_sum, distance_matrix, joined_differences
from ..methods.marker_sums import counts_of
from ..options import DistOptions
from ..results import CONVERTED, LEFT_OUT
from ..run.command import Results
from ..run.job import Job
from ..run.ledger import Checkpoint
from ..study.inputs import StoreInputs
from .matrix_command import MatrixCommand

DIST = "dist.tsv"


class DistCommand(MatrixCommand[DifferenceEntry]):
    """There is one sum, and only the root's entry counts."""

    name = "dist"
    files = DIST, LEFT_OUT, CONVERTED
    matrices_on_device = 3
    matrices_on_host = 8

    @classmethod
    def check(cls, options: DistOptions) -> None:
        if (options.metric == "minkowski") != (options.power is not None):
            raise InputError("--metric minkowski and --power go together. Give both, or neither.")

    def __init__(self, job: Job, inputs: StoreInputs) -> None:
        super().__init__(job, inputs)
        self._metric = Metric.named(job.options.metric, job.options.power)
        self._unpacker = self.open_unpacker()

    def compute(self) -> DifferenceEntry:
        markers = self.stretch_of(self.samples.study.all_chosen())
        with self.job.computing(), self.job.log.progress("Comparing", len(markers), "markers") as done:
            return self.summed(difference_sum(self._unpacker, self._metric), markers, self._checkpoint(), done)

    def merge(self) -> DifferenceEntry:
        with self.job.computing():
            return joined_differences(self._checkpoint().pieces(), self._metric)

    def finish(self, found: DifferenceEntry) -> Results:
        counts = self.job.comm.broadcast(counts_of(found))
        coding = self._unpacker.coding
        table = self.write_matrix(DIST, lambda: distance_matrix(found, self._metric, coding, self.n_samples))
        return Results({}, self.samples.finish(counts), {"threads": self.job.threads}, {DIST: table})

    def _checkpoint(self) -> Checkpoint:
        return self.job.checkpoint().sub(self.name)


COMMAND = DistCommand
