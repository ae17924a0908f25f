"""The end of a job: write a run's tables, log and record, or save a finished part."""

import datetime
import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import stopping
from ..hardware import peak_memory
from ..log import size_text
from ..results import LOG, run_record
from ..tsv import table_text
from .command import Results
from .identity import Inputs
from .job import Job
from .parts_folder import DONE


class _Usage(NamedTuple):
    seconds: dict[str, float]  # by phase, of the rank that computed longest
    text: str  # those and the memory, for the log
    ranks: list[dict[str, Any]]  # each rank's entry in the record, with its own seconds


def finish_run(job: Job, inputs: Inputs, ranks: Sequence[dict[str, Any]], results: Results) -> dict[str, Any]:
    """Collective. Write the folder, if there is one, and give the record."""
    if job.out:
        stopping.go_to_end()
    texts = {name: table_text(table) for name, table in results.written.items()} if job.folder else {}
    usage = _usage(job, ranks)
    last_line = f"Done in {usage.text}."
    if job.earlier_seconds:
        last_line += f" Earlier jobs took {job.earlier_seconds['total']:.1f} s."
    if job.folder:
        last_line += f" The results are in {job.folder.path}."

    def write() -> dict[str, Any]:
        record = run_record(job.command, [*job.placed, *texts, LOG] if job.folder else [])
        record["finished"] = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        record["options"] = job.options.record() | dict(results.resolved)
        if inputs.files or inputs.checksums:
            record["inputs"] = inputs.files
        if job.ledger.choices:
            record["choices"] = job.ledger.choices
        record |= results.facts
        if job.is_merge:
            record |= _of_parts(job)
        elif usage.ranks:
            record["ranks"] = usage.ranks
        record["seconds"] = job.with_earlier(usage.seconds)
        record["warnings"] = job.log.warnings
        if job.folder:
            return job.folder.finish(texts | {LOG: job.log.text(last_line)}, record)
        return record

    record = job.comm.on_root(write)
    job.log.say(last_line)
    return record


def finish_part(job: Job, ranks: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Collective. Save the ledger as a finished part, and give what Python callers get in place of the record."""
    assert job.part
    stopping.go_to_end()
    usage = _usage(job, ranks)
    facts = {"part": str(job.part), "ranks": usage.ranks, "seconds": job.with_earlier(usage.seconds)}

    def save_and_count() -> int:
        assert job.parts_folder and job.ledger.writer
        if not job.was_done_before:
            job.ledger.save(DONE, **facts, done=1.0)
        job.ledger.writer.clear()
        return sum(file.kind == DONE for file in job.parts_folder.files())

    n_done = job.comm.on_root(save_and_count)
    if job.was_done_before:
        job.log.say(f"Part {job.part} was done before.")
    else:
        job.log.say(f"Part {job.part} is done in {usage.text}.")
    merge = f"`plm merge {shlex.quote(str(job.out))}`"
    job.log.say(f"That makes {n_done:,} of {job.part.of:,}. Once all are done, {merge} joins them.")
    return facts


def _of_parts(job: Job) -> dict[str, Any]:
    """A merged run's ranks are those of its parts."""
    headers = {number: part.header for number, part in enumerate(job.saved_work, 1)}
    return {
        "ranks": [rank | {"part": number} for number, header in headers.items() for rank in header["ranks"]],
        "parts": [{"part": number, "seconds": header["seconds"]} for number, header in headers.items()],
    }


def _usage(job: Job, ranks: Sequence[dict[str, Any]]) -> _Usage:
    """Collective."""
    each_ranks_seconds, peaks = zip(*job.comm.allgather((job.clock.seconds(), peak_memory())), strict=True)
    longest = max(each_ranks_seconds, key=lambda seconds: seconds["compute"])
    phases = ", ".join(f"{phase} {value:.2f}" for phase, value in longest.items() if phase != "total" and value)
    text = f"{longest['total']:.1f} s ({phases}), with up to {size_text(max(peaks))} of memory a rank"
    timed = [
        entry | {"seconds": {phase: round(value, 6) for phase, value in seconds.items()}}
        for entry, seconds in zip(ranks, each_ranks_seconds, strict=False)
    ]
    return _Usage(longest, text, timed)
