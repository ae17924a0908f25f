"""`align --markers`: place markers on the reference by their flanking sequences, and write a map."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pandas as pd

from ..alignment.flanks import read_flanks
from ..alignment.placing import MAP, map_tables, place_markers
from ..engine.reader import spans
from ..errors import count
from ..methods.left_out import reasons_text
from ..run.command import Results
from ..run.split import Part
from ..tsv import table_text
from .align_task import AlignTask, write_to_stdout

_BATCH_MARKERS = 20_000  # that a thread places at once


class FlankPlacing(AlignTask[pd.DataFrame]):
    """What it finds, and what a part stores, is a row for each marker, as `place` makes them."""

    def compute(self) -> pd.DataFrame:
        found = self._joined(self._place_share())
        if self.job.part:
            self.checkpoint().keep(found)
        return found

    def merge(self) -> pd.DataFrame:
        return self._joined(list(self.checkpoint().pieces()))

    def finish(self, found: pd.DataFrame) -> Results:
        job = self.job
        written = map_tables(found)
        if job.out is None and job.is_for_shell and job.comm.is_root:
            write_to_stdout([table_text(written[MAP]).encode()])
        facts = {"n_markers": len(found), "markers_left_out": _n_unplaced(found)}
        return Results(written, facts, {"threads": job.threads})

    def _place_share(self) -> list[pd.DataFrame]:
        """The ranks share this part's markers, and the root gets the rows of all their batches, in order."""
        job = self.job
        comm = job.comm
        flanks = read_flanks(self.options.queries, job.log)
        seeds = self.open_seeds()
        part = job.part or Part(1, 1)
        flanks = flanks[part.share(len(flanks))]
        mine = comm.share(len(flanks))
        self.queries_of_ranks = comm.allgather(len(mine))
        batches = [flanks[start:stop] for start, stop in spans(mine.start, mine.stop, _BATCH_MARKERS)]
        placed = [place_markers(seeds, [])]  # This gives the columns, even if there is no marker.
        with (
            job.computing(),
            ThreadPoolExecutor(job.machine.threads) as pool,
            job.log.progress("Placing", len(mine), "markers") as done,
        ):
            for rows in pool.map(partial(place_markers, seeds), batches):
                placed.append(rows)
                done(len(rows))
        return [rows for of_rank in comm.gather(placed) for rows in of_rank]

    def _joined(self, pieces: list[pd.DataFrame]) -> pd.DataFrame:
        """Give the root's rows to every rank as one table, and count them in the log, as a part does too."""
        found = self.job.comm.on_root(lambda: pd.concat(pieces, ignore_index=True))
        unplaced = _n_unplaced(found)
        n_placed = len(found) - sum(unplaced.values())
        self.job.log.say(
            f"Placed: {n_placed:,} of {count(len(found), 'marker')}. Not placed: {reasons_text(unplaced)}."
        )
        return found


def _n_unplaced(found: pd.DataFrame) -> dict[str, int]:
    """By reason."""
    return {reason: int(n) for reason, n in found["reason"].value_counts().sort_index().items()}
