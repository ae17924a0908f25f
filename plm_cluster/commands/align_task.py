"""What the three tasks of `align` share: the reference's index, the search for its seeds, and the ranks' record."""

import os
import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any, Generic

from ..alignment.gpu import GpuSeeds, page_samples
from ..alignment.index import MOST_SAMPLES, Index, is_index, open_reference
from ..alignment.seeds import CpuSeeds
from ..errors import InputError, OutputClosed, count, quoted
from ..hardware import peak_memory
from ..options import AlignOptions
from ..run.command import Found, Results
from ..run.destination import Destination
from ..run.job import Job
from ..run.ledger import Checkpoint


class AlignTask(ABC, Generic[Found]):
    """Its methods are collective. `compute`, `merge`, `ranks` and `finish` are those of a `Command`."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.options: AlignOptions = job.options
        self.queries_of_ranks = [0] * job.comm.size  # Only the root's list needs to be right.
        self._seeds: CpuSeeds | None = None

    @abstractmethod
    def compute(self) -> Found: ...

    def merge(self) -> Found:
        return self.compute()

    @abstractmethod
    def finish(self, found: Found) -> Results: ...

    def ranks(self) -> list[dict[str, Any]]:
        """A merge has opened no seeds."""
        comm = self.job.comm
        seeds = self._seeds
        entry = {
            "host": self.job.machine.share.host,
            "mode": "gpu" if isinstance(seeds, GpuSeeds) else "cpu",
            "device": seeds.device if seeds else None,
            "queries": comm.broadcast(self.queries_of_ranks)[comm.rank],
            "pages": len(seeds.index.pages) if seeds else None,
            "threads": self.job.machine.threads,
            "host_bytes": peak_memory(),
            "device_bytes": seeds.peak_memory() if isinstance(seeds, GpuSeeds) else None,
        }
        return comm.allgather(entry)

    def checkpoint(self) -> Checkpoint:
        """A part has one entry, which it makes at its end."""
        return self.job.checkpoint().sub("align")

    def open_seeds(self) -> CpuSeeds:
        """Index the reference, and put the index where this rank searches it: on its GPU if it has one."""
        job = self.job
        machine = job.machine
        index = self._built_index()
        job.clock.enter("start")
        if machine.device_room is None or machine.share.device is None:
            self._seeds = CpuSeeds(index, self.options.min_length)
            where = f"{count(machine.threads, 'thread')}: {machine.why_cpu}"
        else:
            self._seeds = GpuSeeds(index, self.options.min_length, machine.share.device, machine.device_room)
            where = f"{self._seeds.device}"
            n_paged = len(index.pages) - self._seeds.n_resident
            if n_paged:
                where += f", with {n_paged:,} of {len(index.pages):,} pages passing through it"
        job.log.say(f"Rank 0 matches on {where}.")
        return job.resources.enter_context(closing(self._seeds))

    def _built_index(self) -> Index:
        """The root also saves it, if that was asked for."""
        job = self.job
        machine = job.machine
        options = self.options
        index = open_reference(options.reference, machine.host_room, machine.threads, job.log)
        job.log.say(f"Reference: {count(index.n_bases, 'base')} in {count(len(index.reference.names), 'sequence')}.")
        self._check_names(index)
        if index.k and not index.serves(options.min_length):
            job.log.say(f"{options.reference} was saved for -l {index.k + index.step - 1}, so its table is made anew.")

        def most_in_page(step: int) -> int:
            return MOST_SAMPLES if machine.device_room is None else page_samples(machine.device_room, index, step)

        with job.computing():
            index.build(options.min_length, most_in_page, machine.host_room, machine.backend.spread)
        if options.save_index and job.comm.is_root:
            destination = index_destination(options.save_index)
            with destination.staged(options.input_paths(), options.overwrite) as (staged_path,):
                index.save(staged_path)
            job.log.say(f"The index is in {options.save_index}.")
        return index

    def _check_names(self, index: Index) -> None:
        """Sequences that share a name make matches unclear, and a map of markers wrong."""
        reference = index.reference
        names = Counter(reference.name(number) for number in range(len(reference.names)))
        name, n_sequences = names.most_common(1)[0]
        if n_sequences == 1:
            return
        text = (
            f"{self.options.reference} has {n_sequences:,} sequences named {quoted(name)}, "
            "as a name ends at the first space."
        )
        if self.options.markers:
            raise InputError(f"{text} Give each its own.")
        self.job.log.warn(text)


class Indexing(AlignTask[None]):
    """With no queries, the index is only made and saved. Such a run has no parts."""

    def compute(self) -> None:
        self.open_seeds()

    def finish(self, found: None) -> Results:
        return Results({}, {}, {"threads": self.job.threads})


def index_destination(path: Path) -> Destination:
    return Destination([path], "an index", is_index, "--save-index")


def write_to_stdout(texts: Iterable[bytes]) -> None:
    """If the reader has gone, as `head` does, the output is redirected so that Python's last flush does not fail."""
    try:
        sys.stdout.buffer.writelines(texts)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise OutputClosed from None
