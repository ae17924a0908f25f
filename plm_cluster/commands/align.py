"""`align`: index the reference, and write its matches with the queries or the places of markers."""

import os
from typing import Any

from ..alignment.placing import MAP, UNPLACED
from ..errors import InputError
from ..options import AlignOptions
from ..options.base import flag, paths_in
from ..run.command import Command, Results
from ..run.identity import Inputs
from ..run.job import Job
from ..study.checksums import plain_inputs
from .align_markers import FlankPlacing
from .align_matches import KINDS, MATCHES, QueryMatching
from .align_task import AlignTask, Indexing, index_destination

_ONLY_FOR_MATCHES = (
    *KINDS,
    "reverse",
    "forward_positions",
    "reference_names",
    "query_lengths",
    "substrings",
    "max_matches",
)


class AlignCommand(Command[Any]):
    """The options choose one of three tasks, each with its own kind of result. A part takes a stretch of queries."""

    name = "align"
    files = MATCHES, MAP, UNPLACED

    @classmethod
    def check(cls, options: AlignOptions) -> None:
        for rivals in (KINDS, ("both", "reverse")):
            given = _given_flags(options, rivals)
            if len(given) > 1:
                raise InputError(f"{given[0]} and {given[1]} exclude each other. Choose one.")
        if options.forward_positions and not (options.both or options.reverse or options.markers):
            raise InputError("-c is for reverse matches, so it needs -b or -r.")
        if options.save_index and options.part:
            raise InputError("Parts cannot save an index. Make it first, with no QUERIES, and give it as REFERENCE.")
        _check_queries(options)
        if path := options.save_index:
            if not os.access(path.parent, os.W_OK):
                raise InputError(f"{path.parent} is no folder that can be written to. Choose another --save-index.")
            index_destination(path).check(options.input_paths(), options.overwrite)

    @classmethod
    def open_inputs(cls, job: Job) -> Inputs:
        return job.comm.on_root(lambda: plain_inputs(job.options, job.out is not None))

    def __init__(self, job: Job, inputs: Inputs) -> None:
        self._task: AlignTask[Any]
        if job.options.queries is None:
            self._task = Indexing(job)
        elif job.options.markers:
            self._task = FlankPlacing(job)
        else:
            self._task = QueryMatching(job)

    def compute(self) -> Any:
        return self._task.compute()

    def merge(self) -> Any:
        return self._task.merge()

    def ranks(self) -> list[dict[str, Any]]:
        return self._task.ranks()

    def finish(self, found: Any) -> Results:
        return self._task.finish(found)


COMMAND = AlignCommand


def _check_queries(options: AlignOptions) -> None:
    if options.queries is None and options.save_index is None:
        raise InputError("QUERIES is missing. Give sequences to match, or --save-index alone to make an index.")
    given = _given_flags(options, _ONLY_FOR_MATCHES)
    if options.markers and given:
        raise InputError(
            f"--markers looks at all the matches of both strands and writes a map, so it cannot take {given[0]}."
        )
    if options.queries is None:
        return
    n_files = len(paths_in(options.queries))  # 0 for a table from Python
    is_wrong = n_files > 1 if options.markers else n_files == 0
    if is_wrong:
        raise InputError("--markers takes one file or table of flanking sequences, and matching takes files.")


def _given_flags(options: AlignOptions, names: tuple[str, ...]) -> list[str]:
    return [flag(name) for name in names if getattr(options, name)]
