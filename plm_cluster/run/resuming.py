"""Take up the work that earlier jobs of a run saved, and save this job's work however it ends."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from ..errors import InputError, PlmError, count
from .checkpoint_writer import CheckpointWriter
from .identity import Identity
from .job import Job
from .ledger import Ledger, percent
from .parts_folder import PartsFolder
from .saved import Saved


@contextmanager
def taking_up_saved_work(job: Job, checksums: Mapping[str, str]) -> Iterator[None]:
    """Collective. Give the job its ledger. A run with no folder, or of a command with no parts, saves nothing."""
    writer = _find_saved_work(job, Identity(job.command, job.options, checksums))
    # Each of a job's own checkpoints already counts the seconds of those before it.
    for saved in job.saved_work if job.is_merge else job.saved_work[-1:]:
        for phase, seconds in saved.header["seconds"].items():
            job.earlier_seconds[phase] += seconds
    job.was_done_before = job.comm.broadcast(job.was_done_before)
    job.ledger = Ledger(job.comm, writer, job.saved_work)
    try:
        if writer and job.ledger.known:
            when = job.saved_work[-1].header["saved"]
            job.log.say(f"Continuing from the checkpoint of {when}, {_how_far(job.ledger)}.")
        elif not job.was_done_before:
            job.ledger.save()  # so that other jobs see whose folder it is
        yield
    except BaseException as error:
        if writer and job.folder and job.folder.lock.is_held:
            _save_before_leaving(job.ledger, writer, error)
        raise


def _find_saved_work(job: Job, identity: Identity) -> CheckpointWriter | None:
    """Fill in the job's saved work, and give the writer of its checkpoints. A merge writes none."""
    if not (job.parts_folder and job.folder):
        return None
    if job.is_merge:
        job.saved_work = _all_parts(job.parts_folder, identity)
        job.log.say(f"Merging {count(len(job.saved_work), 'part')}.")
        return None

    def seconds_so_far() -> dict[str, float]:
        return job.with_earlier(job.clock.seconds())

    writer = CheckpointWriter(job.parts_folder, job.part, identity, job.folder.lock, seconds_so_far, job.log)
    job.was_done_before = writer.is_done()
    if not job.was_done_before:
        job.saved_work = writer.earlier()
    return writer


def _all_parts(parts_folder: PartsFolder, identity: Identity) -> list[Saved]:
    n_parts = parts_folder.n_parts() or 1
    if foreign := parts_folder.foreign(identity, n_parts, parts_folder.files()):
        file, why = next(iter(foreign.items()))
        raise InputError(f"{file.path} cannot be merged: {why}. Give the inputs that the parts had, or run them again.")
    return parts_folder.all_parts(n_parts)


def _save_before_leaving(ledger: Ledger, writer: CheckpointWriter, error: BaseException) -> None:
    """The other ranks may have gone, so this must raise nothing new."""
    how_far = ""
    try:
        ledger.save_changes()
        how_far = f", {_how_far(ledger)}"
    except PlmError as failure:
        if not isinstance(error, PlmError):
            error.add_note(str(failure))
    if ledger.has_saved_work:
        error.add_note(f"The same command continues from the last checkpoint{how_far}.")
    elif isinstance(error, PlmError):
        with suppress(PlmError):
            writer.clear()


def _how_far(ledger: Ledger) -> str:
    return f"with {percent(ledger.done)} done"
