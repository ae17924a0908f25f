"""The one driver. It gives every command its folder, dry runs, checkpoints, parts, merging and record."""

from typing import Any, NamedTuple

from ..comm import Comm
from ..options import CommonOptions
from .command import Command, Tables
from .job import Job
from .record import finish_part, finish_run
from .resuming import taking_up_saved_work


class Outcome(NamedTuple):
    """What a Python caller's result is made from."""

    command: str
    tables: Tables
    record: dict[str, Any]


def run_command(
    command_type: type[Command[Any]],
    options: CommonOptions,
    comm: Comm,
    started: float,
    is_merge: bool,
    is_for_shell: bool,
) -> Outcome:
    """Collective."""
    job = Job(command_type.name, options, comm, started, is_merge, is_for_shell)
    command_type.check(options)
    with job.running(command_type.files):
        if job.is_dry_run:
            plan = command_type.preview(job) or _opened_plan(command_type, job)
            job.log.say("This was a dry run, so nothing was computed or written.")
            return Outcome(job.command, command_type.empty_tables(options), plan)

        job.clock.enter("read")
        inputs = command_type.open_inputs(job)
        with taking_up_saved_work(job, inputs.checksums):
            command = command_type(job, inputs)
            if job.part:
                if not job.was_done_before:
                    command.compute()
                return Outcome(job.command, command_type.empty_tables(options), finish_part(job, command.ranks()))

            found = command.merge() if is_merge else command.compute()
            results = command.finish(found)
            record = finish_run(job, inputs, command.ranks(), results)
            return Outcome(job.command, {**results.written, **results.returned}, record)


def _opened_plan(command_type: type[Command[Any]], job: Job) -> dict[str, Any]:
    """Go as far as a real run goes before it computes, without taking up any saved work."""
    inputs = command_type.open_inputs(job)
    command = command_type(job, inputs)
    job.check_saved_work(lambda: inputs.checksums)
    return command.planned()
